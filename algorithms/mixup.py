"""Inter-domain Mixup (Yan et al., 2020), which Qi et al. call InterMix.

Contexts are paired in a random cycle. A pair (i, j) draws one m ~ Beta(α, α), and its loss on m·x_i + (1 - m)·x_j is
m·CE(f, y_i) + (1 - m)·CE(f, y_j). All pairs pass through the network together, where DomainBed passes them in turn;
only live BatchNorm can tell the difference.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, hparam, log_uniform, register_algorithm

from ._contexts import ContextAlgorithm, cyclic_pairs, shuffled_contexts


@register_algorithm("Mixup", aliases=("InterMix",))
class Mixup(ContextAlgorithm):
    """Trains on blends of images from two contexts."""

    @dataclass(frozen=True)
    class HParams:
        mixup_alpha: float = hparam(0.2, search=log_uniform(0.1, 10), within=(1e-6, None), help="α of Beta(α, α)")

    def loss(self, batch: Batch) -> Tensor:
        pairs, alpha = cyclic_pairs(shuffled_contexts(batch)), self.hparams.mixup_alpha
        shares = np.random.beta(alpha, alpha, len(pairs)).tolist()
        blends = [batch.x[j].lerp(batch.x[i], m) for (i, j), m in zip(pairs, shares, strict=True)]
        outputs = self.network(torch.cat(blends)).split([len(blend) for blend in blends])
        losses = [
            m * F.cross_entropy(logits, batch.y[i]) + (1 - m) * F.cross_entropy(logits, batch.y[j])
            for (i, j), m, logits in zip(pairs, shares, outputs, strict=True)
        ]
        return torch.stack(losses).mean()
