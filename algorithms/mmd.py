"""Feature matching by maximum mean discrepancy (Li et al., CVPR 2018), with DomainBed's loss.

The loss is mean_e R_e + γ·(mean over pairs of contexts of mean K_ii + mean K_jj - 2·mean K_ij), diagonals included,
with the kernel K = Σ_g exp(-g·‖z - z'‖²) over g = 10⁻³ … 10³.

Departure: the whole batch passes through the network at once. DomainBed passes each context alone, so that live
BatchNorm aligns the contexts before the penalty sees them; `passes="separate"` does that. Other networks cannot tell.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, hparam, log_uniform, register_algorithm

from ._contexts import ContextAlgorithm, Groups, forward_by_context, masked_mean

KERNEL_SCALES = (1e-3, 1e-2, 0.1, 1, 10, 100, 1000)
# exp() is slow where it underflows, and nothing this small can change a sum that holds the diagonal's ones.
LEAST_EXPONENT = -60


@register_algorithm("MMD")
class MMD(ContextAlgorithm):
    """Matches the contexts' feature distributions under a Gaussian kernel."""

    @dataclass(frozen=True)
    class HParams:
        mmd_gamma: float = hparam(1.0, search=log_uniform(0.1, 10), within=(0, None), help="the penalty's weight")
        passes: Literal["pooled", "separate"] = hparam(
            "pooled", help="separate passes each context through the network alone, as DomainBed does", added=True
        )

    shapes_features = True

    def loss(self, batch: Batch) -> Tensor:
        features, contexts = forward_by_context(self.network.features, batch, self.hparams.passes), self.contexts(batch)
        risk = contexts.average(contexts.means(F.cross_entropy(self.network.head(features), batch.y, reduction="none")))
        penalty = self.mean_distance(features, contexts)
        self.log(nll=risk, penalty=penalty)
        return risk + self.hparams.mmd_gamma * penalty

    def mean_distance(self, features: Tensor, contexts: Groups) -> Tensor:
        distances = _squared_distances(features @ features.T).clamp(min=0)
        kernel = torch.stack([(-g * distances).clamp(min=LEAST_EXPONENT).exp() for g in KERNEL_SCALES]).sum(0)
        discrepancies = _squared_distances(contexts.shares @ kernel @ contexts.shares.T)
        return masked_mean(discrepancies, (contexts.present[:, None] & contexts.present).triu(1))


def _squared_distances(inner_products: Tensor) -> Tensor:
    norms = inner_products.diagonal()
    return norms[:, None] + norms - 2 * inner_products
