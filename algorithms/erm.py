"""Empirical risk minimisation: the baseline."""

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, register_algorithm


@register_algorithm("ERM")
class ERM(Algorithm):
    """Plain cross-entropy."""

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.x), batch.y)
