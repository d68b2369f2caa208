"""What Waterbirds and CelebA share: official splits, four groups, and frozen features unless told otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from torch import Tensor

from cagl_bench import Data, FeatureOptions, Framing, ImageFormat, PictureDataset, Split, UserError, hparam
from cagl_bench.sources.files import SourceFile
from cagl_bench.vision.geometry import center_crop

from .contexts import withheld_for_development

SPLITS = ("train", "val", "test")
DEV_NOTE = (
    "Development split: half of the validation set selects and the other half is scored; no test picture is used."
)


class Photograph(NamedTuple):
    file: SourceFile
    split: int
    label: int
    context: int


class GroupedPhotographs(PictureDataset):
    @dataclass(frozen=True)
    class Options(FeatureOptions):
        features: str | Path | None = hparam("dinov2", help="a frozen backbone, or none to train on pixels")
        image_size: int = hparam(64, within=(8, 1024), help="by default 224 for features and 64 for pixels")
        augment: Literal["crop", "flip", "domainbed", "none"] = hparam("flip", help="flip and domainbed crop too")
        split: Literal["official", "dev"] = hparam("official", help="dev evaluates on half of the validation set")
        skip_corrupt: bool = hparam(False, help="leave out pictures that cannot be read")

    metric = select_by = "worst_group_acc"
    classes: ClassVar[tuple[str, str]]
    contexts: ClassVar[tuple[str, str]]
    official_counts: ClassVar[Sequence[Sequence[int]]]
    """For each split, the sizes of the groups (class, context) = (0, 0), (0, 1), (1, 0), (1, 1)."""
    aligned: ClassVar[bool] = False
    notes: ClassVar[Sequence[str]] = ()
    fit: ClassVar[Literal["squash", "crop"]]
    centre: ClassVar[float] = 1.0

    def photographs(self) -> list[Photograph]:
        raise NotImplementedError

    def framing(self) -> Framing:
        return Framing(self.fit, self.centre, self.options.augment)

    def image_format(self) -> ImageFormat:
        return ImageFormat(round(self.options.image_size / self.centre), self.fit)

    def preprocess(self, x: Tensor) -> Tensor:
        return center_crop(x, self.options.image_size)

    def load(self) -> Data:
        photographs, is_dev = self.photographs(), self.options.split == "dev"
        files = [photograph.file for photograph in photographs]
        splits, labels, contexts = np.array([photograph[1:] for photograph in photographs]).reshape(-1, 3).T
        if absent := [name for number, name in enumerate(SPLITS) if number not in splits]:
            raise UserError(f"this copy of {self.name} lists no {' or '.join(absent)} pictures; get it again")
        counts = np.bincount(4 * splits + 2 * labels + contexts, minlength=12).reshape(3, 4)
        official, notes = np.array_equal(counts, self.official_counts), list(self.notes)
        if not official:
            total = np.sum(self.official_counts)
            notes.append(f"The groups of this copy's {len(files):,} pictures are not those of the official {total:,}.")

        used = np.flatnonzero(splits < 2) if is_dev else np.arange(len(files))
        images, readable, *_ = self.read_pictures([files[k] for k in used], skip_corrupt=self.options.skip_corrupt)
        if len(readable) < len(used):
            notes.append(f"Corrupt pictures skipped: {len(used) - len(readable):,} of {len(used):,}.")
        kept = used[readable]
        everything = Split(images, labels[kept], contexts[kept], rows=readable)
        train, val, test = (everything.subset(splits[kept] == number) for number in range(3))
        if is_dev:
            withheld = withheld_for_development(2 * val.labels + val.contexts, 1 / 2)  # type: ignore[operator]
            val, test = val.subset(~withheld), val.subset(withheld)
            notes.append(DEV_NOTE)
        return Data(train, test, self.classes, self.contexts, val, self.aligned, official=official, notes=notes)
