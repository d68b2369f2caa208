"""The pictures of an audit: read, described by a frozen backbone, and divided into those to learn from and the rest."""

import functools
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..examples import copies as sketched
from ..examples.listing import Collection, Example, check_spellings, ordered, some
from ..examples.splitting import leaked, made_split
from ..examples.units import joined
from ..features.backbone_inputs import FileInputs
from ..features.extraction import extract
from ..messages import say
from ..plugin.frozen import Framing
from ..plugin.stratified import make_split
from ..sources.decode import sketches_of
from ..sources.depth import grey_bits
from ..sources.files import SourceFile
from ..vision.frozen import Backbone
from .duplicates import Copies, find_copies
from .thumbnails import thumbnails

MAX_PICTURES, MAX_CLASSES = 100_000, 1000
TEST_FRACTION, FOLDS, SEED = 0.2, 5, 0
LARGEST_FAMILY = 0.05
"""The share of the pictures beyond which near copies are not kept together, as no split would be left to make."""


@dataclass(frozen=True)
class AuditPictures:
    """Every array has a row for each of `examples`, which are the readable ones."""

    examples: list[Example]
    classes: list[str]
    labels: np.ndarray
    splits: np.ndarray
    leaked: np.ndarray
    """Whether it is held out, but left out of the scores, as it shares a unit or a copy with a training picture."""
    folds: np.ndarray
    """For cross-validation among the training pictures, and -1 for the others."""
    distinct: np.ndarray
    """The rows of one training picture for each unit in each class. The copies of a picture are one unit."""
    weights: np.ndarray
    """As evidence: they add up to 1 over the training pictures of a unit in a class, and are 0 for the others."""
    units: np.ndarray
    has_trained_copy: np.ndarray
    """Whether it is held out, and has a copy among the training pictures."""
    pooled: np.ndarray
    scene: np.ndarray
    thumbnails: np.ndarray
    copies: Copies
    unreadable: list[tuple[SourceFile, str]]
    backbone: Backbone
    framing: Framing
    split_note: str
    notes: list[str]

    @property
    def train(self) -> np.ndarray:
        return np.flatnonzero(self.folds >= 0)

    @functools.cached_property
    def originals(self) -> np.ndarray:
        """The row that each picture is a copy of, or its own. Training pictures come first, and then exact copies."""
        is_held_out = self.folds < 0
        order = np.argsort(is_held_out, kind="stable")
        same, alike = (order[np.unique(numbers[order], return_index=True)[1]][numbers] for numbers in self.copies)
        return np.where((same == np.arange(len(same))) | (is_held_out[same] & ~is_held_out[alike]), alike, same)

    @property
    def held_out(self) -> str:
        """The split that is scored."""
        return "test" if "test" in self.splits else "val"


def list_examples(source: Path, found: Collection) -> tuple[list[Example], list[str]]:
    """All that can be refused before any picture is decoded is refused here."""
    examples = list({(e.file.location, e.file.member, e.part): e for e in found.examples}.values())
    if len(examples) > MAX_PICTURES:
        raise UserError(
            f"{source} has {len(examples):,} pictures, and an audit takes at most {MAX_PICTURES:,}; list a sample of "
            "them in a CSV file with the columns path and label"
        )
    notes = [*found.notes, *check_spellings("classes", ((e.label, e.part) for e in examples))]
    notes += check_spellings("contexts", ((e.context, e.part) for e in examples if e.context))
    _check_classes(examples, source)
    return examples, notes


def load_pictures(
    source: Path,
    examples: list[Example],
    notes: list[str],
    backbone: Backbone,
    bits: int | None = None,
    keeps_leaks: bool = False,
    exact: bool = False,
) -> AuditPictures:
    closed = {e.file: "a broken link, or not open to you" for e in examples if not os.access(e.file.location, os.R_OK)}
    examples = [example for example in examples if example.file not in closed]
    _check_classes(examples, source, list(closed.items()))
    files = [example.file for example in examples]
    bits, depth_notes = grey_bits(files, bits)
    # The whole picture is seen, since a shortcut may lie in a corner.
    framing = Framing("squash", 1.0, grey_bits=bits)
    say(f"Describing {len(files):,} pictures with {backbone}.")
    features = extract(backbone, FileInputs(files, backbone.traits, framing), patch_mean=True, exact=exact)
    if features.precision != "float32":
        notes = [*notes, f"The features were computed in {features.precision}."]
    unreadable = [*closed.items(), *((files[row], cause) for row, cause in features.corrupt.items())]
    rows = np.setdiff1d(np.arange(len(files)), list(features.corrupt))
    examples = [examples[row] for row in rows]
    _check_classes(examples, source, unreadable)
    classes = ordered(example.label for example in examples)
    labels = numbered([example.label for example in examples], classes)
    small = thumbnails([example.file for example in examples], bits)
    copies = find_copies(features.content[rows], features.pooled[rows], small)
    resaved = sketched.find_copies(sketches_of(files, bits)[rows], features.content[rows], labels)
    copies = copies._replace(near=joined(copies.near.tolist(), resaved.tolist()))
    is_crowded = np.bincount(copies.near)[copies.near] > max(LARGEST_FAMILY * len(rows), 4)
    families = np.where(is_crowded, len(rows) + copies.exact, copies.near)
    units = joined([example.unit for example in examples], families.tolist(), resaved.tolist())
    splits, split_note = _splits(examples, units)
    is_leaked, leaks = leaked(examples, units, ("val", "test"))
    fate = ", which inflates the scores." if keeps_leaks else ". The scores leave these leaked pictures out."
    if is_crowded.any():
        split_note += f" Not kept together are {is_crowded.sum():,} pictures that look alike, as they are too many."
    train = np.flatnonzero(splits == "train")
    folds, fold_notes = _folds(source, classes, labels, units, train)
    _, first, cells, sizes = np.unique((units * len(classes) + labels)[train], True, True, True)
    weights = np.zeros(len(labels))
    weights[train] = 1 / sizes[cells]
    families = joined(families.tolist(), resaved.tolist())
    return AuditPictures(
        examples=examples,
        classes=classes,
        labels=labels,
        splits=splits,
        leaked=is_leaked & (not keeps_leaks),
        folds=folds,
        distinct=train[first],
        weights=weights,
        units=units,
        has_trained_copy=(folds < 0) & np.isin(families, families[train]),
        pooled=features.pooled[rows],
        scene=(features.pooled if features.patch_mean is None else features.patch_mean)[rows],
        thumbnails=small,
        copies=copies,
        unreadable=unreadable,
        backbone=backbone,
        framing=framing,
        split_note=split_note,
        notes=[*notes, *depth_notes, *fold_notes, *(phrase + fate for phrase in leaks)],
    )


def numbered(names: list[str], in_order: list[str]) -> np.ndarray:
    number_of = {name: number for number, name in enumerate(in_order)}
    return np.array([number_of[name] for name in names], np.int64)


def _check_classes(
    examples: list[Example], source: Path, unreadable: list[tuple[SourceFile, str]] | None = None
) -> None:
    classes = ordered(example.label for example in examples)
    lost = f" Unreadable files: {some([f'{file.name} ({cause})' for file, cause in unreadable])}." if unreadable else ""
    if len(classes) < 2:
        raise UserError(
            f"an audit needs pictures of at least two classes, and {source} has {some(classes) or 'none'}; put each "
            f"class in a folder of its own.{lost}"
        )
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"{source} has {len(classes):,} classes ({some(classes)}), and an audit takes at most {MAX_CLASSES:,}; "
            "check that the labels are classes, or audit some of them"
        )
    trained = {example.label for example in examples if example.part in ("", "train")}
    if untrained := [name for name in classes if name not in trained]:
        raise UserError(
            f"{source} has no training picture of {some(untrained)}; add some, or leave those classes out.{lost}"
        )


def _splits(examples: list[Example], units: np.ndarray) -> tuple[np.ndarray, str]:
    sizes = Counter(example.part for example in examples)
    if sizes.keys() <= {"", "train"}:
        parts, notes = made_split(examples, units, {"train": 1 - TEST_FRACTION, "test": TEST_FRACTION}, SEED)
        return parts, " ".join(notes)
    counts = ", ".join(f"{sizes[part]:,} {part}" for part in ("train", "val", "test") if sizes[part])
    return np.array([example.part for example in examples]), f"The split is the one that the data gives: {counts}."


def _folds(
    source: Path, classes: list[str], labels: np.ndarray, units: np.ndarray, train: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    folds, equal_parts = np.full(len(labels), -1), {str(fold): 1.0 for fold in range(FOLDS)}
    folds[train] = list(map(int, make_split(labels[train].tolist(), units[train].tolist(), equal_parts, SEED)))
    if len(np.unique(folds[train])) < 2:
        raise UserError(
            f"{source} has too few training pictures to set any aside, counting a unit or the copies of a picture as "
            "one; give each class at least three"
        )
    divided = []
    for label, name in enumerate(classes):
        # A class that lay in one fold would be judged by models that never saw it.
        members = train[labels[train] == label]
        if len(members) > 1 and len(np.unique(folds[members])) == 1:
            folds[members] = np.arange(len(members)) % FOLDS
            divided.append(name)
    note = f"The training pictures of {some(divided)} are one unit or copies of each other, and so score too high."
    return folds, [note] if divided else []
