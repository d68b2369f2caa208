"""Means of the values that an algorithm logs, read from the device only now and then."""

import math

import torch
from torch import Tensor

from .evaluation import Diverged


class LogBook:
    def __init__(self) -> None:
        self.totals: dict[str, tuple[float, int]] = {}

    def absorb(self, logged: dict[str, list[Tensor | float]], steps_done: int, prefix: str = "") -> None:
        """Empty `logged` into the totals, one value at a time, so that a sum never depends on when it is read."""
        for name, pending in logged.items():
            values = _on_host(pending)
            if name == "loss":
                for position, value in enumerate(values):
                    if not math.isfinite(value):
                        raise Diverged(f"the loss is {value}", steps_done - len(values) + position + 1)
            total, count = self.totals.get(prefix + name, (0.0, 0))
            for value in values:
                total += value
            self.totals[prefix + name] = (total, count + len(values))
        logged.clear()

    def take_means(self) -> dict[str, float | None]:
        means = {name: total / count if math.isfinite(total) else None for name, (total, count) in self.totals.items()}
        self.totals = {}
        return means


def _on_host(values: list[Tensor | float]) -> list[float]:
    tensors = [value.reshape(()) for value in values if isinstance(value, Tensor)]
    return torch.stack(tensors).tolist() if len(tensors) == len(values) else [float(value) for value in values]
