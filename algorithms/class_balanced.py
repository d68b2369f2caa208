"""ERM on class-balanced batches: RWY of Idrissi et al. (CLeaR 2022), the class-balanced ERM of LaBonte et al. (2023).

An example is drawn with probability ∝ 1 / n_y, and the loss is left alone. It needs no context labels. In a long run it
drifts back to ERM's worst group, so the selection of a checkpoint matters.

Departures: the optimiser and the length are the recipe's, and the classes take turns in a random order, so that every
batch is as balanced as its size allows. This is not LaBonte et al.'s retraining of the head on validation images.
"""

from collections.abc import Sequence

from torch import Tensor

from cagl_bench import Stage, derive_seed, register_algorithm

from ._balance import BalancedSampler
from .erm import ERM


@register_algorithm("ClassBalanced", aliases=("RWY",), replaceable=True)
class ClassBalanced(ERM):
    """Draws every class equally often."""

    def groups(self) -> Tensor:
        return self.train_set.labels

    def stages(self) -> Sequence[Stage]:
        seed = derive_seed(self.train_set.seed, "balanced")
        return [self.main_stage(sampler=BalancedSampler(self.groups(), self.train_set.batch_length, seed))]

    def example_weights(self) -> Tensor:
        groups = self.groups()
        return 1 / groups.bincount()[groups]
