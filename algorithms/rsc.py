"""Representation self-challenging (Huang et al., ECCV 2020), on pooled features, as in DomainBed.

Mute each example's features with the largest gradient of its true logit; for a linear head, that gradient is the
class's row of weights. Keep the muting only for the examples whose true-class probability it lowers most.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, hparam, register_algorithm, uniform


@register_algorithm("RSC")
class RSC(Algorithm):
    """Hides the features that the classifier leans on most."""

    @dataclass(frozen=True)
    class HParams:
        rsc_f_drop_factor: float = hparam(1 / 3, search=uniform(0, 0.5), within=(0, 1), help="the share of features")
        rsc_b_drop_factor: float = hparam(1 / 3, search=uniform(0, 0.5), within=(0, 1), help="the share of examples")

    def loss(self, batch: Batch) -> Tensor:
        features, head = self.network.features(batch.x), self.network.head
        with torch.no_grad():
            threshold = head.weight.quantile(1 - self.hparams.rsc_f_drop_factor, dim=1, keepdim=True)
            kept = (head.weight < threshold)[batch.y]
            falls = (head(features).softmax(1) - head(features * kept).softmax(1)).gather(1, batch.y[:, None])
            spared = falls < falls.quantile(1 - self.hparams.rsc_b_drop_factor)
        return F.cross_entropy(head(features * (kept | spared)), batch.y)
