"""Choosing the pictures that the page shows. Their number is capped, so that its size does not grow with the data."""

from typing import NamedTuple

import numpy as np

from .findings import Finding, Leaning
from .pictures import AuditPictures

MAX_FINDINGS, MAX_CLASSES, SUPPORTING, OPPOSING, MISTAKES, MAX_PAIRS = 6, 8, 3, 7, 24, 12


class ClassGallery(NamedTuple):
    label: int
    leaning: Leaning | None
    n_against: int
    supporting: list[int]
    opposing: list[int]


class CopyList(NamedTuple):
    size: int
    """Of the pictures that are copies of another."""
    pairs: list[tuple[int, int]]


def class_galleries(pictures: AuditPictures, finding: Finding) -> list[ClassGallery]:
    """From the training pictures. With many classes, those are kept that lean most."""
    leanings = {leaning.label: leaning for leaning in finding.leanings}
    leads = {label: leaning.share - leaning.elsewhere for label, leaning in leanings.items()}
    galleries, train, attribute = [], pictures.train, finding.attribute
    for label in sorted(sorted(range(len(pictures.classes)), key=lambda at: -leads.get(at, 0))[:MAX_CLASSES]):
        rows, leaning = train[pictures.labels[train] == label], leanings.get(label)
        opposing = most_conflicting(rows[finding.against[rows]], finding.conflict)
        supporting = rows[attribute.of[rows] == leaning.value] if leaning else rows[~finding.against[rows]]
        # Spread over the range, since the surest alone would flatter the finding.
        supporting = supporting[np.argsort(attribute.doubt[supporting], kind="stable")]
        supporting = supporting[:: max(len(supporting) // SUPPORTING, 1)][:SUPPORTING]
        if leaning or opposing:
            galleries.append(ClassGallery(label, leaning, len(opposing), supporting.tolist(), opposing[:OPPOSING]))
    return galleries


def most_conflicting(rows: np.ndarray, conflict: np.ndarray) -> list[int]:
    return rows[np.argsort(-conflict[rows], kind="stable")].tolist()


def copy_lists(pictures: AuditPictures) -> dict[tuple[str, str], CopyList]:
    """By whether they are `exact` or `near`, and lie across `splits`, in different `classes`, or neither."""
    original, exact = pictures.originals, pictures.copies.exact
    is_copy, is_exact = original != np.arange(len(original)), exact[original] == exact
    is_across, is_torn = pictures.splits[original] != pictures.splits, pictures.labels[original] != pictures.labels
    lists = {}
    for place, lies_there in {"splits": is_across, "classes": is_torn, "rest": ~is_across & ~is_torn}.items():
        for kind, is_of_kind in {"exact": is_exact, "near": ~is_exact}.items():
            rows = np.flatnonzero(is_copy & lies_there & is_of_kind)
            lists[kind, place] = CopyList(len(rows), [(int(original[row]), int(row)) for row in rows[:MAX_PAIRS]])
    return lists
