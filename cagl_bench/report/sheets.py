"""Tables as plain cells of text and notes, which every format can print."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..plugin.fields import as_assignments, as_text
from ..protocol.selection import RULES
from ..results.score_table import Place, ScoreRow, ScoreTable, grouped, texts
from ..results.scores import Score
from ..results.supervision import MARKS, draws_by_trial
from ..store.plan import Cell


@dataclass
class SheetEntry:
    text: str
    bold: bool = False
    value: float | None = None
    """What the entry sorts by."""
    details: list[str] = field(default_factory=list)
    """Printed after the text, or in smaller lines beneath it."""


@dataclass
class Sheet:
    """With no rows, the caption says why."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[SheetEntry]]
    notes: list[str] = field(default_factory=list)
    spans: list[str] = field(default_factory=list)
    """For each heading, its first words if LaTeX may set them once above neighbouring columns."""
    entries: dict[Place, SheetEntry] = field(default_factory=dict)
    """Those of `rows` that stand for a cell of a table."""
    csv: dict[Place, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    """What the sheet adds to each cell's line of CSV."""
    rules: list[int] = field(default_factory=list)
    """The rows that a line parts from those above."""
    key: list[str] | None = None
    """If set, LaTeX prints these few notes, and keeps the others as comments."""
    label: str = ""

    @property
    def notes_with_bold(self) -> list[str]:
        """For the formats that can show bold type."""
        if not any(entry.bold for row in self.rows for entry in row):
            return self.notes
        bold = "Bold: the best mean among complete cells with the same supervision, pretraining and number of draws."
        return [bold, *self.notes]


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def grid(table: ScoreTable, title: str, caption: str, entry: Callable[[ScoreRow, str], SheetEntry]) -> Sheet:
    """A sheet with the table's rows and columns."""
    header = ["Algorithm", *(column or table.view.metric for column in table.columns)]
    entries = {(row.label, column): entry(row, column) for row in table.rows for column in table.columns}
    rows = [[SheetEntry(row.marked_label), *(entries[row.label, at] for at in table.columns)] for row in table.rows]
    return Sheet(title, caption, header, rows, entries=entries)


def score_sheet(table: ScoreTable) -> Sheet:
    best = {column: table.best(column) for column in table.columns}

    def entry(row: ScoreRow, column: str) -> SheetEntry:
        score = row.scores.get(column)
        if score is None or score.mean is None:
            return SheetEntry("" if column == table.average else _why_empty(score))
        return SheetEntry(score.counted_text(table.view.error), row.label in best[column], score.mean)

    sheet = grid(table, table.title, table.protocol(), entry)
    sheet.notes = table_notes(table)
    return sheet


def _why_empty(score: Score | None) -> str:
    if score is None:
        return "not run"
    if failures := [problem for problem in score.problems if problem.state == "failed"]:
        return "diverged" if all(problem.cause.startswith("diverged") for problem in failures) else "failed"
    if score.problems:
        return "not run" if all(problem.state == "not launched" for problem in score.problems) else "missing"
    return "n/a"


def table_notes(table: ScoreTable) -> list[str]:
    notes = list(dict.fromkeys(_recipe_note(cell) for cell in table.cells if cell.recipe))
    needs = {need for cell in table.cells for need in cell.supervision}
    details = {"validation": _about_validation(table)}
    notes += [f"{mark} {meaning}{details.get(need, '')}." for need, (mark, meaning) in MARKS.items() if need in needs]
    notes += _given_notes(table)
    for heading, attribute in (("* Overrides the recipe", "overrides"), ("Set by hand", "tuned")):
        values = grouped(((cell.row, cell.setting), as_assignments(getattr(cell, attribute))) for cell in table.cells)
        notes += [f"{heading} ({table.who(places)}): {text}." for text, places in values.items()]
    notes += [f"§ {row.label}: {row.about.caveat}" for row in table.rows if row.about.caveat]
    counts = {count for cell in table.cells for count in draws_by_trial(cell).values()}
    if len(counts) == 1 and max(counts) > 1:  # any other budget is a warning
        notes.append(f"Hyper-parameter draws: {max(counts)} in every trial.")
    notes += _search_notes(table)
    notes += [f"Skipped {row}: {reason}." for row, reason in table.skipped]
    return notes + texts(table.warnings)


def _about_validation(table: ScoreTable) -> str:
    cell, text = table.cells[0], ""
    if not cell.given_validation:
        text += f", which are labelled examples of {'the held-out domain' if cell.domains else 'the test distribution'}"
    if "val" in RULES[table.view.selection].splits:
        text += ", and is selected on the other half"
    return text


def _given_notes(table: ScoreTable) -> Iterator[str]:
    if names := table.selection_metrics_with_contexts:
        yield f"Every row, marked or not, was selected with context labels, which {' and '.join(names)} needs."
    if any(given.balanced_by_context for given in table.givens.values()):
        yield "batches=per_domain balances every batch by context labels, even for an algorithm without †."
    for text, places in grouped(((cell.row, cell.setting), _about_holdout(cell)) for cell in table.cells).items():
        yield f"{table.who(places)} {text}."


def _search_notes(table: ScoreTable) -> Iterator[str]:
    scores = [(place, score) for place, _, score in table.scored_cells]
    if halved := [(place, score) for place, score in scores if score.stopped]:
        n_stopped = sum(len(score.stopped) for _, score in halved)
        yield f"Halving stopped {n_stopped} weaker runs early ({table.who((place for place, _ in halved))})."
    for count, places in grouped((place, str(score.fresh_seeds or "")) for place, score in scores).items():
        seeds = "a fresh seed" if count == "1" else f"{count} fresh seeds, which share that trial's split and settings"
        yield f"The scores of {table.who(places)} are of each trial's winning draw, trained again on {seeds}."


def _about_holdout(cell: Cell) -> str:
    if "holdout" not in cell.supervision:
        return ""
    if cell.overrides.get("holdout_fraction", cell.domains):
        return "is guided by the held-out training examples, which are also those that train_val selects on"
    return "is guided by a fifth of the training examples, which it holds out and does not train on"


def _recipe_note(cell: Cell) -> str:
    recipe = cell.recipe
    length = f"{recipe['steps']} steps" if recipe["steps"] else f"{as_text(recipe['epochs'])} epochs"
    parts = [
        recipe["network"] + (" with pretrained weights" if recipe["pretrained"] else ""),
        f"{length} of batch {recipe['batch_size']}" + (" a domain" if recipe["batches"] == "per_domain" else ""),
    ]
    if "input_size" in recipe:
        parts.append(f"{recipe['input_size']} pixels")
    if cell.domains or recipe["batch_norm"] != "live":
        parts.append(f"{recipe['batch_norm']} BatchNorm")
    return f"Recipe: {', '.join(parts)}."
