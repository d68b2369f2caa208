"""ERM on class-balanced batches: RWY of Idrissi et al. (CLeaR 2022), the class-balanced ERM of LaBonte et al. (2023).

An example is drawn with probability ∝ 1 / n_y, and the loss is left alone. It needs no context labels. In a long run it
drifts back to ERM's worst group, so the selection of a checkpoint matters.

Departures: the optimiser and the length are the recipe's, and the classes take turns in a random order, so that every
batch is as balanced as its size allows. This is not LaBonte et al.'s retraining of the head on validation images.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, Stage, derive_seed, register_algorithm

from ._balance import BalancedSampler


@register_algorithm("ClassBalanced", aliases=("RWY",), replaceable=True)
class ClassBalanced(Algorithm):
    """Draws every class equally often."""

    def stages(self) -> Sequence[Stage]:
        data = self.train_set
        return [
            self.main_stage(sampler=BalancedSampler(data.labels, data.batch_length, derive_seed(data.seed, "balanced")))
        ]

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.x), batch.y)

    def example_weights(self) -> Tensor:
        return 1 / self.train_set.labels.bincount()[self.train_set.labels]
