"""Groups of pictures that share a class and a context, whether that is inferred, given or both."""

from typing import NamedTuple

import numpy as np

from ..pictures.listing import some
from .contexts import Placement
from .given import Given
from .pictures import Pictures

AGAINST = 0.5
"""The conflict score above which a picture goes against its class's usual context."""


class Groups(NamedTuple):
    contexts: np.ndarray
    names: list[str]
    """Of the contexts."""
    conflict: np.ndarray
    against: np.ndarray


def class_groups(conflict: np.ndarray) -> Groups:
    """Where there is no shortcut, the classes are the groups, and the score only ranks their pictures."""
    return Groups(np.zeros(len(conflict), np.int64), [""], conflict, np.zeros(len(conflict), bool))


def inferred_groups(pictures: Pictures, placement: Placement) -> Groups:
    against, names = placement.conflict > AGAINST, list[str]()
    for context in range(placement.usual.max() + 1):
        names.append("typical of " + some([pictures.classes[at] for at in np.flatnonzero(placement.usual == context)]))
    contexts = np.where(against, placement.rival, placement.usual[pictures.labels])
    return Groups(contexts, names, placement.conflict, against)


def given_groups(given: Given) -> Groups:
    return Groups(given.contexts, [*given.names, "no label"], given.conflict, given.conflict > AGAINST)


def crossed(first: Groups, second: Groups) -> Groups:
    pairs, contexts = np.unique(np.column_stack([first.contexts, second.contexts]), axis=0, return_inverse=True)
    names = [f"{first.names[one]}, {second.names[other]}" for one, other in pairs]
    return Groups(contexts.ravel(), names, np.maximum(first.conflict, second.conflict), first.against | second.against)


def group_name(class_name: str, context_name: str) -> str:
    return f"{class_name}, context {context_name}" if context_name else class_name
