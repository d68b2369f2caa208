"""What a cell's runs cost."""

from collections.abc import Iterable
from typing import NamedTuple

from ..store.run_folder import RunState


class Cost(NamedTuple):
    """Sums over finished runs. Each is None unless all of them recorded it."""

    steps: int | None = 0
    cpu_seconds: float | None = 0.0
    wall_seconds: float | None = 0.0
    last_stage_steps: int | None = 0


def cost_of(states: Iterable[RunState]) -> Cost:
    return total(
        (state.summary.steps, state.summary.cpu_seconds, state.records[-1].get("seconds"), state.records[-1]["step"])
        for state in states
        if state.records
    )


def total(costs: Iterable[tuple]) -> Cost:
    return Cost(*(None if None in amounts else sum(amounts) for amounts in zip(*costs, strict=True)))  # type: ignore[arg-type]
