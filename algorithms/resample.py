"""ERM on group-balanced batches, the reweighting baseline of Sagawa et al. (ICLR 2020).

It minimises the mean over groups of each group's risk. The groups are the class × context pairs that occur, on domains
too, where balancing the domains alone is what ERM's per-domain batches already do. Batches keep the recipe's size.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, Stage, derive_seed, register_algorithm

STEPS_PER_DRAW = 256


class BalancedSampler:
    """Visits all groups in one random order after another, and takes a random member of each."""

    def __init__(self, groups: Tensor, batch_size: int, seed: int) -> None:
        self.batch_size, self.seed, self.device = batch_size, seed, groups.device
        ordered, self.members = groups.cpu().sort(stable=True)
        self.sizes = ordered.unique_consecutive(return_counts=True)[1]
        self.starts = self.sizes.cumsum(0) - self.sizes
        self._draw, self._batches = -1, groups

    def __call__(self, step: int) -> Tensor:
        draw, row = divmod(step, STEPS_PER_DRAW)
        if draw != self._draw:
            self._draw, self._batches = draw, self._batches_of(draw).to(self.device)
        return self._batches[row]

    def _batches_of(self, draw: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, draw))
        n, n_groups = STEPS_PER_DRAW * self.batch_size, len(self.sizes)
        groups = torch.rand(n // n_groups + 1, n_groups, generator=generator, device="cpu").argsort(1).flatten()[:n]
        offsets = torch.randint(2**62, (n,), generator=generator, device="cpu") % self.sizes[groups]
        return self.members[self.starts[groups] + offsets].view(STEPS_PER_DRAW, -1)


@register_algorithm("Resample", replaceable=True)
class Resample(Algorithm):
    """Draws every class × context group equally often."""

    needs = {"context"}

    def groups(self) -> Tensor:
        assert self.train_set.contexts is not None
        return self.train_set.labels * self.train_set.n_contexts + self.train_set.contexts

    def stages(self) -> Sequence[Stage]:
        seed = derive_seed(self.train_set.seed, "balanced")
        return [self.main_stage(sampler=BalancedSampler(self.groups(), self.train_set.batch_length, seed))]

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.x), batch.y)

    def example_weights(self) -> Tensor:
        groups = self.groups()
        return 1 / groups.bincount()[groups]
