"""Arranging scores into one table a data set, with everything that a reader must know beneath it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..errors import UserError
from ..plugin.fields import as_assignments, as_text
from ..protocol.selection import RULES
from ..store.plan import Cell
from .loading import Results
from .scores import ERRORS, Score, View, average, read_states, score_cell

AVERAGE = "average"
MARKS = {"context": ("†", "uses context labels"), "composition": ("‡", "composes objects and contexts")}
MAX_NAMED_RUNS = 10
NEAR_CHANCE = "training accuracy is near chance"
LEAST_PROGRESS = 0.15  # of the way from chance to perfect training accuracy, for a run to count as converged


@dataclass
class Row:
    label: str
    cells: dict[str, Cell] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)
    """By setting, with the average over domains where there is one."""

    @property
    def about(self) -> Cell:
        return next(iter(self.cells.values()))

    @property
    def marks(self) -> str:
        flags = ("*" if any(cell.overrides for cell in self.cells.values()) else "") + (
            "§" if self.about.caveat else ""
        )
        return "".join(MARKS[need][0] for need in self.about.supervision) + flags

    @property
    def marked_label(self) -> str:
        return f"{self.label} {self.marks}".strip()


@dataclass
class Table:
    title: str
    view: View
    columns: list[str]
    rows: list[Row]
    skipped: list[tuple[str, str]]

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @property
    def is_empty(self) -> bool:
        return not any(score.values for row in self.rows for score in row.scores.values())

    def protocol(self) -> str:
        view, first = self.view, self.cells[0]
        counts = sorted({score.n_expected for row in self.rows for score in row.scores.values()})
        trials = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
        over = "one trial" if counts == [1] else f"mean ± {ERRORS[view.error]} over {trials} trials"
        rule = RULES[view.selection].description
        if first.given_validation:
            rule = rule.replace("a validation split of the test distribution", "the given validation split")
        by = f", by {view.select_by}" if view.select_by != "acc" else ""
        return f"Test {view.metric} in percent, {over}. Selection: {view.selection} ({rule}{by})."

    def best(self, column: str) -> set[str]:
        """The rows that lead this column among two or more with the same supervision."""
        rivals: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
        for row in self.rows:
            if column in row.scores and (mean := row.scores[column].mean) is not None and not row.about.caveat:
                rivals[tuple(row.about.supervision)][row.label] = round(mean, 1)
        contests = [means for means in rivals.values() if len(means) > 1]
        return {label for means in contests for label, mean in means.items() if mean == max(means.values())}

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(_recipe_note(cell) for cell in self.cells if cell.recipe))
        notes += _data_notes(self.cells)
        needs = {need for cell in self.cells for need in cell.supervision}
        notes += [f"{mark} {meaning}." for need, (mark, meaning) in MARKS.items() if need in needs]
        notes += _shared_notes("* Overrides the recipe", self.rows, "overrides")
        notes += _shared_notes("Set by hand", self.rows, "tuned")
        notes += [f"§ {row.label}: {row.about.caveat}" for row in self.rows if row.about.caveat]
        draws = {row.label: len({run.draw for c in row.cells.values() for run in c.runs}) for row in self.rows}
        if max(draws.values()) > 1:
            notes.append("Hyper-parameter draws: " + ", ".join(f"{label} {n}" for label, n in draws.items()) + ".")
        notes += [f"Skipped {row}: {reason}." for row, reason in self.skipped]
        return notes + self.problems()

    def mark_notes(self) -> list[str]:
        """For the sheets that follow this table's own."""
        return ["The marks are those of the table of scores."] if any(row.marks for row in self.rows) else []

    def problems(self) -> list[str]:
        notes, named = [], []
        for row in self.rows:
            for setting, cell in row.cells.items():
                score, where = row.scores[setting], f"{row.label} at {setting}" if setting else row.label
                if score.problems:
                    counts = Counter(problem.state for problem in score.problems)
                    missing = ", ".join(f"{count} {state}" for state, count in counts.items())
                    notes.append(
                        f"Missing for {where}: {missing}; {len(score.values)} of {score.n_expected} trials count."
                    )
                    named += [
                        f"{p.state.capitalize()}: {p.run.plan.path}: {p.cause}" for p in score.problems if p.cause
                    ]
                elif not score.values:
                    notes.append(f"No score for {where}: {_why_no_score(self.view, score, cell)}.")
                if stuck := _unconverged(score, cell):
                    notes.append(f"Did not converge: {where}, in {stuck} of {len(score.chosen)} trials; {NEAR_CHANCE}.")
        if len(named) > MAX_NAMED_RUNS:
            named[MAX_NAMED_RUNS:] = [f"... and {len(named) - MAX_NAMED_RUNS} more; `sweep status` lists them all."]
        return notes + named


def build_tables(results: Results, view: View) -> list[Table]:
    tables = build_views(results, [view])[view]
    check_scores(tables, view)
    return tables


def check_scores(tables: list[Table], view: View) -> None:
    scores = [(row.scores[setting], cell) for t in tables for row in t.rows for setting, cell in row.cells.items()]
    if scores and not any(score.values or score.problems for score, _ in scores):
        raise UserError(f"these runs give no score: {_why_no_score(view, *scores[0])}")


def build_views(results: Results, views: Iterable[View], *, groups: bool = False) -> dict[View, list[Table]]:
    """The tables of several views, from one reading of the runs."""
    rows: dict[View, dict[str, dict[str, Row]]] = {view: defaultdict(dict) for view in views}
    for cell, runs in results.cells:
        states = read_states(runs, groups=groups)
        for view, by_title in rows.items():
            row = by_title[cell.title].setdefault(cell.row, Row(cell.row))
            row.cells[cell.setting], row.scores[cell.setting] = cell, score_cell(cell, states, view)
    return {
        view: [_table(title, view, list(members.values()), results) for title, members in by_title.items()]
        for view, by_title in rows.items()
    }


def _table(title: str, view: View, rows: list[Row], results: Results) -> Table:
    columns = list(dict.fromkeys(setting for row in rows for setting in row.cells))
    first = rows[0].about
    if first.domains and set(columns) <= set(first.contexts):
        columns = [*(name for name in first.contexts if name in columns), AVERAGE]
        for row in rows:
            if all(name in row.scores for name in first.contexts):
                row.scores[AVERAGE] = average([row.scores[name] for name in first.contexts])
    elif all(column.replace(".", "", 1).isdecimal() for column in columns):
        columns.sort(key=float, reverse=True)
    return Table(title, view, columns, rows, [(s.row, s.reason) for s in results.skipped if s.table == title])


def _unconverged(score: Score, cell: Cell) -> int:
    """How many trials chose a model that hardly fits its own training data. Their scores still count."""
    if not cell.classes:
        return 0
    chance = 1 / len(cell.classes)
    fits = [choice.record["metrics"].get("train") for _, choice in score.chosen.values()]
    return sum(fit["acc"] < chance + LEAST_PROGRESS * (1 - chance) for fit in fits if fit)


def _why_no_score(view: View, score: Score, cell: Cell) -> str:
    if score.chosen or not RULES[view.selection].requirement:
        metric = view.metric if score.chosen else view.select_by
        return f"{cell.dataset} does not have the context labels that {metric} needs; use acc"
    return f"--selection {view.selection} needs {RULES[view.selection].requirement}"


def _recipe_note(cell: Cell) -> str:
    recipe = cell.recipe
    length = f"{recipe['steps']} steps" if recipe["steps"] else f"{as_text(recipe['epochs'])} epochs"
    parts = [
        recipe["network"] + (" with pretrained weights" if recipe["pretrained"] else ""),
        f"{length} of batch {recipe['batch_size']}" + (" a domain" if recipe["batches"] == "per_domain" else ""),
        *([f"{recipe['input_size']} pixels"] if "input_size" in recipe else []),
        *([f"{recipe['batch_norm']} BatchNorm"] if cell.domains or recipe["batch_norm"] != "live" else []),
    ]
    name = f" {cell.options['recipe']}" if "recipe" in cell.options else ""
    return f"Recipe{name}: {', '.join(parts)}."


def _data_notes(cells: list[Cell]) -> list[str]:
    notes = list(dict.fromkeys(note for cell in cells for note in cell.data_notes))
    if not all(cell.official for cell in cells):
        notes.insert(0, "The data is not the official release, so scores do not compare with published ones.")
    if len({(cell.setting, cell.fingerprint) for cell in cells}) > len({cell.setting for cell in cells}):
        notes.append("Rows were trained on different copies of the data, so they do not compare; launch them again.")
    return notes


def _shared_notes(heading: str, rows: list[Row], attribute: str) -> list[str]:
    """One note for each distinct set of values, naming the rows (and settings) that have it."""
    owners: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        by_values: dict[str, list[str]] = defaultdict(list)
        for setting, cell in row.cells.items():
            values: dict[str, Any] = getattr(cell, attribute)
            by_values[as_assignments(values)].append(setting)
        for text, settings in by_values.items():
            owners[text].append(row.label if len(by_values) == 1 else f"{row.label} at {', '.join(settings)}")
    everyone = [row.label for row in rows] if len(rows) > 1 else None
    return [
        f"{heading} ({'all rows' if who == everyone else '; '.join(who)}): {text}."
        for text, who in owners.items()
        if text
    ]
