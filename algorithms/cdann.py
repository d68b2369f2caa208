"""Conditional domain-adversarial training (Li et al., ECCV 2018), as in DomainBed.

DANN, where the discriminator reads z plus a learned embedding of the class, and its cross-entropy is a sum weighted by
1 / (C·n_y), for C classes and n_y examples of class y in the batch.
"""

from torch import Tensor, nn

from cagl_bench import register_algorithm

from ._contexts import Groups
from .dann import DANN


@register_algorithm("CDANN")
class CDANN(DANN):
    """DANN with an adversary that knows the class."""

    def setup(self) -> None:
        self.class_embeddings = nn.Embedding(self.n_classes, self.network.n_features)
        super().setup()

    def adversary_input(self, features: Tensor, y: Tensor) -> Tensor:
        return features + self.class_embeddings(y)

    def adversary_mean(self, losses: Tensor, y: Tensor) -> Tensor:
        return Groups(y, self.n_classes).means(losses).mean()
