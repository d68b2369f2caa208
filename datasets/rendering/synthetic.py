"""A base for tasks that train on one picture a class and test on real images (Jin and Rinard, NeurIPS 2021)."""

import dataclasses
import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from torch import Tensor

from cagl_bench import Composition, Data, Dataset, ImageFormat, Recipe, Source, Split, UserError, hparam
from cagl_bench.atomic import file_lock
from cagl_bench.sources.cache import array_digest, cached
from cagl_bench.sources.files import list_pictures

from . import signs, strokes
from .cutouts import InkFormat, as_bytes, fitted, ink_of, read_object
from .pen import Habits, distance_maps
from .strokes import Hand

AUTHORS = "https://raw.githubusercontent.com/charlesjin/synthetic_data/e7575356b82792dd814c901b6f6b4de81ecf5121"
# For each of its folders, the SHA-256 of the pictures' own SHA-256 digests, joined in the order of the classes.
CHECKSUMS = {
    "mnist/data/font": "d7acb20525d0558103e9f5f8be9f33e78e3b78a940e309c537a11b6ab6e8db7f",
    "gtsrb/data/Picto": "55dd53fbec99ae1ab896aee35ed9efd92f45e7290227a76b785f44bf487fe142",
}
PEN_VERSION = 2
"""Part of the cache key: raise it when `distance_maps` changes."""

_FAST = Recipe(lr=8e-3, warmup=0.1, cosine=True, evaluations=4)
# 300 epochs of 20 updates, tested every fifth epoch. An update holds every class five times.
_PAPER = Recipe(lr=1e-4, weight_decay=1e-4, steps=6000, evaluations=60)
RECIPES = {
    ("strokes", "fast"): dataclasses.replace(
        _FAST, network="stroke_cnn", batch_size=50, steps=1200, weight_decay=3e-4, dropout=0.2
    ),
    ("pictures", "fast"): dataclasses.replace(
        _FAST, network="sign_cnn", batch_size=43, steps=2000, lr=4e-3, weight_decay=1e-4
    ),
    # The released code never takes this network's BatchNorm out of evaluation mode.
    ("strokes", "paper"): dataclasses.replace(_PAPER, network="jin_digits", batch_norm="frozen"),
    ("pictures", "paper"): dataclasses.replace(_PAPER, network="jin_signs"),
}
FREE_HAND = Hand(
    Habits(variants=64, open_corner=0.5, loop=0.55, tail=0.8),
    degrees=10,
    slant=0.1,
    shear=0.28,
    log_aspect=0.28,
    perspective=0.15,
    warps=(0.11, 0.04, 0.01),
    half_width=(0.08, 0.23),
    pressure=0.045,
    max_gap=0.25,
)
COPYING_HAND = Hand(
    Habits(),
    degrees=7,
    slant=0,
    shear=0.15,
    log_aspect=0.25,
    perspective=0.1,
    warps=(0.065, 0.03, 0.01),
    half_width=(0.07, 0.14),
    pressure=0.02,
    max_gap=0.2,
)


@dataclass(frozen=True)
class SyntheticOptions:
    recipe: Literal["fast", "paper"] = hparam("fast", help="paper is the authors' network, augmentation and schedule")
    copies: int = hparam(0, within=(0, None), help="of each object in the training set; 0 is just enough for a batch")


@dataclass(frozen=True)
class TunableOptions(SyntheticOptions):
    split: Literal["official", "dev"] = hparam("official", help="dev evaluates on other real images than the test set")


class SyntheticTask(Dataset):
    """A subclass sets `style` and `n_classes`, and its `load` calls `with_objects`."""

    Options: Any = TunableOptions
    style: Literal["strokes", "pictures"] = "strokes"
    hand = FREE_HAND
    n_classes: int

    def setup(self) -> None:
        self.recipe = recipe_for(self.style, self.options.recipe, self.n_classes)

    def with_objects(self, pictures: Sequence[Image.Image], test: Split, **about: Any) -> Data:
        if self.style == "pictures":
            layers = (signs.fast_layers if self.options.recipe == "fast" else signs.paper_layers)(pictures)
            # As bytes, so that the last digit of another machine's arithmetic leaves the fingerprint alone.
            images, extras = as_bytes(layers[:, 0, :3]), {"layers": as_bytes(layers)}
        else:
            inks = [ink_of(picture) for picture in pictures]
            small = [ink if ink.shape == (strokes.SIZE,) * 2 else fitted(ink, 23, strokes.SIZE) for ink in inks]
            images = as_bytes(np.array(small))[:, None]
            extras = {"masks": np.array([fitted(ink, 52, 64) > 0.48 for ink in inks])}
        rows = np.tile(np.arange(len(pictures)), self.options.copies or self.recipe.batch_size // len(pictures))
        return Data(Split(images, rows, rows=rows), test, extras=extras, **about)

    def composition(self) -> Composition:
        fast = self.options.recipe == "fast"
        if self.style == "pictures":
            layers = self.data.extras["layers"] / np.float32(255)
            return signs.PhotographedSigns(layers) if fast else signs.PaperSigns(layers)
        if not fast:
            return strokes.PaperStrokes(self.data.train.images)
        masks, habits = self.data.extras["masks"], self.hand.habits
        key = (PEN_VERSION, array_digest(masks), dataclasses.asdict(habits))
        maps = cached("pen", key, lambda _: {"maps": np.array([distance_maps(mask, habits) for mask in masks])})
        return strokes.Handwriting(maps["maps"], self.hand)

    def image_format(self) -> ImageFormat:
        if self.style == "strokes":
            return InkFormat(strokes.SIZE, channels=1)
        return photograph_format(self.options.recipe)

    def preprocess(self, x: Tensor) -> Tensor:
        return signs.equalised(x) if (self.style, self.options.recipe) == ("pictures", "paper") else x


def recipe_for(style: str, name: str, n_classes: int) -> Recipe:
    """A batch holds every class equally often."""
    recipe = RECIPES[style, name]
    rounds = 5 if name == "paper" else math.ceil(recipe.batch_size / n_classes)
    return dataclasses.replace(recipe, batch_size=rounds * n_classes)


def photograph_format(recipe: str) -> ImageFormat:
    return ImageFormat(signs.FAST_SIZE if recipe == "fast" else signs.PAPER_SIZE)


def authors_objects(data_dir: Path, archive: str, folder: str, count: int, suffix: str) -> list[Image.Image]:
    """The pictures 0 to `count - 1` of a folder of the authors' repository, from a zip file or an unpacked copy."""
    unpacked = data_dir / "synthetic" / Path(folder).name
    source = unpacked.with_name(archive) if unpacked.with_name(archive).exists() else unpacked
    if not source.exists():
        _download(data_dir, folder, [f"{k}{suffix}" for k in range(count)], unpacked)
    files = {file.path.stem: file for file in list_pictures(source)}
    if missing := [str(k) for k in range(count) if str(k) not in files]:
        raise UserError(f"{source} has no picture of class {', '.join(missing)}; delete it to download it again")
    return [read_object(files[str(k)], str(k)) for k in range(count)]


def _download(data_dir: Path, folder: str, names: Sequence[str], target: Path) -> None:
    """The folder gets its name once it is whole."""
    partial = target.with_name(f"{target.name}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(target.with_name(f".{target.name}.lock")):
            if not target.exists():
                sources = (Source(f"synthetic/{partial.name}/{name}", [f"{AUTHORS}/{folder}/{name}"]) for name in names)
                digests = b"".join(hashlib.sha256(source.get(data_dir).read_bytes()).digest() for source in sources)
                if hashlib.sha256(digests).hexdigest() != CHECKSUMS[folder]:
                    shutil.rmtree(partial)
                    raise UserError(f"the pictures from {AUTHORS}/{folder} have the wrong checksum")
                partial.rename(target)
    except (UserError, OSError) as error:
        cause = str(error).partition(". Put it")[0]
        raise UserError(
            f"{cause}. Copy the folder {folder} of github.com/charlesjin/synthetic_data to {target} by hand, or give "
            "another --data_dir"
        ) from None
