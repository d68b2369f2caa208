"""ERM on group-balanced batches, the reweighting baseline of Sagawa et al. (ICLR 2020).

It minimises the mean over groups of each group's risk. The groups are the class × context pairs that occur, on domains
too, where balancing the domains alone is what ERM's per-domain batches already do. Batches keep the recipe's size.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, Stage, derive_seed, register_algorithm

from ._balance import STEPS_PER_DRAW as STEPS_PER_DRAW
from ._balance import BalancedSampler, class_and_context


@register_algorithm("Resample", replaceable=True)
class Resample(Algorithm):
    """Draws every class × context group equally often."""

    needs = {"context"}

    def groups(self) -> Tensor:
        return class_and_context(self.train_set)

    def stages(self) -> Sequence[Stage]:
        seed = derive_seed(self.train_set.seed, "balanced")
        return [self.main_stage(sampler=BalancedSampler(self.groups(), self.train_set.batch_length, seed))]

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.x), batch.y)

    def example_weights(self) -> Tensor:
        groups = self.groups()
        return 1 / groups.bincount()[groups]
