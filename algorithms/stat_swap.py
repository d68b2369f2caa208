"""A control: half of each batch takes the per-channel mean and deviation of an image in the other half.

    x' = clip(σ(donor)·(x - μ(x)) / σ(x) + μ(donor), 0, 1)

This is AdaIN's formula on pixels. It all but recolours a Colored MNIST digit, so its score there shows what knowing the
bias is worth. It does nothing against a bias that leaves these statistics alone, such as position or texture.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, Dataset, hparam, register_algorithm, uniform


def with_statistics_of(x: Tensor, donors: Tensor) -> Tensor:
    mean, donor_mean = x.mean((2, 3), keepdim=True), donors.mean((2, 3), keepdim=True)
    centred = x - mean
    # The norms are the deviations times a factor that cancels, and much faster on a CPU than `std`.
    spread, donor_spread = (
        torch.linalg.vector_norm(v, dim=(2, 3), keepdim=True) for v in (centred, donors - donor_mean)
    )
    return torch.addcmul(donor_mean, centred, donor_spread / spread.clamp(min=1e-3)).clamp_(0, 1)


@register_algorithm("StatSwap", replaceable=True)
class StatSwap(Algorithm):
    """A control that gives images each other's channel statistics, which undoes a colour bias."""

    @dataclass(frozen=True)
    class HParams:
        swapped: float = hparam(0.5, search=uniform(0.25, 1), within=(0, 1), help="the fraction of a batch")

    caveat = "an augmentation matched to a colour bias; it counts toward no record."

    @classmethod
    def declines(cls, dataset: Dataset) -> str | None:
        return "it swaps colour statistics, which frozen features lack" if dataset.data.features else None

    def swap(self, x: Tensor) -> Tensor:
        order, n = torch.randperm(len(x), device=x.device), int(self.hparams.swapped * len(x))
        takers, donors = order[:n], order.roll(max(1, len(x) // 2))[:n]
        return x.index_copy(0, takers, with_statistics_of(x.index_select(0, takers), x.index_select(0, donors)))

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(self.swap(batch.x)), batch.y)
