"""Putting saved weights back into a model, and checking that it is then the model that was saved."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .probe import agree, probe


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], device: torch.device) -> None:
    """Raises RuntimeError if they do not fit. Training may have resized a buffer, or filled one that began as None."""
    for prefix, module in model.named_modules(remove_duplicate=False):
        for name, buffer in list(module._buffers.items()):
            saved = weights.get(f"{prefix}.{name}" if prefix else name)
            if saved is not None and (buffer is None or (buffer.shape, buffer.dtype) != (saved.shape, saved.dtype)):
                setattr(module, name, saved.to(device, copy=True))
    model.load_state_dict(weights)


def predicts_as_saved(
    model: nn.Module, preprocess: Callable[[Tensor], Tensor], saved: Mapping[str, Any], device: torch.device
) -> bool:
    """`saved` is the content of a model file."""
    return agree(probe(model, preprocess, saved["stored_shape"], device), saved["probe"])
