"""The predictions of the user's own model, matched to the pictures of an audit."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..examples.columns import PATHS
from ..examples.finding import Among, OnDisk, listed_name
from ..examples.listing import Example, is_missing, ordered, plain_name, some
from ..examples.table_file import MissingColumns, TableFile, plain_header, read_table
from ..features.backbone_inputs import content_of
from ..sources.files import SourceFile

_PREDICTED = re.compile(
    r"(y_|model_)?(pred|predicted|prediction|hat|top_?1)s?(_(class|label))?(_(name|index|idx|id))?s?"
)
_BEST_OF_SEVERAL = ("index_0", "label_0")  # as timm writes them, beside the probabilities of each rank
_ALONE = ("index", "label", "class", "class_name", "class_index", "class_id", "category", "target")
"""These are the predictions only where nothing else is, since they may be the truth."""
_CONFIDENCE = ("prob", "probability", "confidence", "score")
_SCORE = re.compile(
    r"(?i)^(probability|prob[as]?|pred|p|score|logits?|confidence|conf|class)[ _:(]*(?=.)"
    r"|[ _](prob\w*|score|logit)$|\)$"
)
_WRAPPED_INDEX = re.compile(r"(?:LABEL_|tensor\(|\[)(\d+)[)\]]?")
_AS_NAMES = "class names"


def read_predictions(file: Path, examples: Sequence[Example]) -> tuple[dict[SourceFile, str], list[str]]:
    """The predicted class of each picture that has one, and notes on the rest."""
    classes = ordered(example.label for example in examples)
    table = read_table(file, {"path": PATHS}, ["path"])
    values, header = _predicted_values(table, classes)
    find, predicted, strangers = _Finder(file, examples), dict[SourceFile, tuple[int, str]](), []
    for (line, record), value in zip(table.records(), values, strict=True):
        if is_missing(value) and value not in classes:
            continue
        picture = find(record["path"])
        if picture is None:
            strangers.append(f"{record['path']} (line {line})")
            continue
        earlier, other = predicted.setdefault(picture, (line, value))
        if other != value:
            raise UserError(f"{file} predicts two classes for {picture.name}, on lines {earlier} and {line}; keep one")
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
    lacking = [example.file.name for example in examples if example.file not in predicted]
    if lacking:
        notes.append(f"Pictures for which {file.name} has no prediction: {len(lacking):,} ({some(lacking)}).")
    return {picture: class_of[value] for picture, (_, value) in predicted.items()}, notes


def _predicted_values(table: TableFile, classes: Sequence[str]) -> tuple[list[str], str]:
    """Each row's class or index, or the header of its highest score; and the header of their column."""
    others = {name: at for at, name in enumerate(table.header) if name and at not in table.positions.values()}
    columns = {plain_header(name): at for name, at in others.items()}
    named = [name for name in columns if _PREDICTED.fullmatch(name)]
    if "prob_0" in columns:
        named += [name for name in _BEST_OF_SEVERAL if name in columns]
    plain = {plain_name(name) for name in classes}
    scores = {name if plain_name(name) in plain else _SCORE.sub("", name): at for name, at in others.items()}
    scores = {name: at for name, at in scores.items() if plain_name(name) in plain or name.isdecimal()}
    if not named and len(scores) == len(classes):
        rows = _numbers(table, scores.values())
        return ["" if np.isnan(row).any() else list(scores)[np.argmax(row)] for row in rows], ""
    alone = [name for name in columns if name not in _CONFIDENCE]
    confidences = [at for name, at in columns.items() if name in _CONFIDENCE]
    if not named and len(alone) == 1 and alone[0] in _ALONE:
        # A probability below chance is not the predicted class's, so the column beside it is the truth.
        named = [] if np.any(_numbers(table, confidences) < 0.99 / len(classes)) else alone
    if not named:
        advice = "; give a column of that name with class names or indices, or a column of probabilities for each class"
        raise MissingColumns(table.file, {"predicted": "predicted"}, table.header, advice)
    header = min(named, key=lambda name: (not name.endswith("name"), _is_of_indices(name)))
    return [_unwrapped(cells[columns[header]], classes) for _, cells in table.rows], header


def _numbers(table: TableFile, columns: Collection[int]) -> np.ndarray:
    try:
        return np.array([[float(cells[at].replace(",", ".") or "nan") for at in columns] for _, cells in table.rows])
    except ValueError as error:
        raise UserError(f"{table.file} has a score that is no number ({error}); mend it") from None


def _unwrapped(value: str, classes: Sequence[str]) -> str:
    match = _WRAPPED_INDEX.fullmatch(value)
    return match[1] if match and value not in classes else value


def _is_of_indices(header: str) -> bool:
    return header.endswith(("_index", "_idx", "_id"))


def _readings(header: str, values: Sequence[str], classes: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each way to read the values, with the class that it gives to each, or "" if none."""
    readings = {}
    if not _is_of_indices(header):
        alike = {plain_name(name): name for name in classes}
        readings[_AS_NAMES] = {v: v if v in classes else alike.get(plain_name(v), "") for v in values}
    natural = sorted(classes, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()))
    for start in () if header.endswith("name") else (0, 1):
        for order, names in (("alphabetical order, as torchvision's", sorted(classes)), ("natural order", natural)):
            indexed = {str(index): name for index, name in enumerate(names, start)}
            reading = {value: indexed.get(plain_name(value), "") for value in values}
            readings[f"indices from {start} in {order} ({some(names, 4)})"] = reading
    return readings


def _reading(
    file: Path, header: str, predicted: dict[SourceFile, tuple[int, str]], examples: Sequence[Example]
) -> tuple[str, dict[str, str]]:
    """What the values mean, and the class of each. The labels must decide between two readings."""
    from scipy.optimize import linear_sum_assignment

    classes, values = ordered(example.label for example in examples), sorted({value for _, value in predicted.values()})
    readings = _readings(header, values, classes)
    possible: dict[str, dict[str, str]] = {}
    for name, reading in readings.items():
        if all(reading.values()) and reading not in possible.values():
            possible[name] = reading
    if not possible:
        line, value = min(predicted.values(), key=lambda item: sum(bool(r[item[1]]) for r in readings.values()))
        raise UserError(
            f"{file}, line {line}, predicts '{value}', which is not one of the classes ({some(classes, 10)}); "
            "give its name"
        )
    pairs = Counter((predicted[example.file][1], example.label) for example in examples if example.file in predicted)
    hits = {name: np.array([pairs[pair] for pair in reading.items()]) for name, reading in possible.items()}
    best = max(possible, key=lambda name: hits[name].sum())
    counts = np.array([[pairs[value, name] for name in classes] for value in values])
    hits_of_any_order = counts[linear_sum_assignment(counts, maximize=True)].sum()
    is_clear = best == _AS_NAMES or hits_of_any_order - hits[best].sum() < counts.sum() / 4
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
        on_disk = list(filter(None, (folder.exactly(path) for folder in self.folders)))
        for place in map(_place, on_disk):
            if place in self.at:
                return self.at[place]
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
