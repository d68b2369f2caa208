"""What the data's own context labels, or its domains, say about a shortcut."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from ..examples.listing import ordered
from .pictures import AuditPictures, numbered

LEAST_STRENGTH, LEVEL = 0.25, 0.01


class GivenContexts(NamedTuple):
    names: list[str]
    contexts: np.ndarray
    """A picture with no label has the number `len(names)`."""
    counts: np.ndarray
    """classes×contexts, of the training pictures."""
    guessed: float
    """The accuracy, each class counting alike, of guessing the class from the context alone."""
    is_shortcut: bool
    conflict: np.ndarray
    """1 - p(context | the picture's class) / p(context | the class that has it most); 0 with no label."""

    @property
    def has_label(self) -> np.ndarray:
        return self.contexts < len(self.names)


def given_contexts(pictures: AuditPictures) -> GivenContexts | None:
    texts = [example.context for example in pictures.examples]
    names = ordered(filter(None, texts))
    if len(names) < 2:
        return None
    contexts, labels, train = numbered(texts, [*names, ""]), pictures.labels, pictures.train
    counts = np.zeros((len(pictures.classes), len(names) + 1), np.int64)
    np.add.at(counts, (labels[train], contexts[train]), 1)
    counts[:, -1] = 0
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    most = shares.max(0)
    conflict = (1 - np.divide(shares, most, out=np.ones_like(shares), where=most > 0))[labels, contexts]
    seen = counts[counts.any(1)][:, counts.any(0)]
    # The strength is 0 if the context says nothing of the class, and 1 if it says all that so many contexts can.
    is_shortcut = (
        min(seen.shape) > 1
        and (most.sum() - 1) / (min(seen.shape) - 1) >= LEAST_STRENGTH
        and stats.chi2_contingency(seen).pvalue < LEVEL
    )
    return GivenContexts(names, contexts, counts[:, :-1], most.sum() / max(len(seen), 1), bool(is_shortcut), conflict)
