"""The predictions of the user's own model, matched to the pictures of an audit."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..examples.listing import Example, ordered, plain_name, some
from ..examples.locating import Among, OnDisk, listed_name
from ..examples.manifest_file import HEADERS
from ..examples.table_file import read_table
from ..features.backbone_inputs import content_of
from ..sources.files import SourceFile

COLUMNS = {
    "path": HEADERS["path"],
    "predicted": ("predicted", "prediction", "pred", "predicted_label", "predicted_class", "y_pred"),
}


def read_predictions(file: Path, examples: Sequence[Example]) -> tuple[dict[SourceFile, str], list[str]]:
    """The predicted class of each picture that has one, and notes on the rest."""
    classes = ordered(example.label for example in examples)
    find, predicted, strangers = _Finder(file, examples), dict[SourceFile, tuple[int, str]](), []
    for line, record in read_table(file, COLUMNS, list(COLUMNS)).records():
        if not record["predicted"]:
            continue
        if (picture := find(record["path"])) is None:
            strangers.append(f"{record['path']} (line {line})")
            continue
        name = _class_named(record["predicted"], classes, f"{file}, line {line},")
        if (first := predicted.setdefault(picture, (line, name)))[1] != name:
            raise UserError(f"{file} predicts two classes for {picture.name}, on lines {first[0]} and {line}; keep one")
    if not predicted and not strangers:
        raise UserError(f"{file} has no prediction; fill its column predicted with the classes that your model gives")
    if not predicted:
        raise UserError(
            f"{file} has no prediction for any of the audited pictures: it names {some(strangers)}. Give paths such as "
            f"{examples[0].file.name}, or absolute ones"
        )
    notes = []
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
    return {picture: name for picture, (_, name) in predicted.items()}, notes


class _Finder:
    """A path may be absolute, or start from the table's folder, the pictures' folder or the current one."""

    def __init__(self, table: Path, examples: Sequence[Example]) -> None:
        files = [example.file for example in examples]
        self.at = {_place(file): file for file in files}
        self.folders = [OnDisk(table.absolute().parent), OnDisk(Path.cwd())]
        self.among, self.table = Among(files), SourceFile(table.name, str(table))
        self.guesses = list[str]()

    def __call__(self, path: str) -> SourceFile | None:
        on_disk = [found for folder in self.folders if (found := folder(path))]
        if audited := next(filter(None, (self.at.get(_place(file)) for file in on_disk)), None):
            return audited
        if (namesake := self.among.find(path, self.table)) is None:
            return None
        if on_disk:  # as where test/ant/1.png is named, and the audit is of train/
            return namesake if content_of(on_disk[0]) == content_of(namesake) else None
        if namesake.name != listed_name(path):
            self.guesses.append(f"{path} as {namesake.name}")
        return namesake


def _place(file: SourceFile) -> tuple[str, str | None]:
    return os.path.abspath(file.location), file.member


def _class_named(text: str, classes: Sequence[str], where: str) -> str:
    if text in classes:
        return text
    if len(alike := [name for name in classes if plain_name(name) == plain_name(text)]) == 1:
        return alike[0]
    raise UserError(f"{where} predicts '{text}', which is not one of the classes ({some(classes, 10)}); give its name")
