"""Telling a training set which batches are coming, so that it reads them while the network works."""

from collections.abc import Callable

from torch import Tensor

from ...plugin.inference import BATCHES_AHEAD
from ...plugin.training_set import TrainingSet


class Lookahead:
    """For one stage, from `step` on. The sampler itself is never asked early, since it may follow the training."""

    def __init__(self, sampler: Callable[[int], Tensor], train_set: TrainingSet, step: int, steps: int) -> None:
        foresee = getattr(sampler, "foresee", None)
        self._foreseen: Callable[[int], Tensor] | None = foresee() if foresee else None
        self._train_set, self._next, self._steps = train_set, step, steps

    def __call__(self, step: int) -> None:
        while self._foreseen and self._next < min(step + 1 + BATCHES_AHEAD, self._steps):
            self._train_set.expect(self._foreseen(self._next))
            self._next += 1
