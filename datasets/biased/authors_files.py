"""The biased data sets as their authors released them: arrays (LfF, IRMCon) or align/conflict folders (Feat-Aug)."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from cagl_bench import Data, ImageFormat, Split, UserError, hparam
from cagl_bench.sources.cache import cached
from cagl_bench.sources.decode import decode_pictures
from cagl_bench.sources.files import list_pictures, stamp
from cagl_bench.sources.pictures import open_picture

from .contexts import UNBIASED, BiasOptions

N_CLASSES = 10
# The smallest release: Feat-Aug's CIFAR keeps a tenth of the training images for validation.
FULL_TRAIN, FULL_TEST = 44_500, 10_000


@dataclass(frozen=True)
class ReleasedOptions(BiasOptions):
    root: Path | None = hparam(None, help="a folder of the authors' released files, read in place of generated data")

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in fields(self) if self.root else ():
            if option.name not in ("root", "ratio", "recipe") and getattr(self, option.name) != option.default:
                raise ValueError(f"{option.name} applies to generated data only; leave out either it or root")


def released_ratios(root: Path, side: int) -> list[float]:
    """The ratios that `root` holds: as the folders' names state them, or else as counted."""
    ratios = {_named_ratio(folder) or _counted_ratio(_read(folder, side)[0]) for folder in _folders(root)}
    return sorted(ratios, reverse=True)


def load_released(root: Path, ratio: float, side: int, classes: Sequence[str]) -> Data:
    folders = [folder for folder in _folders(root) if _named_ratio(folder) in (ratio, None)]
    if len(folders) > 1:
        raise UserError(f"{root} holds several copies ({', '.join(f.name for f in folders)}); give one as root")
    if folders:
        train, test = _read(folders[0], side)
        # Each class rounds its own share.
        conflicting = len(train) * (1 - ratio / 100), (train.labels != train.contexts).sum()
        if _named_ratio(folders[0]) or math.isclose(*conflicting, rel_tol=0.15, abs_tol=N_CLASSES):
            official = len(train) >= FULL_TRAIN and len(test) == FULL_TEST
            note = "Read from released files, not generated."
            return Data(train, test, classes, aligned=True, official=official, notes=[note])
    found = ", ".join(f"{value:g}" for value in released_ratios(root, side))
    raise UserError(f"{root} holds data at ratio {found}, not {ratio:g}; change ratio, or leave it out")


def _folders(root: Path) -> list[Path]:
    """`root` if it is one copy of the data, and otherwise the copies in it."""
    if not root.is_dir():
        raise UserError(f"root {root} is not a folder; check the path, and unpack the files if they are an archive")
    for candidates in ([root], sorted(root.iterdir())):
        if folders := [f for f in candidates if (f / "train/images.npy").exists() or (f / "align").is_dir()]:
            return folders
    raise UserError(f"found neither train/images.npy nor align/ in {root} or its folders; give the folder that has one")


def _named_ratio(folder: Path) -> float | None:
    if match := re.search(r"(?:Skewed|^bias)(0\.\d+)", folder.name):
        return round(100 - 100 * float(match[1]), 6)
    match = re.fullmatch(r"(\d+(?:\.\d+)?)pct", folder.name)
    return round(100 - float(match[1]), 6) if match else None


def _counted_ratio(split: Split) -> float:
    return max(round(100 * float(np.mean(split.labels == split.contexts)), 2), UNBIASED)


def _read(folder: Path, side: int) -> tuple[Split, Split]:
    if (folder / "align").is_dir():
        test = folder / "test" if (folder / "test").is_dir() else folder.parent / "test"
        return _pictures([folder / "align", folder / "conflict"], side), _pictures([test], side)
    return _arrays(folder / "train", side), _arrays(folder / "valid", side)


def _arrays(folder: Path, side: int) -> Split:
    paths = folder / "images.npy", folder / "attrs.npy"
    try:
        images, attributes = (np.load(path, mmap_mode="r", allow_pickle=False) for path in paths)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"cannot read images.npy and attrs.npy in {folder} ({error}); restore them") from None
    if images.dtype != np.uint8 or images.shape[1:] != (side, side, 3):
        raise UserError(
            f"{paths[0]} holds {images.shape} of {images.dtype}, not N×{side}×{side}×3 of uint8; "
            "check that root is this data set's"
        )
    if attributes.shape != (len(images), 2) or not np.isin(attributes, range(N_CLASSES)).all():
        raise UserError(f"{paths[1]} must hold a class and a context from 0 to 9 for each image; restore it")
    stored = cached("released", stamp(paths[0]), lambda _: {"images": images.transpose(0, 3, 1, 2)})
    return Split(stored["images"], *attributes.astype(np.int64).T)


def _pictures(folders: list[Path], side: int) -> Split:
    files = [file for folder in folders for file in list_pictures(folder)]
    if not files:
        raise UserError(f"{folders[0]} holds no pictures; unpack the files again")
    attributes = []
    for file in files:
        if not (match := re.search(r"_(\d)_(\d)\.\w+$", file.name)):
            raise UserError(f"the name of {file} does not end in _LABEL_BIAS; rename or remove it")
        attributes.append((int(match[1]), int(match[2])))
    images = decode_pictures(files, ImageFormat(side)).images
    if (width := open_picture(files[0].read()).width) != side:
        raise UserError(f"{files[0]} is {width} pixels wide, not {side}; check that root is this data set's")
    return Split(images, *np.array(attributes).T)
