"""The attributes on which the user's own model fails."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from ..discovery.association import joint
from .attributes import UNKNOWN, Attribute
from .pictures import AuditPictures

LEVEL, LEAST_DROP, MOST_FAILURES = 0.01, 10, 8


class Failure(NamedTuple):
    attribute: str
    value: str
    label: str
    size: int
    accuracy: float
    elsewhere: float
    """The accuracy on the rest of the class. Both are in percent."""


def failures(attributes: Sequence[Attribute], pictures: AuditPictures, predicted: np.ndarray) -> list[Failure]:
    """Each attribute's surest drop within a class, by Fisher's exact test with Bonferroni's correction."""
    labels, rows = pictures.labels, np.flatnonzero(predicted >= 0)
    rows = rows[np.unique((pictures.units * len(pictures.classes) + labels)[rows], return_index=True)[1]]
    found, n_tests = [], 0
    for attribute in attributes:
        known, shape = rows[attribute.of[rows] != UNKNOWN], (len(pictures.classes), len(attribute.values))
        sizes, right = (
            joint(labels[known], attribute.of[known], counted, shape)
            for counted in (np.ones(len(known)), 1.0 * (predicted == labels)[known])
        )
        label, value = np.nonzero((sizes > 0) & (sizes < sizes.sum(1, keepdims=True)))
        size, hits, all_size, all_hits = (
            sizes[label, value],
            right[label, value],
            sizes.sum(1)[label],
            right.sum(1)[label],
        )
        accuracy, elsewhere = 100 * hits / size, 100 * (all_hits - hits) / (all_size - size)
        n_tests += len(label)
        if len(dropping := np.flatnonzero(elsewhere - accuracy >= LEAST_DROP)):
            chances = stats.hypergeom.cdf(hits[dropping], all_size[dropping], all_hits[dropping], size[dropping])
            at = dropping[chances.argmin()]
            words = attribute.name, attribute.wording(value[at]), pictures.classes[label[at]]
            found.append((chances.min(), Failure(*words, int(size[at]), accuracy[at], elsewhere[at])))
    return [failure for chance, failure in sorted(found) if chance * n_tests < LEVEL][:MOST_FAILURES]
