"""EnD (Tartaglione et al., "Entangling and Disentangling Deep Representations for Bias Correction", CVPR 2021).

With G the cosine similarities of a batch's features, the loss is CE + α·R⊥ + β·R∥:

    R⊥ = Σ_contexts |Σ G_ij over the pairs in that context| / (the number of all such pairs)
    R∥ = 1 - mean (1 + G_ij) / 2 over the pairs that share a class but not a context

The classifier reads the normalised features too. Departure: R∥ counts every pair; the released code, about half.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, hparam, log_uniform, register_algorithm


def end_terms(unit_features: Tensor, labels: Tensor, contexts: Tensor, n_contexts: int) -> tuple[Tensor, Tensor]:
    """R⊥ and R∥. A term that has no pair is 0."""
    similarity = unit_features @ unit_features.T
    shares_context = contexts[:, None] == contexts
    within = shares_context.float().triu(1)
    sums = similarity.new_zeros(n_contexts).index_add(0, contexts, (similarity * within).sum(1))
    across = ((labels[:, None] == labels) & ~shares_context).float()
    return sums.abs().sum() / within.sum().clamp(min=1), ((1 - similarity) * across).sum() / (2 * across.sum()).clamp(1)


@register_algorithm("EnD")
class EnD(Algorithm):
    """Pushes apart the features of one context, and pulls together those of one class across contexts."""

    @dataclass(frozen=True)
    class HParams:
        disentangle_weight: float = hparam(0.1, search=log_uniform(0.01, 10), within=(0, None), help="α, of R⊥")
        entangle_weight: float = hparam(0.1, search=log_uniform(0.01, 10), within=(0, None), help="β, of R∥")

    shapes_features = True
    needs = {"context"}

    def loss(self, batch: Batch) -> Tensor:
        assert batch.context is not None
        hp, features = self.hparams, F.normalize(self.network.features(batch.x))
        orthogonal, parallel = end_terms(features, batch.y, batch.context, self.train_set.n_contexts)
        self.log(orthogonal=orthogonal, parallel=parallel)
        risk = F.cross_entropy(self.network.head(features), batch.y)
        return risk + hp.disentangle_weight * orthogonal + hp.entangle_weight * parallel

    def predict(self, x: Tensor) -> Tensor:
        return self.network.head(F.normalize(self.network.features(x)))
