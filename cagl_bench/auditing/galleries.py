"""Choosing the pictures that the page shows. Their number is capped, so that its size does not grow with the data."""

from typing import NamedTuple

import numpy as np

from .groups import ContextGroups
from .pictures import AuditPictures

MAX_CLASSES, TYPICAL, UNUSUAL, MISTAKES, MAX_PAIRS = 24, 6, 12, 24, 12


class ClassGallery(NamedTuple):
    name: str
    n_train: int
    n_against: int
    typical: list[int]
    unusual: list[int]


class CopyList(NamedTuple):
    size: int
    """Of the pictures that are copies of another."""
    pairs: list[tuple[int, int]]


def class_galleries(pictures: AuditPictures, groups: ContextGroups) -> list[ClassGallery]:
    """From the training pictures. With many classes, those are kept that have most pictures against the pattern."""
    galleries, train = [], pictures.train
    for label, name in enumerate(pictures.classes):
        rows = train[pictures.labels[train] == label]
        rows = rows[np.argsort(-groups.conflict[rows], kind="stable")]
        n_against = int(groups.against[rows].sum())
        n_unusual = min(n_against, UNUSUAL) if groups.against.any() else min(len(rows) // 2, TYPICAL)
        rest = rows[max(n_against, n_unusual) :]
        typical = rest[np.lexsort([np.abs(groups.conflict[rest]), ~groups.has_context[rest]])[:TYPICAL]]
        galleries.append(ClassGallery(name, len(rows), n_against, typical.tolist(), rows[:n_unusual].tolist()))
    kept = np.argsort([-gallery.n_against for gallery in galleries], kind="stable")[:MAX_CLASSES]
    return [galleries[at] for at in sorted(kept)]


def mistakes(pictures: AuditPictures, groups: ContextGroups, predicted: np.ndarray) -> list[int]:
    """Those with the highest conflict."""
    wrong = np.flatnonzero((predicted >= 0) & (predicted != pictures.labels))
    return wrong[np.argsort(-groups.conflict[wrong], kind="stable")[:MISTAKES]].tolist()


def copy_lists(pictures: AuditPictures) -> dict[str, CopyList]:
    """`exact` and `near` copies across splits, copies in different `classes`, and the `rest`."""
    exact, near = pictures.copies
    # Training pictures come first, so that a held-out picture counts as the copy.
    order = np.argsort(pictures.folds < 0, kind="stable")
    same, alike = (order[np.unique(numbers[order], return_index=True)[1]][numbers] for numbers in (exact, near))
    is_exact, is_across = pictures.splits[same] != pictures.splits, pictures.splits[alike] != pictures.splits
    is_torn, is_copy = pictures.labels[alike] != pictures.labels, alike != np.arange(len(near))
    kinds = {
        "exact": (is_exact, same),
        "near": (is_across & ~is_exact, alike),
        "classes": (is_torn, alike),
        "rest": (is_copy & ~is_exact & ~is_across & ~is_torn, alike),
    }
    return {
        kind: CopyList(int(chosen.sum()), [(int(first[row]), int(row)) for row in np.flatnonzero(chosen)[:MAX_PAIRS]])
        for kind, (chosen, first) in kinds.items()
    }
