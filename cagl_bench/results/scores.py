"""From a cell's runs to its scores, one a trial."""

import dataclasses
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..protocol.metric_catalogue import BUILT_IN, USUAL, Metric, Usual, find_metric
from ..protocol.selection import RULES, Choice, Draw, best_of, find_rule
from ..store.plan import Cell, trial_of
from ..store.run_folder import Record, RunState
from .recorded_metrics import named_or_usual, stored_metrics, why_unrecorded, why_unscored
from .runs import NOT_LAUNCHED, Run

ERRORS = {"std": "standard deviation", "sample_std": "sample standard deviation", "sem": "standard error"}
RunStates = list[tuple[Run, RunState]]


@dataclass(frozen=True)
class TableView:
    """How to turn records into a table."""

    selection: str = "test_val"
    metric: str = USUAL
    select_by: str = USUAL
    error: str = "std"
    shown: Metric = BUILT_IN["acc"]
    chooser: Metric = BUILT_IN["acc"]
    """How `metric` and `select_by` are read. `of` fills them in."""

    def of(self, cells: Sequence[Cell], elsewhere: Iterable[Cell] = ()) -> "TableView":
        """For the table of these cells, whose own metrics stand in for those that were not named."""
        rule, select_by = find_rule(self.selection), named_or_usual(self.select_by, "select_by", cells)
        if isinstance(self.select_by, Usual) and rule.refusal(self.selection, select_by):
            select_by = rule.metrics[0]
        metric = named_or_usual(self.metric, "metric", cells)
        stored = stored_metrics(elsewhere) | stored_metrics(cells)
        shown, chooser = find_metric(metric, stored), find_metric(select_by, stored)
        return TableView(self.selection, metric, select_by, self.error, shown, chooser)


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


class MissingRun(NamedTuple):
    run: Run
    state: str
    cause: str


@dataclass
class Score:
    """A metric by trial, in the scale that tables show."""

    values: dict[int, float]
    n_expected: int
    problems: list[MissingRun] = field(default_factory=list)
    chosen: dict[int, tuple[Run, Choice]] = field(default_factory=dict)
    n_runs: int = 0
    n_runs_expected: int = 0
    """The runs that the rule looks at: one for each draw of each trial, and more for leave-one-out."""
    digits: int = 1
    unrecorded: str = ""
    """Why some trials give no value, if their runs lack a metric that they could have had."""
    cost: Cost = Cost()
    winners: dict[int, tuple[Run, Choice]] = field(default_factory=dict)
    """What the search chose in each trial. It is `chosen`, unless that holds the winners' runs on fresh seeds."""
    fresh_seeds: int = 0
    """For each winner. The values are then by `PlannedRun.sample`."""
    lacks_fresh_seeds: bool = False
    """Whether the cell has fresh runs, but not all that these winners need."""
    stopped: list[str] = field(default_factory=list)
    """For each run that halving stopped, the rule that it went by."""
    code: set[tuple[str, str]] = field(default_factory=set)
    """Of all the cell's finished runs: each label, such as `algorithm ERM`, with each hash that it has."""
    has_unrecorded_code: bool = False
    disagreeing: list[tuple[str, ...]] = field(default_factory=list)

    @property
    def is_incomplete(self) -> bool:
        return self.n_runs < self.n_runs_expected or 0 < len(self.values) < self.n_expected

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values.values()) if self.values else None

    @property
    def by_trial(self) -> dict[int, float]:
        """A trial's fresh seeds share its split and its draw, so a test counts their mean as one observation."""
        if not self.fresh_seeds:
            return self.values
        seeds = defaultdict(list)
        for sample, value in self.values.items():
            seeds[trial_of(sample)].append(value)
        return {trial: statistics.fmean(values) for trial, values in sorted(seeds.items())}

    def gaps_to(self, other: "Score") -> list[float]:
        """In each trial that both have."""
        ours, theirs = self.by_trial, other.by_trial
        return [ours[trial] - theirs[trial] for trial in sorted(ours.keys() & theirs.keys())]

    def test_metrics(self, trial: int) -> dict[str, Any]:
        """At the chosen checkpoint."""
        return self.chosen[trial][1].record["metrics"]["test"]

    def spread(self, error: str) -> float | None:
        values = self.by_trial if error == "sem" and len(self.by_trial) > 1 else self.values
        if len(values) < 2:
            return None
        deviation = statistics.stdev if error == "sample_std" else statistics.pstdev  # DomainBed's sem uses ddof 0
        return deviation(values.values()) / (len(values) ** 0.5 if error == "sem" else 1)

    def text(self, error: str) -> str:
        if self.mean is None:
            return ""
        spread = self.spread(error)
        return f"{self.mean:.{self.digits}f}" + ("" if spread is None else f" ± {spread:.{self.digits}f}")

    def count(self) -> str:
        """The mark of an incomplete cell: its trials if some are missing, or else its runs."""
        if not (self.values and self.is_incomplete):
            return ""
        if len(self.values) < self.n_expected:
            return f" ({len(self.values)}/{self.n_expected})"
        return f" ({self.n_runs}/{self.n_runs_expected} runs)"

    def counted_text(self, error: str) -> str:
        return self.text(error) + self.count()


def read_states(runs: list[Run]) -> RunStates:
    return [(run, run.state()) for run in runs]


def score_cell(cell: Cell, states: RunStates, view: TableView) -> Score:
    """`view` is as `TableView.of` gives it for the cell's table."""
    return score_views(cell, states, [view])[view]


def score_views(cell: Cell, states: RunStates, views: Iterable[TableView]) -> dict[TableView, Score]:
    """Views that differ only in what they report share one selection."""
    selected: dict[tuple[str, str], Score] = {}
    scores, by_slot = {}, {run.plan.slot: state for run, state in states}
    for view in views:
        key = view.selection, view.select_by
        if key not in selected:
            selected[key] = _select(cell, states, view)
        score = scores[view] = dataclasses.replace(selected[key], values={}, digits=view.shown.digits)
        for trial, (run, choice) in score.chosen.items():
            state = by_slot[run.plan.slot]._replace(records=(choice.record,))
            if reason := why_unrecorded(view.metric, view.shown, cell, state):
                score.unrecorded = reason
            elif (value := choice.record["metrics"]["test"].get(view.metric)) is not None:
                score.values[trial] = view.shown.scale * value
    return scores


def _select(cell: Cell, states: RunStates, view: TableView) -> Score:
    """A score with its choices, and no values yet."""
    rule = RULES[view.selection]
    n_trials = len({run.plan.trial for run, _ in states})
    score = Score({}, n_trials)
    for run, state in (item for item in states if item[1].name == "done"):
        codes = [attempt.get("code") or {} for attempt in state.provenance or ({},)]
        score.code.update(item for code in codes for item in code.items())
        score.has_unrecorded_code |= not all(codes)
        if run.disagreeing:
            score.disagreeing.append(run.disagreeing)
    if rule.needs_partners:
        states = states + _unplanned_partners(cell, [run for run, _ in states if not run.plan.fresh])
    else:
        states = [(run, state) for run, state in states if not run.plan.also_held_out]
    searched = [
        (run, state) for run, state in states if not run.plan.fresh and (rule.uses_every_draw or not run.plan.draw)
    ]
    _choose(score, cell, searched, view)
    score.winners, won = score.chosen, {(trial, choice.draw) for trial, (_, choice) in score.chosen.items()}
    fresh = [(run, state) for run, state in states if run.plan.fresh and (run.plan.trial, run.plan.draw) in won]
    judged = (run.plan for run, _ in fresh if bool(run.plan.also_held_out) == rule.needs_partners)
    seeds = Counter((trial, draw) for trial, draw, _ in {(run.trial, run.draw, run.fresh) for run in judged})
    if count := min((seeds[winner] for winner in won), default=0):
        score.fresh_seeds, score.n_expected = count, score.n_expected * count
        _choose(score, cell, [item for item in fresh if item[0].plan.fresh <= count], view)
    else:
        score.lacks_fresh_seeds = bool(won) and rule.uses_every_draw and any(run.fresh for run in cell.runs)
    return score


def _choose(score: Score, cell: Cell, states: RunStates, view: TableView) -> None:
    """Count these runs towards the score, and make its choices among them."""
    rule = RULES[view.selection]
    read = {view.select_by: view.chooser} if rule.metrics else {}
    read |= {name: find_metric(name, stored_metrics([cell])) for name in (rule.sight.metrics if rule.sight else ())}
    score.problems += [MissingRun(run, s.name, s.cause) for run, s in states if s.name not in ("done", "stopped")]
    score.stopped += [state.cause for _, state in states if state.name == "stopped"]
    score.n_runs_expected += len(states)
    score.n_runs = score.n_runs_expected - len(score.problems)
    score.cost = total([score.cost, cost_of(state for _, state in states)])
    score.chosen = {}
    for sample, finished in sorted(finished_draws(cell, states).items()):
        own = finished.values()
        reasons = [why_unrecorded(name, about, cell, one.state) for name, about in read.items() for one in own]
        reasons += [why_unscored(rule, one.state) for one in own]
        if reason := next(filter(None, reasons), ""):  # a choice among the other draws would be of a smaller search
            score.unrecorded = reason
        elif best := best_of(rule, [one.draw for one in own], view.select_by, view.chooser.sign):
            score.chosen[sample] = finished[best[1].draw].run, best[1]


class FinishedDraw(NamedTuple):
    run: Run
    state: RunState
    draw: Draw


def finished_draws(cell: Cell, states: RunStates) -> dict[int, dict[int, FinishedDraw]]:
    """What a rule chooses among, by sample and then by draw."""
    done = [(run, state) for run, state in states if state.name == "done"]
    partners: dict[tuple[int, int], dict[str, Sequence[Record]]] = defaultdict(dict)
    for run, state in done:
        if run.plan.also_held_out:
            partners[run.plan.sample, run.plan.draw][run.plan.also_held_out] = state.records
    finished: dict[int, dict[int, FinishedDraw]] = defaultdict(dict)
    for run, state in done:
        if not run.plan.also_held_out:
            others = partners.get((run.plan.sample, run.plan.draw), {})
            draw = Draw(run.plan.draw, state.records, others if len(others) == len(cell.contexts) - 1 else {})
            finished[run.plan.sample][draw.number] = FinishedDraw(run, state, draw)
    return finished


def _unplanned_partners(cell: Cell, runs: list[Run]) -> RunStates:
    """Where only some draws were launched for leave-one-out, the others are missing runs, not a smaller search."""
    if not any(run.plan.also_held_out for run in runs):
        return []
    planned = {run.plan.slot for run in runs}
    return [
        (Run(run.plan._replace(path=NOT_LAUNCHED, also_held_out=domain), run.root), RunState("not launched"))
        for run in runs
        if not run.plan.also_held_out
        for domain in cell.contexts
        if domain != cell.setting and run.plan._replace(also_held_out=domain).slot not in planned
    ]


def average(scores: list[Score]) -> Score:
    """The mean over domains within each trial, over the trials that every domain has."""
    is_alike = len({score.fresh_seeds for score in scores}) == 1
    columns = [score.values if is_alike else score.by_trial for score in scores]
    trials = set.intersection(*map(set, columns))
    return Score(
        values={trial: statistics.fmean(column[trial] for column in columns) for trial in sorted(trials)},
        n_expected=max(score.n_expected // (1 if is_alike else score.fresh_seeds or 1) for score in scores),
        n_runs=sum(score.n_runs for score in scores),
        n_runs_expected=sum(score.n_runs_expected for score in scores),
        digits=scores[0].digits,
        cost=total(score.cost for score in scores),
        fresh_seeds=scores[0].fresh_seeds if is_alike else 0,
    )
