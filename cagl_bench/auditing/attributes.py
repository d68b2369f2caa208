"""An attribute: anything that sorts the pictures into a few kinds, and so may go with their classes."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from ..discovery.association import joint
from .pictures import AuditPictures

AttributeKind = Literal["measured", "named", "inferred"]
UNKNOWN = -1
FEWEST_OF_A_VALUE, MOST_VALUES, CUTS = 5, 1000, 20


class Attribute(NamedTuple):
    name: str
    kind: AttributeKind
    values: list[str]
    """In words that follow "are mostly". The value "" stands for all that has no name."""
    of: np.ndarray
    """Each picture's value, or `UNKNOWN`."""
    runner_up: np.ndarray
    doubt: np.ndarray
    """How likely the runner-up is instead, up to a half."""

    def wording(self, value: int) -> str:
        """Also for a value that has no name."""
        named = [words for words in self.values if words]
        if value == UNKNOWN:
            return f"of unknown {self.name}"
        return self.values[value] or (f"not {named[0]}" if len(named) == 1 else f"of other or unclear {self.name}")


def from_texts(name: str, texts: Sequence[str], wording: str = "{}") -> Attribute:
    """A picture with no text is unknown, and rare texts count as one value."""
    counts = Counter(filter(None, texts)).most_common(MOST_VALUES)
    number_of = {text: at for at, (text, count) in enumerate(counts) if count >= FEWEST_OF_A_VALUE}
    of = np.array([number_of.get(text, len(number_of)) if text else UNKNOWN for text in texts])
    return Attribute(name, "measured", [*map(wording.format, number_of), ""], of, of, np.zeros(len(of)))


def from_scores(name: str, kind: AttributeKind, values: list[str], logits: np.ndarray) -> Attribute:
    first, second = np.argsort(-logits, axis=1, kind="stable")[:, :2].T
    rows = np.arange(len(logits))
    return Attribute(name, kind, values, first, second, special.expit(logits[rows, second] - logits[rows, first]))


def from_numbers(name: str, numbers: np.ndarray, low: str, high: str, pictures: AuditPictures) -> Attribute:
    """Cut in two where the classes differ most. The wordings may have {} for the cut."""
    train = numbers[pictures.train]
    cuts = np.unique(np.quantile(train, np.arange(1, CUTS) / CUTS, method="lower"))
    counts = joint(
        pictures.labels, cuts.searchsorted(numbers), pictures.weights, (len(pictures.classes), len(cuts) + 1)
    )
    sizes = counts.sum(1, keepdims=True)
    below = counts.cumsum(1)[:, :-1] / sizes.clip(1)
    mean = np.average(below, 0, sizes[:, 0])
    cut = cuts[np.argmax((sizes * (below - mean) ** 2).sum(0) / (mean * (1 - mean) + 1e-9))]
    middle = (cut + train[train > cut].min(initial=train.max() + 1)) / 2
    beyond = 2 * (numbers - middle) / (np.abs(train - middle).mean() + 1e-9)
    logits = np.column_stack([np.zeros(len(numbers)), np.where(numbers > cut, 1, -1) * np.abs(beyond)])
    return from_scores(name, "measured", [wording.format(f"{cut:,.4g}") for wording in (low, high)], logits)
