"""Successive halving (Jamieson and Talwalkar, AISTATS 2016) over the draws of one trial."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..store.run_folder import Record

FINALISTS = 2
LAST_CUT = 0.4
"""Of the last stage. Each earlier cut comes at half of the next."""


class Rung(NamedTuple):
    fraction: float
    """Of the last stage, which alone trains the model that is scored."""
    kept: int


def rungs(n_draws: int) -> list[Rung]:
    counts = []
    while n_draws > FINALISTS:
        counts.append(n_draws := math.ceil(n_draws / 2))
    return [Rung(LAST_CUT / 2 ** (len(counts) - position), kept) for position, kept in enumerate(counts, 1)]


def up_to(records: Sequence[Record], fraction: float, length: int) -> Sequence[Record] | None:
    """The checkpoints up to the first at or after this fraction of the steps; None if the run is not that far."""
    reached = (count for count, record in enumerate(records, 1) if record["step"] >= round(fraction * length, 6))
    return records[:count] if (count := next(reached, 0)) else None


def survivors(scores: Mapping[int, float | None], kept: int) -> set[int]:
    """The best draws; any that the rule cannot score yet; and draw 0, which the rule `last` reads."""
    ranked = sorted(((score, draw) for draw, score in scores.items() if score is not None), reverse=True)
    return {draw for _, draw in ranked[:kept]} | {draw for draw, score in scores.items() if score is None or not draw}


def judged_by(selection: str, select_by: str) -> str:
    """What a stopped run records as its cause."""
    return selection if select_by == "acc" else f"{selection} by {select_by}"
