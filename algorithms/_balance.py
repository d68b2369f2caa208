"""What the methods that balance groups share. A group is a class, or a class in a context."""

import copy

import torch
from torch import Tensor

from cagl_bench import TrainingSet, derive_seed

STEPS_PER_DRAW = 256


def class_and_context(examples: TrainingSet) -> Tensor:
    assert examples.contexts is not None
    return examples.labels * examples.n_contexts + examples.contexts


def balanced_subset(groups: Tensor, seed: int) -> Tensor:
    """The positions of a random subset that has as many of each group as the smallest has."""
    generator, on_host = torch.Generator().manual_seed(seed), groups.cpu()
    order = torch.randperm(len(groups), generator=generator, device="cpu")
    names, sizes = on_host.unique(return_counts=True)
    return torch.cat([order[on_host[order] == name][: sizes.min()] for name in names]).to(groups.device)


def weighted_draws(cumulative_odds: Tensor, count: int) -> Tensor:
    """Positions drawn with replacement. `torch.multinomial` would sum the odds again for every batch."""
    draws = (1 - torch.rand(count, device=cumulative_odds.device)) * cumulative_odds[-1]
    return torch.searchsorted(cumulative_odds, draws)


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

    def foresee(self) -> "BalancedSampler":
        return copy.copy(self)

    def _batches_of(self, draw: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, draw))
        n, n_groups = STEPS_PER_DRAW * self.batch_size, len(self.sizes)
        groups = torch.rand(n // n_groups + 1, n_groups, generator=generator, device="cpu").argsort(1).flatten()[:n]
        offsets = torch.randint(2**62, (n,), generator=generator, device="cpu") % self.sizes[groups]
        return self.members[self.starts[groups] + offsets].view(STEPS_PER_DRAW, -1)
