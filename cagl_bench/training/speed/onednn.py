"""Large linear layers through oneDNN, as convolutions already are.

torch gives float32 matrix products to MKL, which on AMD's processors with AVX-512 runs at half of oneDNN's rate.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ...errors import UserError

# Below this, the call costs what the product saves.
MIN_WEIGHTS = 50_000


class _Product(torch.autograd.Function):
    """x·wᵀ + bias. Its gradients are such products too, so it can be differentiated again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, w)
        # oneDNN reads a transposed matrix in place, but not a sliced or an expanded one.
        dense = w if w.T.is_contiguous() else w.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, dense, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, w = ctx.saved_tensors
        for_x, for_w, for_bias = ctx.needs_input_grad
        return (
            _Product.apply(gradient, w.T, None) if for_x else None,
            _Product.apply(gradient.T, x.T, None) if for_w else None,
            gradient.sum(0) if for_bias else None,
        )


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or not len(x) or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        return _Product.apply(x, self.weight, self.bias)


def check_available() -> None:
    if not torch.backends.mkldnn.is_available():
        raise UserError("this build of torch has no oneDNN; leave out --onednn")


def convert(module: nn.Module) -> None:
    """In place, so that optimisers, hooks and the names of saved weights stay as they are."""
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= MIN_WEIGHTS:
            layer.__class__ = Linear


def is_converted(module: nn.Module) -> bool:
    return any(isinstance(layer, Linear) for layer in module.modules())
