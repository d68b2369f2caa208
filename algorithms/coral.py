"""Deep CORAL (Sun and Saenko, 2016), with DomainBed's loss.

MMD's loss, where the distance of two contexts is the mean squared difference of their feature means plus that of their
covariances (divisor n - 1). A context with one example in the batch has no covariance, and counts among the means only.

Departure: as in MMD, the contexts share one pass through the network unless `passes="separate"`.
"""

from torch import Tensor

from cagl_bench import register_algorithm

from ._contexts import Groups, masked_mean
from .mmd import MMD


@register_algorithm("CORAL")
class CORAL(MMD):
    """Matches the means and covariances of the contexts' features."""

    def mean_distance(self, features: Tensor, contexts: Groups) -> Tensor:
        means = contexts.means(features)
        centred = features - contexts.members.T @ means
        weights = contexts.members / (contexts.sizes - 1).clamp(min=1)[:, None]
        covariances = (weights[:, None] * centred.T) @ centred
        return _mean_over_pairs(means, contexts.present) + _mean_over_pairs(covariances.flatten(1), contexts.sizes > 1)


def _mean_over_pairs(rows: Tensor, picked: Tensor) -> Tensor:
    """The mean squared difference between picked rows, which is twice their unbiased variance."""
    count = picked.sum()
    centre = picked.to(rows.dtype) @ rows / count.clamp(min=1)
    return 2 * masked_mean((rows - centre).square().mean(1), picked) * count / (count - 1).clamp(min=1)
