"""The models' accuracies group by group, for the page."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..protocol.sizes import FEWEST_TO_MEASURE
from .attributes import UNKNOWN
from .findings import Finding
from .pictures import AuditPictures

MAX_GROUPS = 200


class GroupAccuracy(NamedTuple):
    percent: float | None
    size: int
    """Of the pictures that the model has a prediction for."""

    @property
    def is_rough(self) -> bool:
        return self.size < FEWEST_TO_MEASURE


class AccuracyRow(NamedTuple):
    name: str
    context: str
    is_against: bool
    n_train: int
    n_scored: int
    accuracies: list[GroupAccuracy]


class GroupScores(NamedTuple):
    models: list[str]
    totals: list[AccuracyRow]
    groups: list[AccuracyRow]
    n_left_out: int


def score(
    pictures: AuditPictures, grouping: Finding | None, models: Mapping[str, np.ndarray], scored: np.ndarray
) -> GroupScores:
    """`models` holds each one's predicted classes, or -1, and `scored` marks the pictures that count."""
    labels, is_train = pictures.labels, pictures.folds >= 0
    values = grouping.attribute.of if grouping else np.full(len(labels), UNKNOWN)
    against = grouping.against if grouping else np.zeros(len(labels), bool)

    def row(name: str, members: np.ndarray, context: str = "", is_against: bool = False) -> AccuracyRow:
        accuracies = []
        for predicted in models.values():
            right = (predicted == labels)[members & scored & (predicted >= 0)]
            accuracies.append(GroupAccuracy(100 * float(right.mean()) if len(right) else None, len(right)))
        counts = (int((members & side).sum()) for side in (is_train, scored))
        return AccuracyRow(name, context, is_against, next(counts), next(counts), accuracies)

    totals = [row("All pictures", np.ones(len(labels), bool))]
    if against.any():
        totals += [row("Following the pattern", (values != UNKNOWN) & ~against), row("Against the pattern", against)]
    keys = values * len(pictures.classes) + labels
    present, first, sizes = np.unique(keys, return_index=True, return_counts=True)
    shown = sorted(np.argsort(-sizes, kind="stable")[:MAX_GROUPS], key=lambda at: (labels[first[at]], -sizes[at]))
    rows = [
        row(
            pictures.classes[labels[at]],
            keys == keys[at],
            grouping.attribute.wording(values[at]) if grouping else "",
            bool(against[at]),
        )
        for at in first[shown]
    ]
    return GroupScores(list(models), totals, rows, len(present) - len(shown))
