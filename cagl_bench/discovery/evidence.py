"""Deciding whether the inferred contexts are a shortcut.

Any pictures can be ranked, and some always lie nearer another class. Without a shortcut they thin out with the
distance. With one, they gather where the other class's typical pictures are, and few lie on the way there. The test
counts the pictures in those two places.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import stats

from .association import FEWEST_UNITS
from .placement import AGAINST, Placement, groupings, place
from .views import PictureView

ON_THE_WAY, ARRIVED = (AGAINST, 0.75), (0.75, 1.25)
LEAST_ARRIVING = 0.4
"""The share of both counts that arrives by chance, where pictures thin out fast. Wider scatter raises it."""
TAIL_DEGREES = 3
MOST_CONFLICTING, MOST_CONFLICTING_IN_A_CONTEXT = 0.25, 0.35
"""Beyond these shares, a context is not the usual one of its classes."""
WIDEST_SCATTER = 0.3
"""Beyond it two contexts overlap, so that a gap between them can only be an accident of the fit."""
LEVEL = 0.05
SEPARATING_ACCURACY = 0.98


class ShortcutCandidate(NamedTuple):
    view: str
    placement: Placement
    log_chance: float
    """The natural log of the chance of so many pictures arriving without a shortcut, in this candidate alone."""
    scatter: float
    """The usual deviation of a picture's conflict score."""
    conflicting: float
    """The share of the training pictures, each context counting alike."""
    is_testable: bool


class ShortcutSearch(NamedTuple):
    best: ShortcutCandidate
    """If none is a shortcut, the plain ranking by scene."""
    chance: float
    """Of evidence as strong as the best's in any of the candidates, if there were no shortcut."""
    separating: list[ShortcutCandidate]
    """For each view that shows no object, the finest grouping of the classes that it nearly always gets right."""

    @property
    def is_found(self) -> bool:
        return self.chance < LEVEL


def search(views: Iterable[PictureView], labels: np.ndarray, folds: np.ndarray, train: np.ndarray) -> ShortcutSearch:
    """`train` holds the rows that count as evidence."""
    candidates, separating = list[ShortcutCandidate](), []
    for view in views:
        first = len(candidates)
        for usual in groupings(view, labels, train):
            candidates.append(_weighed(view.name, place(view, labels, usual, folds), labels, train))
        if not view.shows_object:
            separating += [c for c in candidates[first:] if c.conflicting <= 1 - SEPARATING_ACCURACY][:1]
    least = min(candidate.log_chance for candidate in candidates)
    chance = min(1.0, len(candidates) * float(np.exp(least)))
    # A tint or a mark shows in several views. The one that shows it most sharply names it, and ranks the pictures best.
    sharpest = min((c for c in candidates if c.log_chance <= least + np.log(10)), key=lambda c: c.scatter).view
    best = min((c for c in candidates if c.view == sharpest), key=lambda c: c.log_chance)
    return ShortcutSearch(best if chance < LEVEL else candidates[0], chance, separating)


def _weighed(view: str, placement: Placement, labels: np.ndarray, train: np.ndarray) -> ShortcutCandidate:
    conflict, contexts = placement.conflict[train], placement.usual[labels[train]]
    on_the_way, arrived = (int(((low < conflict) & (conflict <= high)).sum()) for low, high in (ON_THE_WAY, ARRIVED))
    scatter = float(stats.median_abs_deviation(conflict, scale="normal")) + 1e-3
    beyond = stats.t.sf([ON_THE_WAY[0], *ARRIVED], TAIL_DEGREES, scale=scatter)
    arriving = max(LEAST_ARRIVING, (beyond[1] - beyond[2]) / (beyond[0] - beyond[2]))
    against, sizes = conflict > AGAINST, np.bincount(contexts)
    shares = np.bincount(contexts, against) / sizes
    is_usual = against.mean() <= MOST_CONFLICTING and np.median(shares) <= MOST_CONFLICTING_IN_A_CONTEXT
    is_usual &= shares[sizes >= FEWEST_UNITS].max(initial=0) < 0.5
    is_testable = is_usual and scatter <= WIDEST_SCATTER
    log_chance = float(stats.binom.logsf(arrived - 1, on_the_way + arrived, arriving)) if is_testable else 0.0
    return ShortcutCandidate(view, placement, log_chance, scatter, float(shares.mean()), bool(is_testable))
