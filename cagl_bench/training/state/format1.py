"""Reading the algorithm's state from a checkpoint of release 0.1.0."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...plugin.algorithm import Algorithm, Stage


def restore(algorithm: Algorithm, stages: Sequence[Stage], state: dict[str, Any]) -> None:
    device, parameters = algorithm.train_set.device, dict(algorithm.named_parameters())
    if parameters.keys() != state["parameters"].keys():
        raise ValueError("its parameters differ from the algorithm's; create every module in setup()")
    rates = [[group["lr"] for group in optimizer.param_groups] for optimizer, _, _ in algorithm.scheduled]
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(state["parameters"][name])
    for path, module in algorithm.named_modules():
        for name, packed in state["modules"][path].items():
            if packed[0] != "unsaved":
                setattr(module, name, _unpack(packed, getattr(module, name, None), device))
    for stage, packed in zip(stages, state["optimizers"], strict=True):
        _unpack(packed, list(stage.optimizers), device)
    # The saved rates have the schedule's factor in them, which the engine would apply a second time.
    for (optimizer, _, _), unscaled in zip(algorithm.scheduled, rates, strict=True):
        for group, rate in zip(optimizer.param_groups, unscaled, strict=True):
            if "initial_lr" not in group:
                group["lr"] = rate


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
