"""The arrays that a data set hands to the engine."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from ..errors import UserError
from ..hashing import digest
from ..sources.cache import array_digest
from ..sources.undecoded import UndecodedImages


class Split:
    """Labelled images.

    `images` is N×C×H×W, uint8 or float. `rows` picks examples from it without a copy; `labels`, `contexts` and
    `units` then have one entry per row. Examples that share a unit stay on one side of every random split.
    Frozen features are N×D×1×1 floats, and their `views`, if any, are N×K×D×1×1 and indexed like `images`.
    """

    def __init__(
        self,
        images: Any,
        labels: Any,
        contexts: Any = None,
        *,
        rows: Any = None,
        units: Any = None,
        views: np.ndarray | None = None,
    ) -> None:
        self.images: np.ndarray = cast(
            np.ndarray, images if isinstance(images, np.ndarray | UndecodedImages) else np.asarray(images)
        )
        if self.images.ndim != 4 or not (self.images.dtype == np.uint8 or self.images.dtype.kind == "f"):
            raise UserError(
                f"images must be an N×C×H×W array of uint8 or floats, not {self.images.shape} of {self.images.dtype}"
            )
        if self.images.shape[3] == 3 and self.images.shape[1] > 4:
            raise UserError(f"images of shape {self.images.shape} have channels last; use .transpose(0, 3, 1, 2)")
        self.rows = np.arange(len(self.images)) if rows is None else np.asarray(rows, dtype=np.int64)
        self.labels = self._column("labels", labels)
        self.contexts = None if contexts is None else self._column("contexts", contexts)
        self.units = None if units is None else self._column("units", units)
        if views is not None and (views.shape[0], *views.shape[2:]) != self.images.shape:
            raise UserError(f"views must be N×K×C×H×W for images of shape {self.images.shape}, not {views.shape}")
        self.views = views

    def _column(self, name: str, values: Any) -> np.ndarray:
        column = np.asarray(values)
        if column.shape != self.rows.shape or (column.size and (column.dtype.kind not in "iub" or column.min() < 0)):
            raise UserError(
                f"{name} must hold one non-negative integer for each of {len(self)} images, "
                f"not {column.shape} of {column.dtype}"
            )
        return column.astype(np.int64)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, index: np.ndarray) -> "Split":
        """The examples picked by positions or by a mask."""
        contexts, units = (None if column is None else column[index] for column in (self.contexts, self.units))
        return Split(self.images, self.labels[index], contexts, rows=self.rows[index], units=units, views=self.views)

    def digest(self) -> str:
        arrays = (
            self.images,
            self.rows,
            self.labels,
            self.contexts,
            self.units,
            *([] if self.views is None else [self.views]),
        )
        return digest([None if array is None else array_digest(array) for array in arrays])


@dataclass
class Data:
    """`test` is split per trial into validation and test, unless `val` is given."""

    train: Split
    test: Split
    classes: Sequence[str] = ()
    contexts: Sequence[str] = ()
    val: Split | None = None
    aligned: bool = False
    """Context k is class k's own, so that examples are aligned or conflicting."""
    domains: bool = False
    """Contexts are domains: each is split on its own, and accuracy is the mean over them."""
    official: bool = True
    """False for a reduced or rebuilt copy, whose scores don't compare with published ones."""
    notes: Sequence[str] = ()
    """Printed under every table of this data."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Other arrays that training depends on, such as masks. They count towards the fingerprint."""
    features: str | None = None
    """If the images are a frozen backbone's features, which backbone's, in words."""
    precision: str = ""
    """The arithmetic that those were computed in, which each run records."""
    stratified: bool = False
    """Trials set pictures aside for validation class by class."""
    stratified_holdout: bool = False
    """Only held-out training pictures are. It counts in the identity of the runs that hold some out."""
    validation_rows: np.ndarray | None = None
    """The rows of the images that every trial sets aside, in each domain that has any, in place of a random share."""

    def __post_init__(self) -> None:
        splits = self.splits()
        for name, split in splits.items():
            if not len(split):
                raise UserError(f"the {name} split is empty; give it at least one image")
        self.classes = _names("classes", self.classes, [split.labels for split in splits.values()])
        self.contexts = _names("contexts", self.contexts, [split.contexts for split in splits.values()])
        if len(self.classes) < 2:
            raise UserError(f"a data set needs two classes or more, and this one has only '{self.classes[0]}'")

    def splits(self) -> dict[str, Split]:
        return {name: split for name in ("train", "val", "test") if (split := getattr(self, name)) is not None}

    def replace(self, **changes: Any) -> "Data":
        return dataclasses.replace(self, **changes)

    def fingerprint(self) -> str:
        splits = {name: split.digest() for name, split in self.splits().items()}
        extras = {name: array_digest(array) for name, array in self.extras.items()}
        if self.stratified or self.validation_rows is not None:
            extras["/division"] = digest(
                self.stratified, self.validation_rows is None or array_digest(self.validation_rows)
            )
        return digest(splits, extras, self.classes, self.contexts, self.aligned, self.domains)


def _names(kind: str, given: Sequence[str], columns: list[np.ndarray | None]) -> list[str]:
    count = max((int(column.max()) + 1 for column in columns if column is not None), default=0)
    if len(given) and len(given) < count:
        raise UserError(f"{len(given)} {kind} are named, but the data counts up to {count - 1}; name them all")
    return [str(name) for name in (given if len(given) else range(count))]
