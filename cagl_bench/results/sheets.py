"""Tables as plain cells of text, which every format can print."""

from dataclasses import dataclass, field

from .scores import Score
from .tables import AVERAGE, Table


@dataclass
class Entry:
    text: str
    bold: bool = False
    value: float | None = None
    """What the entry sorts by."""


@dataclass
class Sheet:
    title: str
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    notes: list[str] = field(default_factory=list)


def score_entry(score: Score | None, table: Table, column: str) -> Entry:
    if score is None:
        return Entry("" if column == AVERAGE else "not run")
    text = score.text(table.view.error)
    if not text and column != AVERAGE:
        failures = [problem for problem in score.problems if problem.state == "failed"]
        diverged = failures and all(problem.cause.startswith("diverged") for problem in failures)
        not_run = score.problems and all(problem.state == "not launched" for problem in score.problems)
        text = (
            "diverged"
            if diverged
            else "failed"
            if failures
            else "not run"
            if not_run
            else "missing"
            if score.problems
            else "n/a"
        )
    elif text and len(score.values) < score.n_expected:
        text += f" ({len(score.values)}/{score.n_expected})"
    return Entry(text, value=score.mean)


def score_sheet(table: Table) -> Sheet:
    best = {column: table.best(column) for column in table.columns}
    rows = []
    for row in table.rows:
        entries = [Entry(f"{row.label} {row.marks}".strip())]
        for column in table.columns:
            entries.append(score_entry(row.scores.get(column), table, column))
            entries[-1].bold = row.label in best[column]
        rows.append(entries)
    header = ["Algorithm", *(column or table.view.metric for column in table.columns)]
    return Sheet(table.title, table.protocol(), header, rows, table.notes())
