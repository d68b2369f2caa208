"""Groups of pictures that share a class and a context, whether that is inferred, given or both."""

from typing import NamedTuple

import numpy as np

from ..discovery.placement import AGAINST, Placement
from ..examples.listing import some
from .given_contexts import GivenContexts
from .pictures import AuditPictures


class ContextGroups(NamedTuple):
    contexts: np.ndarray
    names: list[str]
    """Of the contexts."""
    conflict: np.ndarray
    against: np.ndarray
    has_context: np.ndarray


def class_groups(conflict: np.ndarray) -> ContextGroups:
    """Where there is no shortcut, the classes are the groups, and the score only ranks their pictures."""
    none = np.zeros(len(conflict), bool)
    return ContextGroups(np.zeros(len(conflict), np.int64), [""], conflict, none, none)


def inferred_groups(pictures: AuditPictures, placement: Placement) -> ContextGroups:
    against, names = placement.conflict > AGAINST, list[str]()
    for context in range(placement.usual.max() + 1):
        names.append("typical of " + some([pictures.classes[at] for at in np.flatnonzero(placement.usual == context)]))
    contexts = np.where(against, placement.rival, placement.usual[pictures.labels])
    return ContextGroups(contexts, names, placement.conflict, against, np.ones_like(against))


def given_groups(given: GivenContexts) -> ContextGroups:
    names = [*given.names, "no label"]
    return ContextGroups(given.contexts, names, given.conflict, given.conflict > AGAINST, given.has_label)


def completed(given: ContextGroups, inferred: ContextGroups) -> ContextGroups:
    """A picture that has no context label takes the inferred context."""
    if given.has_context.all():
        return given
    contexts = np.where(given.has_context, given.contexts, len(given.names) + inferred.contexts)
    conflict = np.where(given.has_context, given.conflict, inferred.conflict)
    return ContextGroups(contexts, given.names + inferred.names, conflict, conflict > AGAINST, inferred.has_context)


def crossed(first: ContextGroups, second: ContextGroups) -> ContextGroups:
    pairs, contexts = np.unique(np.column_stack([first.contexts, second.contexts]), axis=0, return_inverse=True)
    names = [f"{first.names[one]}, {second.names[other]}" for one, other in pairs]
    conflict = np.maximum(first.conflict, second.conflict)
    return ContextGroups(contexts.ravel(), names, conflict, conflict > AGAINST, first.has_context | second.has_context)


def group_name(class_name: str, context_name: str) -> str:
    return f"{class_name}, context {context_name}" if context_name else class_name
