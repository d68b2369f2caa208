"""How strongly an attribute goes with the classes.

The strength is the largest correlation between any score of the classes and any score of the attribute's values
(Hirschfeld, 1935), with each class counting alike. It is Cramér's V where either has two values, and unlike that it is
1 where one class of many has a value to itself. The scores are fitted without the examples that they are tried on, so
that many rare values do not pass for strength.
"""

from typing import NamedTuple

import numpy as np

FEWEST_UNITS = 10
"""Of a class, for it to take part."""


class Association(NamedTuple):
    strength: float
    error: float
    """The standard error of the strength's Fisher transform."""
    shares: np.ndarray
    """classes×values. The row of a class that takes no part is NaN."""
    sizes: np.ndarray
    """Of the classes, in units."""

    def bound(self, deviations: float) -> float:
        return float(np.tanh(np.arctanh(min(self.strength, 0.999)) + deviations * self.error))


def association(
    labels: np.ndarray, values: np.ndarray, weights: np.ndarray, folds: np.ndarray, shape: tuple[int, int]
) -> Association:
    """The `weights` of a unit's examples add up to 1 in each class. An example with weight 0 does not count."""
    sizes = np.bincount(labels, weights, shape[0]).round(6)
    taking_part = sizes >= FEWEST_UNITS
    weights = weights * taking_part[labels] / sizes.clip(1)[labels]
    shares = np.where(taking_part[:, None], joint(labels, values, weights, shape), np.nan)
    if taking_part.sum() < 2:
        return Association(0.0, np.inf, shares, sizes)
    of_class, of_value = np.zeros((2, len(labels)))
    for fold in np.unique(folds[weights > 0]):
        is_tried = folds == fold
        class_scores, value_scores = _scores(joint(labels, values, weights * ~is_tried, shape))
        of_class[is_tried], of_value[is_tried] = class_scores[labels[is_tried]], value_scores[values[is_tried]]
    spread = np.sqrt((weights @ of_class**2) * (weights @ of_value**2))
    strength = float(np.clip(weights @ (of_class * of_value) / max(spread, 1e-12), 0, 1))
    effective_size = taking_part.sum() ** 2 / (1 / sizes[taking_part]).sum()
    return Association(strength, float(1 / np.sqrt(effective_size - 3)), shares, sizes)


def joint(labels: np.ndarray, values: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.bincount(labels * shape[1] + values, weights, shape[0] * shape[1]).reshape(shape)


def _scores(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first axis of correspondence analysis."""
    table = table / max(table.sum(), 1e-12)
    rows, columns = np.sqrt(table.sum(1)), np.sqrt(table.sum(0))
    by_row, by_column = (np.divide(1, side, out=np.zeros_like(side), where=side > 0) for side in (rows, columns))
    left, sizes, right = np.linalg.svd(by_row[:, None] * table * by_column - np.outer(rows, columns), False)
    return left[:, 0] * by_row, right[0] * by_column * (sizes[0] > 1e-9)
