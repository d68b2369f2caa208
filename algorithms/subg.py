"""Group subsampling (Idrissi et al., "Simple data balancing achieves competitive worst-group-accuracy", CLeaR 2022).

Once, before training, every class × context group is cut to the size of the smallest. ERM then sees only that subset.

Departures: the optimiser and the number of steps are the recipe's, where the authors count epochs of the subset. Groups
that never occur are left out. With many contexts the smallest group may hold one example, and so then does each.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from cagl_bench import ShuffledSampler, Stage, derive_seed, register_algorithm

from ._balance import balanced_subset, class_and_context
from .erm import ERM


@register_algorithm("SUBG", replaceable=True)
class SUBG(ERM):
    """Trains on a subset in which all class × context groups have one size."""

    needs = {"context"}

    def setup(self) -> None:
        self.kept = balanced_subset(class_and_context(self.train_set), derive_seed(self.train_set.seed, "subset"))

    def stages(self) -> Sequence[Stage]:
        batch_size, seed = min(self.train_set.batch_length, len(self.kept)), derive_seed(self.train_set.seed, "order")
        sampler = ShuffledSampler(self.kept, batch_size, seed)
        return [self.main_stage(sampler=sampler, start=lambda: self.log(subset_size=len(self.kept)))]

    def example_weights(self) -> Tensor:
        return torch.zeros_like(self.train_set.labels).float().index_fill_(0, self.kept, 1)
