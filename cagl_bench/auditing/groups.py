"""Groups of pictures that share a class and a context, whether that is inferred, given or both."""

from typing import NamedTuple

import numpy as np

from ..discovery.placement import AGAINST, Placement
from ..examples.listing import some
from .given_contexts import Given
from .pictures import Pictures


class Groups(NamedTuple):
    contexts: np.ndarray
    names: list[str]
    """Of the contexts."""
    conflict: np.ndarray
    against: np.ndarray
    has_context: np.ndarray


def class_groups(conflict: np.ndarray) -> Groups:
    """Where there is no shortcut, the classes are the groups, and the score only ranks their pictures."""
    none = np.zeros(len(conflict), bool)
    return Groups(np.zeros(len(conflict), np.int64), [""], conflict, none, none)


def inferred_groups(pictures: Pictures, placement: Placement) -> Groups:
    against, names = placement.conflict > AGAINST, list[str]()
    for context in range(placement.usual.max() + 1):
        names.append("typical of " + some([pictures.classes[at] for at in np.flatnonzero(placement.usual == context)]))
    contexts = np.where(against, placement.rival, placement.usual[pictures.labels])
    return Groups(contexts, names, placement.conflict, against, np.ones_like(against))


def given_groups(given: Given) -> Groups:
    names = [*given.names, "no label"]
    return Groups(given.contexts, names, given.conflict, given.conflict > AGAINST, given.has_label)


def completed(given: Groups, inferred: Groups) -> Groups:
    """A picture that has no context label takes the inferred context."""
    if given.has_context.all():
        return given
    contexts = np.where(given.has_context, given.contexts, len(given.names) + inferred.contexts)
    conflict = np.where(given.has_context, given.conflict, inferred.conflict)
    return Groups(contexts, given.names + inferred.names, conflict, conflict > AGAINST, inferred.has_context)


def crossed(first: Groups, second: Groups) -> Groups:
    pairs, contexts = np.unique(np.column_stack([first.contexts, second.contexts]), axis=0, return_inverse=True)
    names = [f"{first.names[one]}, {second.names[other]}" for one, other in pairs]
    conflict = np.maximum(first.conflict, second.conflict)
    return Groups(contexts.ravel(), names, conflict, conflict > AGAINST, first.has_context | second.has_context)


def group_name(class_name: str, context_name: str) -> str:
    return f"{class_name}, context {context_name}" if context_name else class_name
