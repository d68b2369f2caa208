"""Running code that names "cuda" on a CPU."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TAKE_A_DEVICE = (Tensor.to, torch._C._nn._parse_to)


def _on_cpu(value: Any) -> Any:
    return torch.device("cpu") if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class CudaMeansCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is Tensor.cuda:
            return args[0]
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": _on_cpu(kwargs["device"])}
        return func(*(map(_on_cpu, args) if func in _TAKE_A_DEVICE else args), **(kwargs or {}))
