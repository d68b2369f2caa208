"""Large linear layers through oneDNN, as convolutions already are.

torch gives float32 matrix products to MKL, which on AMD's processors with AVX-512 runs well below oneDNN's rate.
"""

import functools
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...code.built_ins import is_ours
from ...code.module_files import is_users
from ...code.variables import Variables
from ...errors import UserError

# Below this, the call costs what the product saves.
MIN_WEIGHTS = 50_000
# torch's transforms refuse a converted layer, and a test of a layer's exact class would pass it over.
_UNSAFE_NAMES = {
    *("func", "_functorch", "vmap", "forward_ad", "jvp", "jacobian", "hessian"),
    *("jit", "compile", "fx", "export", "ao", "quantization", "type", "__class__"),
}
_SAFE_LIBRARIES = {"torch", "torchvision", "numpy", "scipy", "sklearn", "tqdm", *sys.stdlib_module_names}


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
        # Under `is_grads_batched`, torch would cut a custom function's result off from the graph.
        product = nn.functional.linear if torch._C._functorch.is_legacy_batchedtensor(gradient) else _Product.apply
        return (
            product(gradient, w.T, None) if for_x else None,
            product(gradient.T, x.T, None) if for_w else None,
            gradient.sum(0) if for_bias else None,
        )


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or not len(x) or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        return _Product.apply(x, self.weight, self.bias)


@functools.cache
def is_faster() -> bool:
    """On Intel's processors MKL is at its best, and without AVX-512 oneDNN has little to add."""
    cpus = Path("/proc/cpuinfo")
    is_amd = cpus.exists() and "AuthenticAMD" in cpus.read_text()
    return is_amd and torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_safe(code: Variables) -> bool:
    """Whether the user's code, as far as it can be read, treats a converted layer like any other."""
    libraries = {name.partition(".")[0] for name in code.modules | code.uses.imports if name and not is_ours(name)}
    names = {part for module in code.modules if module for part in module.split(".")}
    is_known = all(name in _SAFE_LIBRARIES or is_users(name, code.packages) for name in libraries)
    return is_known and _UNSAFE_NAMES.isdisjoint(names | code.uses.variables | code.uses.attributes)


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
