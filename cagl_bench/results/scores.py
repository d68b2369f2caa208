"""From a cell's runs to its scores, one a trial."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ..protocol.selection import Choice, Draw, select
from ..store.plan import Cell
from ..store.run_folder import RunState
from .loading import Run

ERRORS = {"std": "standard deviation", "sample_std": "sample standard deviation", "sem": "standard error"}


@dataclass(frozen=True)
class View:
    """How to turn records into a table."""

    selection: str = "test_val"
    metric: str = "acc"
    select_by: str = "acc"
    error: str = "std"


class Problem(NamedTuple):
    run: Run
    state: str
    cause: str


@dataclass
class Score:
    """Percentages by trial."""

    values: dict[int, float]
    n_expected: int
    problems: list[Problem] = field(default_factory=list)
    chosen: dict[int, tuple[Run, Choice]] = field(default_factory=dict)

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values.values()) if self.values else None

    def spread(self, error: str) -> float | None:
        values = list(self.values.values())
        if len(values) < 2:
            return None
        if error == "sample_std":
            return statistics.stdev(values)
        return statistics.pstdev(values) / (len(values) ** 0.5 if error == "sem" else 1)  # DomainBed's uses ddof 0

    def text(self, error: str) -> str:
        if self.mean is None:
            return ""
        spread = self.spread(error)
        return f"{self.mean:.1f}" if spread is None else f"{self.mean:.1f} ± {spread:.1f}"

    def counted_text(self, error: str) -> str:
        """With the number of trials where some are missing."""
        count = f" ({len(self.values)}/{self.n_expected})" if 0 < len(self.values) < self.n_expected else ""
        return self.text(error) + count


def read_states(runs: list[Run], *, groups: bool = False) -> list[tuple[Run, RunState]]:
    return [(run, run.state(groups=groups)) for run in runs]


def score_cell(cell: Cell, states: list[tuple[Run, RunState]], view: View) -> Score:
    trials = sorted({run.plan.trial for run, _ in states})
    score = Score({}, len(trials))
    finished: dict[int, dict[int, dict[str, tuple[Run, RunState]]]] = defaultdict(lambda: defaultdict(dict))
    for run, state in states:
        if state.name == "done":
            finished[run.plan.trial][run.plan.draw][run.plan.also_held_out] = (run, state)
        elif view.selection == "leave_one_out" or not run.plan.also_held_out:
            score.problems.append(Problem(run, state.name, state.cause))
    for trial in trials:
        draws = []
        for number, members in finished[trial].items():
            others = {domain: state.records for domain, (_, state) in members.items() if domain}
            if "" in members:
                draws.append(
                    Draw(number, members[""][1].records, others if len(others) == len(cell.contexts) - 1 else {})
                )
        if choice := select(view.selection, draws, view.select_by):
            score.chosen[trial] = (finished[trial][choice.draw][""][0], choice)
            if (value := choice.record["metrics"]["test"].get(view.metric)) is not None:
                score.values[trial] = 100 * value
    return score


def average(scores: list[Score]) -> Score:
    """The mean over domains within each trial, over the trials that every domain has."""
    trials = set.intersection(*(set(score.values) for score in scores))
    values = {trial: statistics.fmean(score.values[trial] for score in scores) for trial in sorted(trials)}
    return Score(values, max(score.n_expected for score in scores))
