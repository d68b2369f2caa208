"""What is known of an attribute once it has been set against the classes."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..discovery.association import Association, association
from .attributes import UNKNOWN, Attribute
from .pictures import AuditPictures

LEAST_STRENGTH = 0.3
"""Cohen's medium effect. Two classes reach it if they are split 65 to 35 in opposite ways."""
ONE_SIDED_95, BEYOND_CHANCE = 1.645, 4.0
"""In standard errors. The second allows for trying many attributes, each in several ways."""
LEAD = 0.2
"""How much larger a value's share must be in one class than in others, for it to go with that class."""


class Leaning(NamedTuple):
    label: int
    value: int
    share: float
    elsewhere: float
    """The value's mean share in the other classes."""


@dataclass(frozen=True, eq=False)
class Finding:
    attribute: Attribute
    association: Association
    labels: np.ndarray

    @property
    def strength(self) -> float:
        return self.association.strength

    @property
    def is_reported(self) -> bool:
        is_strong = self.strength >= LEAST_STRENGTH and self.association.bound(-BEYOND_CHANCE) > 0
        return (is_strong and bool(self.leanings)) or any(map(self._stands_out, self.leanings))

    def _stands_out(self, leaning: Leaning) -> bool:
        """Among many classes, one may differ greatly from the rest and yet add little strength."""
        size, lead = self.association.sizes[leaning.label], leaning.share - leaning.elsewhere
        error = 0.5 * np.sqrt(1 / size + 1 / (self.association.sizes.sum() - size))
        return lead >= max(LEAST_STRENGTH, BEYOND_CHANCE * error)

    @property
    def is_certain(self) -> bool:
        return self.is_reported and self.association.bound(-ONE_SIDED_95) >= LEAST_STRENGTH

    @functools.cached_property
    def leanings(self) -> list[Leaning]:
        """For each class that has one, the named value that goes with it most."""
        shares, values = self.association.shares, self.attribute.values
        taking_part = np.flatnonzero(~np.isnan(shares[:, 0]))
        elsewhere = (np.nansum(shares, 0) - shares) / max(len(taking_part) - 1, 1)
        leads = np.where([bool(value) for value in values], shares - elsewhere, -1)
        best = {int(label): int(leads[label].argmax()) for label in taking_part if len(taking_part) > 1}
        # A class may have many sites or cameras of its own, each with a small share.
        together = leads.clip(0).sum(1) / 2 * (self.attribute.kind == "measured")
        kept = (at for at in best.items() if max(leads[at], together[at[0]]) >= LEAD)
        return [Leaning(*at, shares[at], elsewhere[at]) for at in kept]

    @property
    def name(self) -> str:
        values = list(dict.fromkeys(self.attribute.values[leaning.value] for leaning in self.leanings))
        if self.attribute.name in values or not values:
            return self.attribute.name
        return f"{self.attribute.name}: {(' against ' if len(values) == 2 else '; ').join(values)}"

    @functools.cached_property
    def _is_exception(self) -> np.ndarray:
        """classes×values, with one more column, for `UNKNOWN`."""
        shares = self.association.shares
        most = np.nan_to_num(shares).max(0)
        # Where every value is rare, it is enough that another class has it four times as often.
        is_exception = (shares < 0.5) & (most - shares >= (LEAD if most.max() >= 2 * LEAD else 0.75 * most))
        return np.pad(is_exception, ((0, 0), (0, 1)))

    @functools.cached_property
    def against(self) -> np.ndarray:
        """Whether a picture's value is one that goes with another class, and not with its own."""
        return self._is_exception[self.labels, self.attribute.of]

    @functools.cached_property
    def conflict(self) -> np.ndarray:
        """How likely that is."""
        doubt = self.attribute.doubt
        return (1 - doubt) * self.against + doubt * self._is_exception[self.labels, self.attribute.runner_up]

    def answers_to(self, name: str) -> bool:
        attribute = self.attribute
        names = (self.name, attribute.name, *filter(None, attribute.values))
        return name.casefold() in (" ".join(own.casefold().split()) for own in names)


def weigh(attribute: Attribute, pictures: AuditPictures) -> Finding:
    is_known, shape = attribute.of != UNKNOWN, (len(pictures.classes), len(attribute.values))
    found = association(pictures.labels, attribute.of.clip(0), pictures.weights * is_known, pictures.folds, shape)
    return Finding(attribute, found, pictures.labels)
