"""Learning from Failure (Nam et al., NeurIPS 2020).

As in the released code, the weights come from running averages of the losses, scaled within each class, where the
paper uses the losses themselves. GCE is the paper's; the code's surrogate has q times its gradient.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, hparam, register_algorithm, uniform

from ._failure import LossMemory, generalized_cross_entropy, relative_difficulty


@register_algorithm("LfF")
class LfF(Algorithm):
    """Weights each example by how much a deliberately biased twin fails on it."""

    @dataclass(frozen=True)
    class HParams:
        q: float = hparam(0.7, search=uniform(0.5, 0.95), within=(1e-3, 1), help="GCE's exponent")
        loss_decay: float = hparam(0.7, search=uniform(0.5, 0.9), within=(0, 1), help="of the loss averages")

    def setup(self) -> None:
        self.biased = self.make_network()
        self.biased_memory = LossMemory(self.train_set.labels, self.n_classes, self.hparams.loss_decay)
        self.debiased_memory = LossMemory(self.train_set.labels, self.n_classes, self.hparams.loss_decay)

    def loss(self, batch: Batch) -> Tensor:
        biased_loss = F.cross_entropy(self.biased(batch.x), batch.y, reduction="none")
        debiased_loss = F.cross_entropy(self.network(batch.x), batch.y, reduction="none")
        weights = relative_difficulty(
            self.biased_memory.update(batch.index, biased_loss), self.debiased_memory.update(batch.index, debiased_loss)
        )
        return (generalized_cross_entropy(biased_loss, self.hparams.q) + weights * debiased_loss).mean()

    def context_features(self, x: Tensor) -> Tensor:
        return self.biased.features(x)

    def biased_logits(self, x: Tensor) -> Tensor:
        return self.biased(x)

    def example_weights(self) -> Tensor:
        return relative_difficulty(self.biased_memory.scaled(), self.debiased_memory.scaled())
