"""The predictions of the user's own model, matched to the pictures of an audit."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..examples.columns import PATHS
from ..examples.finding import Among, OnDisk, listed_name
from ..examples.listing import Example, is_missing, ordered, plain_name, some
from ..examples.table_file import MissingColumns, TableFile, plain_header, read_table
from ..features.backbone_inputs import content_of
from ..sources.files import SourceFile

_NAMES, _INDICES = ("predicted_name", "class_name"), ("predicted_index", "pred_idx", "class_index", "class_id")
_EITHER = (
    "predicted",
    "prediction",
    "pred",
    "predicted_label",
    "predicted_class",
    "pred_label",
    "pred_class",
    "y_pred",
)
_SCORE = re.compile(
    r"(?i)^(probability|proba?|p|score|logit|confidence|conf|class)[ _:(]*(?=.)|[ _](prob\w*|score|logit)$|\)$"
)
_AS_NAMES = "class names"


def read_predictions(file: Path, examples: Sequence[Example]) -> tuple[dict[SourceFile, str], list[str]]:
    """The predicted class of each picture that has one, and notes on the rest."""
    classes = ordered(example.label for example in examples)
    table = read_table(file, {"path": PATHS, "predicted": (*_NAMES, *_EITHER, *_INDICES)}, ["path"])
    values, header = _predicted_values(table, classes)
    find, predicted, strangers = _Finder(file, examples), dict[SourceFile, tuple[int, str]](), []
    for (line, record), value in zip(table.records(), values, strict=True):
        if is_missing(value) and value not in classes:
            continue
        if (picture := find(record["path"])) is None:
            strangers.append(f"{record['path']} (line {line})")
        elif (first := predicted.setdefault(picture, (line, value)))[1] != value:
            raise UserError(f"{file} predicts two classes for {picture.name}, on lines {first[0]} and {line}; keep one")
    if not predicted and not strangers:
        raise UserError(f"{file} has no prediction; fill its column predicted with the classes that your model gives")
    if not predicted:
        raise UserError(
            f"{file} has no prediction for any of the audited pictures: it names {some(strangers)}. Give paths such as "
            f"{examples[0].file.name}, or absolute ones"
        )
    reading, class_of = _reading(file, header, predicted, examples)
    notes = [] if reading == _AS_NAMES else [f"The predictions in {file.name} are read as {reading}."]
    if strangers:
        notes.append(
            f"Rows of {file.name} left out, since they name no audited picture, or several: {len(strangers):,} "
            f"({some(strangers)})."
        )
    if find.guesses:
        notes.append(
            f"Paths in {file.name} that lead to no file, and were matched by their ends: {len(find.guesses):,} "
            f"({some(find.guesses, 2)})."
        )
    if lacking := [example.file.name for example in examples if example.file not in predicted]:
        notes.append(f"Pictures for which {file.name} has no prediction: {len(lacking):,} ({some(lacking)}).")
    return {picture: class_of[value] for picture, (_, value) in predicted.items()}, notes


def _predicted_values(table: TableFile, classes: Sequence[str]) -> tuple[list[str], str]:
    """Each row's class or index, or the header of its highest score; and the header of their column."""
    others = {name: at for at, name in enumerate(table.header) if name and at not in table.positions.values()}
    plain = {plain_name(name) for name in classes}
    scores = {name if plain_name(name) in plain else _SCORE.sub("", name): at for name, at in others.items()}
    scores = {name: at for name, at in scores.items() if plain_name(name) in plain or name.isdecimal()}
    at = table.positions.get("predicted")
    if at is None and len(scores) == len(classes):
        try:
            numbers = [
                [float(cells[at].replace(",", ".") or "nan") for at in scores.values()] for _, cells in table.rows
            ]
        except ValueError as error:
            raise UserError(f"{table.file} has a score that is no number ({error}); mend it") from None
        return ["" if np.isnan(row).any() else list(scores)[np.argmax(row)] for row in numbers], ""
    # timm writes `index` or `label`, and a competition's submission `label`, which beside other columns is the truth.
    alone = [position for name, position in others.items() if plain_header(name) not in ("prob", "confidence", "score")]
    if at is None and len(alone) == 1 and plain_header(table.header[alone[0]]) in ("index", "label", "class"):
        at = alone[0]
    if at is None:
        advice = "; give a column of class names or indices, or a column of probabilities for each class"
        raise MissingColumns(table.file, {"predicted": "predicted"}, table.header, advice)
    return [cells[at] for _, cells in table.rows], plain_header(table.header[at])


def _reading(
    file: Path, header: str, predicted: dict[SourceFile, tuple[int, str]], examples: Sequence[Example]
) -> tuple[str, dict[str, str]]:
    """What the values mean, and the class of each. The labels must decide between two readings."""
    from scipy.optimize import linear_sum_assignment

    classes, values = ordered(example.label for example in examples), sorted({value for _, value in predicted.values()})
    alike = {plain_name(name): name for name in classes}
    readings = (
        {} if header in _INDICES else {_AS_NAMES: {v: v if v in classes else alike.get(plain_name(v)) for v in values}}
    )
    by_number = sorted(classes, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()))
    for start in () if header in _NAMES else (0, 1):
        for order, names in (("alphabetical order, as torchvision's", sorted(classes)), ("natural order", by_number)):
            indexed = {str(index): name for index, name in enumerate(names, start)}
            readings[f"indices from {start} in {order} ({some(names, 4)})"] = {
                v: indexed.get(plain_name(v)) for v in values
            }
    possible: dict[str, dict[str, str]] = {}
    for name, reading in readings.items():
        if None not in reading.values() and reading not in possible.values():
            possible[name] = reading  # type: ignore[assignment]
    if not possible:
        line, value = min(predicted.values(), key=lambda item: sum(bool(r[item[1]]) for r in readings.values()))
        raise UserError(
            f"{file}, line {line}, predicts '{value}', which is not one of the classes ({some(classes, 10)}); "
            "give its name"
        )
    counts = np.zeros((len(values), len(classes)))
    for example in (example for example in examples if example.file in predicted):
        counts[values.index(predicted[example.file][1]), classes.index(example.label)] += 1
    hits = {
        name: np.array([counts[k, classes.index(r[v])] for k, v in enumerate(values)]) for name, r in possible.items()
    }
    best = max(possible, key=lambda name: hits[name].sum())
    is_clear = (
        best == _AS_NAMES
        or counts[linear_sum_assignment(counts, maximize=True)].sum() - hits[best].sum() < counts.sum() / 4
    )
    for rival in possible.keys() - {best}:
        differs = np.array([possible[best][value] != possible[rival][value] for value in values])
        is_clear &= hits[best][differs].sum() > 2 * hits[rival][differs].sum() + 2
    if not is_clear:
        raise UserError(
            f"the numbers in {file} may be {' or '.join(possible)}, or follow another order, and the labels do not say "
            "which; write class names, in a column called predicted_name"
        )
    return best, possible[best]


class _Finder:
    """A path may be absolute, or start from the table's folder, the pictures' folder or the current one."""

    def __init__(self, table: Path, examples: Sequence[Example]) -> None:
        files = [example.file for example in examples]
        self.at = {_place(file): file for file in files}
        self.folders = [OnDisk(table.absolute().parent), OnDisk(Path.cwd())]
        self.among = Among(files)
        self.guesses = list[str]()

    def __call__(self, path: str) -> SourceFile | None:
        on_disk = [found for folder in self.folders if (found := folder.exactly(path))]
        if audited := next(filter(None, (self.at.get(_place(file)) for file in on_disk)), None):
            return audited
        try:
            namesake = self.among(path)
        except UserError:  # it could be several
            return None
        if namesake is None:
            return None
        if on_disk:  # as where test/ant/1.png is named, and the audit is of train/
            return namesake if content_of(on_disk[0]) == content_of(namesake) else None
        if namesake.name != listed_name(path):
            self.guesses.append(f"{path} as {namesake.name}")
        return namesake


def _place(file: SourceFile) -> tuple[str, str | None]:
    return os.path.abspath(file.location), file.member
