"""Whether to hand over the corrected model or the plain one.

Each training picture is scored by models that did not see it, and in each class those that go against the pattern
count as much as those that follow it. Wrong labels cannot fool that. Mislabelled pictures are typical ones of another
class, so a model that gets a share of the former right gets that share of the latter wrong, and those never weigh less.
"""

from typing import NamedTuple

import numpy as np

from .findings import ONE_SIDED_95, Finding
from .heads import LinearHead, train_head
from .pictures import AuditPictures

SMALL_GROUP = 5
"""A smaller group counts in proportion to its size."""


class Correction(NamedTuple):
    finding: Finding
    head: LinearHead
    gain: float
    """In points, where half of each class goes against the pattern."""
    error: float
    """The gain's standard error."""
    cost: float
    """In points, on pictures that are mixed like the training pictures."""

    @property
    def is_better(self) -> bool:
        """If it surely gains where the pattern breaks, and by more than it loses where the pattern holds."""
        return self.gain > max(ONE_SIDED_95 * self.error, self.cost)


def correct(pictures: AuditPictures, plain: LinearHead, finding: Finding) -> Correction:
    labels, train, attribute = pictures.labels, pictures.train, finding.attribute
    contexts = attribute.of % (len(attribute.values) + 1)  # the unknown are a context of their own
    head = train_head(pictures.pooled, labels, pictures.folds, contexts)
    change = 100.0 * ((head.predicted == labels).astype(int) - (plain.predicted == labels))[train]
    _, groups, sizes = np.unique((2 * labels + finding.against)[train], return_inverse=True, return_counts=True)
    weights = 1 / sizes.clip(SMALL_GROUP)[groups]
    weights /= weights.sum()
    means = np.bincount(groups, change) / sizes
    # One picture alone does not show its group's scatter, so the mean is shrunk towards no change.
    residuals = change - (means * (1 - 1 / sizes))[groups]
    error = np.linalg.norm(np.bincount(pictures.units[train], weights * residuals))
    cost = -np.average(change, weights=1 / np.bincount(labels[train])[labels[train]])
    return Correction(finding, head, float(weights @ change), float(error), float(cost))
