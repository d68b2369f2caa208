"""Samplers. Each is a pure function of its seed and the step, so a resumed run needs no sampler state.

`foresee()` gives a twin that the engine may ask for later steps, to read their images early.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..hashing import derive_seed


class ShuffledSampler:
    """Full batches cut from one shuffled pass over `positions` after another."""

    def __init__(self, positions: Tensor, batch_size: int, seed: int) -> None:
        self.positions, self.batch_size, self.seed = positions, batch_size, seed
        self._epoch, self._order = -1, positions

    def __call__(self, step: int) -> Tensor:
        parts, cursor, end = [], step * self.batch_size, (step + 1) * self.batch_size
        while cursor < end:
            epoch, offset = divmod(cursor, len(self.positions))
            parts.append(self._shuffled(epoch)[offset : offset + end - cursor])
            cursor += len(parts[-1])
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def foresee(self) -> Callable[[int], Tensor]:
        return ShuffledSampler(self.positions, self.batch_size, self.seed)

    def _shuffled(self, epoch: int) -> Tensor:
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, epoch))
            order = torch.randperm(len(self.positions), generator=generator, device="cpu")
            self._epoch, self._order = epoch, self.positions[order.to(self.positions.device)]
        return self._order


class PerGroupSampler:
    """`batch_size` examples from each group, group after group."""

    def __init__(self, groups: list[Tensor], batch_size: int, seed: int) -> None:
        self.samplers = [ShuffledSampler(group, batch_size, derive_seed(seed, k)) for k, group in enumerate(groups)]

    def __call__(self, step: int) -> Tensor:
        return torch.cat([sampler(step) for sampler in self.samplers])

    def foresee(self) -> Callable[[int], Tensor]:
        twins = [sampler.foresee() for sampler in self.samplers]
        return lambda step: torch.cat([twin(step) for twin in twins])
