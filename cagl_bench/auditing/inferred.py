"""Attributes that the search infers with no words, and their names, which they take from the others."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from ..discovery.association import joint
from ..discovery.evidence import ShortcutCandidate
from ..discovery.placement import AGAINST
from ..discovery.wrong_labels import own_class_ranks
from ..examples.listing import some
from .attributes import UNKNOWN, Attribute
from .findings import Finding, weigh
from .heads import LinearHead
from .measured import CONTEXT
from .pictures import AuditPictures

VIEWS = {
    "scene": ("scene", "in the background or style that is typical of {}"),
    "colour": ("overall colour", "of the overall colour that is typical of {}"),
    "mark": ("fixed mark", "stamped with the mark, logo or border that is typical of {}"),
}
LEAST_AGREEMENT = 0.3
"""The correlation of two findings' conflict scores, for them to be one thing."""
LEAST_OWN_CLASS_RANK = 0.75
SLOPE = 4
"""Squashed between 0 and 1 with this, a conflict score keeps its own slope at a half."""


def inferred_attribute(candidate: ShortcutCandidate, pictures: AuditPictures) -> Attribute:
    (usual, rival, conflict), (name, wording) = candidate.placement, VIEWS[candidate.view]
    classes = ([pictures.classes[at] for at in np.flatnonzero(usual == context)] for context in range(usual.max() + 1))
    values, own, has_moved = (
        [wording.format(some(names)) for names in classes],
        usual[pictures.labels],
        conflict > AGAINST,
    )
    doubt = special.expit(-SLOPE * np.abs(conflict - AGAINST))
    return Attribute(name, "inferred", values, np.where(has_moved, rival, own), np.where(has_moved, own, rival), doubt)


def twins_of(inferred: Finding, others: Sequence[Finding], train: np.ndarray) -> list[Finding]:
    """Those with the same exceptions, the nearest first. The classes play no part, as each is compared within."""
    labels = inferred.labels[train]

    def within_classes(finding: Finding) -> np.ndarray:
        conflict = finding.conflict[train]
        conflict = conflict - (np.bincount(labels, conflict) / np.bincount(labels).clip(1))[labels]
        return conflict / (np.linalg.norm(conflict) + 1e-9)

    own = within_classes(inferred)
    agreement = {other: float(own @ within_classes(other)) for other in others if other.is_reported}
    alike = [other for other in agreement if agreement[other] >= LEAST_AGREEMENT]
    return sorted(alike, key=lambda other: (other.attribute.name != CONTEXT, -agreement[other]))


def merged(inferred: Finding, twin: Finding, pictures: AuditPictures) -> Finding | None:
    """The twin's words on the inferred contexts, unless it is exact; None if it has no separate word for each."""
    ours, theirs = inferred.attribute, twin.attribute
    is_known = theirs.of != UNKNOWN
    counts = joint(ours.of, theirs.of.clip(0), pictures.weights * is_known, (len(ours.values), len(theirs.values)))
    shares = counts / counts.sum(1, keepdims=True).clip(1e-9)
    value_of = (shares - shares.mean(0)).argmax(1)
    if theirs.name != CONTEXT and len(set(value_of)) < len(value_of):
        return None
    if theirs.name == CONTEXT or (theirs.kind == "measured" and twin.strength >= inferred.strength):
        completed = theirs._replace(
            of=np.where(is_known, theirs.of, value_of[ours.of]),
            runner_up=np.where(is_known, theirs.runner_up, value_of[ours.runner_up]),
            doubt=np.where(is_known, theirs.doubt, ours.doubt),
        )
        return weigh(completed, pictures)
    return weigh(ours._replace(name=theirs.name, values=[theirs.values[at] for at in value_of]), pictures)


def as_strong_as(finding: Finding, twins: Sequence[Finding]) -> Finding:
    """Twins measure one thing, so the sharpest of them has its strength, although it may see only a part of it."""
    strength = max(other.strength for other in (finding, *twins))
    return dataclasses.replace(finding, association=finding.association._replace(strength=strength))


def are_mislabelled(plain: LinearHead, candidate: ShortcutCandidate, pictures: AuditPictures) -> bool:
    """Whether at least half of the flagged pictures seem to be."""
    train, usual, contexts = pictures.train, candidate.placement.usual, inferred_attribute(candidate, pictures).of
    ranks = own_class_ranks(plain.log_probabilities[train], pictures.labels[train], contexts[train], usual)
    return bool(np.nanmean(ranks) < LEAST_OWN_CLASS_RANK)
