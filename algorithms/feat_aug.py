"""Feature augmentation (Lee et al., "Learning Debiased Representation via Disentangled Feature Augmentation", 2021).

Two encoders give an intrinsic feature z_i and a bias feature z_b, and two linear heads read both:

    L = mean(W·CE(C_i([z_i, sg z_b]), y)) + λ·mean GCE(C_b([sg z_i, z_b]), y)

with LfF's weights W. Later a second copy of L is added in which z_b is permuted across the batch; there C_i keeps y
and W, and C_b takes the permuted labels.

Departures from the released code: both encoders are the data set's network, on its recipe, so the MLP has 100
features rather than 16; the swap starts at a fraction of the run; and GCE is the paper's, as in `lff.py`.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import Algorithm, Batch, hparam, log_uniform, preset, register_algorithm, uniform

from ._failure import LossMemory, generalized_cross_entropy, relative_difficulty


@register_algorithm("Feat-Aug", aliases=("DisEnt",))
class FeatAug(Algorithm):
    """Separates intrinsic from bias features, and swaps the latter to make new conflicting examples."""

    @dataclass(frozen=True)
    class HParams:
        q: float = hparam(0.7, search=uniform(0.5, 0.95), within=(1e-3, 1), help="GCE's exponent")
        loss_decay: float = hparam(0.7, within=(0, 1), help="of the loss averages")
        bias_weight: float = hparam(1.0, within=(0, None), help="λ; under Adam it matters only beside weight decay")
        swap_weight: float = hparam(1.0, search=log_uniform(0.1, 10), within=(0, None))
        swap_from: float = hparam(0.2, search=uniform(0.1, 0.5), within=(0, 1), help="the fraction before swapping")

    shapes_features = True
    presets = (
        preset("ColoredMNIST", {"bias_weight": 10}),
        *(preset("CorruptedCIFAR10", {"bias_weight": w}, ratio=r) for r, w in {99.5: 1, 99: 5, 98: 5, 95: 1}.items()),
    )

    def setup(self) -> None:
        self.biased = self.make_network()
        # A linear head on [z_i, z_b] is a network's own head plus a term in the other network's features.
        self.from_bias = nn.Linear(self.biased.n_features, self.n_classes, bias=False)
        self.from_intrinsic = nn.Linear(self.network.n_features, self.n_classes, bias=False)
        self.biased_memory = LossMemory(self.train_set.labels, self.n_classes, self.hparams.loss_decay)
        self.debiased_memory = LossMemory(self.train_set.labels, self.n_classes, self.hparams.loss_decay)

    def halves(self, x: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The logits of C_i, then of C_b, each as its term in z_i and its term in z_b."""
        intrinsic, bias = self.network.features(x), self.biased.features(x)
        return (
            (self.network.head(intrinsic), self.from_bias(bias.detach())),
            (self.from_intrinsic(intrinsic.detach()), self.biased.head(bias)),
        )

    def loss(self, batch: Batch) -> Tensor:
        hp, (debiased, biased) = self.hparams, self.halves(batch.x)

        def cross_entropies(order: Tensor | slice) -> tuple[Tensor, Tensor]:
            return (
                F.cross_entropy(debiased[0] + debiased[1][order], batch.y, reduction="none"),
                F.cross_entropy(biased[0] + biased[1][order], batch.y[order], reduction="none"),
            )

        def objective(debiased_loss: Tensor, biased_loss: Tensor) -> Tensor:
            return (weights * debiased_loss + hp.bias_weight * generalized_cross_entropy(biased_loss, hp.q)).mean()

        debiased_loss, biased_loss = cross_entropies(slice(None))
        weights = relative_difficulty(
            self.biased_memory.update(batch.index, biased_loss), self.debiased_memory.update(batch.index, debiased_loss)
        )
        loss = objective(debiased_loss, biased_loss)
        if not self.reached(fraction=hp.swap_from):
            return loss
        swap_loss = objective(*cross_entropies(torch.randperm(len(batch.y), device=batch.y.device)))
        self.log(swap_loss=swap_loss)
        return loss + hp.swap_weight * swap_loss

    def predict(self, x: Tensor) -> Tensor:
        return torch.add(*self.halves(x)[0])

    def context_features(self, x: Tensor) -> Tensor:
        return self.biased.features(x)

    def biased_logits(self, x: Tensor) -> Tensor:
        return torch.add(*self.halves(x)[1])

    def example_weights(self) -> Tensor:
        return relative_difficulty(self.biased_memory.scaled(), self.debiased_memory.scaled())
