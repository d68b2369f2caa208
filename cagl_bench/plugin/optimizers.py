"""The optimisers that a recipe can name."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from .registry import Registry, T

OPTIMIZERS = Registry("optimizer")
_ONLY_ADAMS = ("betas", "eps", "amsgrad", "fused")


def register_optimizer(name: str) -> Callable[[T], T]:
    """Register `build(parameters, lr, weight_decay) -> Optimizer`. It also gets `momentum`, if it names that."""

    def decorate(build: T) -> T:
        OPTIMIZERS.add(name, build)
        return build

    return decorate


def build_optimizer(
    name: str, parameters: Sequence[nn.Parameter], decoupled: bool, momentum: float, **options: Any
) -> Optimizer:
    """A method that was written for Adam runs under any optimiser: its β₁ becomes the momentum."""
    build = OPTIMIZERS.get(name)
    if build in (adam, adamw):
        return (adamw if decoupled else build)(parameters, momentum=momentum, **options)
    accepted = inspect.signature(build).parameters
    if "momentum" in accepted:
        options["momentum"] = options["betas"][0] if "betas" in options else momentum
    return build(
        parameters, **{key: value for key, value in options.items() if key in accepted or key not in _ONLY_ADAMS}
    )


def adam(parameters: Sequence[nn.Parameter], momentum: float, **options: Any) -> Optimizer:
    return torch.optim.Adam(parameters, **_for_adam(parameters, momentum) | options)


def adamw(parameters: Sequence[nn.Parameter], momentum: float, **options: Any) -> Optimizer:
    return torch.optim.AdamW(parameters, **_for_adam(parameters, momentum) | options)


def sgd(parameters: Sequence[nn.Parameter], momentum: float, **options: Any) -> Optimizer:
    # Fused momentum fails if a parameter gets its first gradient later than the others.
    return torch.optim.SGD(parameters, momentum=momentum, fused=not momentum and _can_fuse(parameters), **options)


def _for_adam(parameters: Sequence[nn.Parameter], momentum: float) -> dict[str, Any]:
    return {"betas": (momentum, 0.999), "fused": _can_fuse(parameters)}


def _can_fuse(parameters: Sequence[nn.Parameter]) -> bool:
    return all(parameter.device.type in ("cpu", "cuda") for parameter in parameters)


for _build in (adam, adamw, sgd):
    OPTIMIZERS.add(_build.__name__, _build)
