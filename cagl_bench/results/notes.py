"""The notes that describe a table: its recipe, its marks, and the values that were set by hand."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ..plugin.fields import as_assignments, as_text
from ..protocol.selection import RULES
from ..store.plan import Cell
from .supervision import draws_by_trial, selection_metrics_with_contexts

if TYPE_CHECKING:
    from .tables import ScoreRow, ScoreTable

MARKS = {
    "context": ("†", "uses context labels"),
    "composition": ("‡", "composes objects and contexts"),
    "validation": ("¶", "trains on half of the validation images"),
    "validation_context": ("‖", "uses the context labels of those validation images"),
}
IN_RECIPE_NOTE = ("network", "pretrained", "steps", "epochs", "batch_size", "batches", "batch_norm")
Place = tuple[str, str]
"""A row's label and a setting."""


def _about_validation(table: "ScoreTable") -> str:
    cell, source = table.cells[0], ""
    if not cell.given_validation:
        source = (
            f", which are labelled pictures of {'the held-out domain' if cell.domains else 'the test distribution'}"
        )
    return source + ", and is selected on the other half" * ("val" in RULES[table.view.selection].splits)


def describe(table: "ScoreTable") -> list[str]:
    notes = list(dict.fromkeys(_recipe_note(cell) for cell in table.cells if cell.recipe))
    needs = {need for cell in table.cells for need in cell.supervision}
    details = {"validation": _about_validation(table)}
    notes += [f"{mark} {meaning}{details.get(need, '')}." for need, (mark, meaning) in MARKS.items() if need in needs]
    notes += _given_notes(table)
    for heading, attribute in (("* Overrides the recipe", "overrides"), ("Set by hand", "tuned")):
        values = grouped(((cell.row, cell.setting), as_assignments(getattr(cell, attribute))) for cell in table.cells)
        notes += [f"{heading} ({who(table, places)}): {text}." for text, places in values.items()]
    notes += [f"{who(table, places)} {text}." for text, places in grouped(_unlike_the_plain_row(table)).items()]
    notes += [f"§ {row.label}: {row.about.caveat}" for row in table.rows if row.about.caveat]
    counts = {count for cell in table.cells for count in draws_by_trial(cell).values()}
    if len(counts) == 1 and max(counts) > 1:  # any other budget is a warning
        notes.append(f"Hyper-parameter draws: {max(counts)} in every trial.")
    notes += _search_notes(table)
    return notes + [f"Skipped {row}: {reason}." for row, reason in table.skipped]


def grouped(texts: Iterable[tuple[Place, str]]) -> dict[str, list[Place]]:
    """The places of each text that is not empty, so that it is said once."""
    places = defaultdict(list)
    for place, text in texts:
        if text:
            places[text].append(place)
    return places


def who(table: "ScoreTable", places: Iterable[Place]) -> str:
    """The cells' names, with a row's settings left out if it is all of them."""
    settings: dict[str, dict[str, None]] = defaultdict(dict)
    for label, setting in places:
        settings[label][setting] = None
    whole = {row.label for row in table.rows if len(settings.get(row.label, ())) == len(row.cells)}
    if len(whole) == len(table.rows) > 1:
        return "all rows"
    return "; ".join(label if label in whole else f"{label} at {', '.join(at)}" for label, at in settings.items())


def _given_notes(table: "ScoreTable") -> Iterator[str]:
    if names := selection_metrics_with_contexts(table):
        yield f"Every row, marked or not, was selected with context labels, which {' and '.join(names)} needs."
    if any(given.balanced_by_context for given in table.givens.values()):
        yield "batches=per_domain balances every batch by context labels, even for an algorithm without †."
    for text, places in grouped(((cell.row, cell.setting), _about_holdout(cell)) for cell in table.cells).items():
        yield f"{who(table, places)} {text}."


def _search_notes(table: "ScoreTable") -> Iterator[str]:
    scores = [((row.label, setting), row.scores[setting]) for row in table.rows for setting in row.cells]
    if halved := [(place, score) for place, score in scores if score.stopped]:
        n_stopped = sum(len(score.stopped) for _, score in halved)
        yield f"Halving stopped {n_stopped} weaker runs early ({who(table, (place for place, _ in halved))})."
    for count, places in grouped((place, str(score.fresh_seeds or "")) for place, score in scores).items():
        seeds = "a fresh seed" if count == "1" else f"{count} fresh seeds, which share that trial's split and settings"
        yield f"The scores of {who(table, places)} are of each trial's winning draw, trained again on {seeds}."


def _about_holdout(cell: Cell) -> str:
    if "holdout" not in cell.supervision:
        return ""
    if cell.overrides.get("holdout_fraction", cell.domains):
        return "is guided by the held-out training images, which are also those that train_val selects on"
    return "is guided by a fifth of the training images, which it holds out and does not train on"


def searched_recipe(cell: Cell) -> list[str]:
    """The fields of the recipe's note that this cell's draws vary."""
    names = [name for name in cell.searched if name in IN_RECIPE_NOTE]
    return names if names and any(run.draw for run in cell.runs) else []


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


def _unlike_the_plain_row(table: "ScoreTable") -> Iterator[tuple[Place, str]]:
    """Release 0.1.0 did not list what a named variant sets, but its runs show it beside those of the plain method."""
    plain = {row.stored_label: row for row in table.rows}
    for row in table.rows:
        if (other := plain.get(row.about.algorithm, row)) is not row and other.about.algorithm == other.stored_label:
            for setting in filter(other.cells.__contains__, row.cells):
                if values := _unlisted_differences(row, other, setting):
                    yield (row.label, setting), f"has, unlike {other.label}: {values}"


def _unlisted_differences(row: "ScoreRow", plain: "ScoreRow", setting: str) -> str:
    ours, theirs = (r.origins[setting].default_run if setting in r.origins else None for r in (row, plain))
    cell = row.cells[setting]
    if not (ours and theirs and cell.recipe):
        return ""
    listed, usual = {*cell.recipe, *cell.tuned, *plain.cells[setting].tuned}, theirs.hparams()
    changed = {name: value for name, value in ours.hparams().items() if usual.get(name, value) != value}
    return as_assignments({n: v for n, v in changed.items() if n not in listed and f"{n}=" not in row.label})
