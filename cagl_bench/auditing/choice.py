"""Whether to hand over the corrected model or the plain one.

Each training picture is scored by models that did not see it, and within each value of the attribute every class counts
alike. Wrong labels cannot fool that. Mislabelled pictures are another class's pictures of that value, so a model that
gets a share of the former right gets that share of the latter wrong, and those never weigh less.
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
    """In points, where the attribute says nothing of the class."""
    error: float
    """The gain's standard error."""
    cost: float
    """In points, on pictures that are mixed like the training pictures."""

    @property
    def is_better(self) -> bool:
        return self.gain > ONE_SIDED_95 * self.error


def correct(pictures: AuditPictures, plain: LinearHead, finding: Finding) -> Correction:
    labels, train, attribute = pictures.labels, pictures.train, finding.attribute
    contexts = attribute.of % (len(attribute.values) + 1)  # the unknown are a context of their own
    head = train_head(pictures.pooled, labels, pictures.folds, contexts)
    change = 100.0 * ((head.predicted == labels).astype(int) - (plain.predicted == labels))[train]
    _, groups, sizes = np.unique((contexts * len(pictures.classes) + labels)[train], False, True, True)
    by_class = 1 / np.bincount(labels[train])[labels[train]]
    weights = np.bincount(contexts[train], by_class)[contexts[train]] / sizes.clip(SMALL_GROUP)[groups]
    weights /= weights.sum()
    means = np.bincount(groups, change) / sizes
    # One picture alone does not show its group's scatter, so the mean is shrunk towards no change.
    residuals = change - (means * (1 - 1 / sizes))[groups]
    error = np.linalg.norm(np.bincount(pictures.units[train], weights * residuals))
    cost = -np.average(change, weights=by_class)
    return Correction(finding, head, float(weights @ change), float(error), float(cost))
