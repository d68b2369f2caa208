"""Saving and restoring all that an algorithm holds, so that plugins resume exactly without any code for it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import UserError
from ..plugin.algorithm import Algorithm, Stage

_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
_ENGINE_OWNED = frozenset({"train_set", "hparams", "recipe", "logged"})
_UNSAVED = ("unsaved", None)


class UnsavableState(UserError):
    """The run holds something that a resumed run would lack."""


def capture(algorithm: Algorithm, stages: Sequence[Stage]) -> dict[str, Any]:
    """Plain data and tensors, which load with `weights_only=True`."""
    return {
        "parameters": {name: parameter.detach() for name, parameter in algorithm.named_parameters()},
        "modules": {
            path: {name: _pack(value) for name, value in _attributes(module).items()}
            for path, module in algorithm.named_modules()
        },
        "optimizers": [_pack(list(stage.optimizers)) for stage in stages],
    }


def restore(algorithm: Algorithm, stages: Sequence[Stage], state: dict[str, Any]) -> None:
    device, parameters = algorithm.train_set.device, dict(algorithm.named_parameters())
    if parameters.keys() != state["parameters"].keys():
        raise ValueError("its parameters differ from the algorithm's; create every module in setup()")
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(state["parameters"][name])
    for path, module in algorithm.named_modules():
        for name, packed in state["modules"][path].items():
            if packed[0] != "unsaved":
                setattr(module, name, _unpack(packed, getattr(module, name, None), device))
    for stage, packed in zip(stages, state["optimizers"], strict=True):
        _unpack(packed, list(stage.optimizers), device)


def _attributes(module: nn.Module) -> dict[str, Any]:
    skipped = _MODULE_INTERNALS | _ENGINE_OWNED if isinstance(module, Algorithm) else _MODULE_INTERNALS
    return {**{name: value for name, value in vars(module).items() if name not in skipped}, **module._buffers}


def _pack(value: Any) -> tuple[str, Any]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "numpy", torch.from_numpy(np.array(value))
    if value is None or type(value) in (bool, int, float, str):
        return "plain", value
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return "tensor", (value.detach(), value.device.type == "cpu")
    if isinstance(value, torch.Generator):
        return "torch generator", value.get_state()
    if isinstance(value, np.random.Generator):
        return "numpy generator", _pack(value.bit_generator.state)
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict") and not isinstance(value, type):
        return "stateful", value.state_dict()
    if type(value) in (list, tuple, deque):
        return type(value).__name__, [_pack(item) for item in value]
    if isinstance(value, dict) and all(type(key) in (int, str) for key in value):
        return "dict", {key: _pack(item) for key, item in value.items()}
    return _UNSAVED


def _unpack(packed: tuple[str, Any], current: Any, device: torch.device) -> Any:
    """The saved value. `current` is what the new algorithm holds in its place; objects are restored in place."""
    kind, saved = packed
    match kind:
        case "plain":
            return saved
        case "numpy":
            return saved.numpy()[()]
        case "tensor":
            tensor, on_host = saved
            if isinstance(current, Tensor) and (current.shape, current.dtype) == (tensor.shape, tensor.dtype):
                current.detach().copy_(tensor)
                return current
            return tensor.to(current.device if isinstance(current, Tensor) else "cpu" if on_host else device)
        case "list" | "tuple" | "deque":
            old = [*(current or ()), *[None] * len(saved)]
            items = [_unpack(item, before, device) for item, before in zip(saved, old, strict=False)]
            return {"list": list, "tuple": tuple}[kind](items) if kind != "deque" else deque(items, current.maxlen)
        case "dict":
            mapping = {} if current is None else current
            restored = {key: _unpack(item, mapping.get(key), device) for key, item in saved.items()}
            mapping.clear()
            mapping.update(restored)
            return mapping
        case "torch generator":
            current.set_state(saved)
        case "numpy generator":
            current.bit_generator.state = _unpack(saved, None, device)
        case "stateful":
            if current is None:
                raise ValueError("it holds an optimiser made during training; create every optimiser in setup()")
            current.load_state_dict(saved)
    return current
