"""Biased Action Recognition (Nam et al., NeurIPS 2020): six actions, trained in typical places and tested in others.

Qi et al. move some test images into training to reach a ratio. The paper does not say which, so the
images are drawn here, from every class in proportion, unless `root` holds the authors' lists.
"""

import dataclasses
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cagl_bench import Data, Dataset, Framing, ImageFormat, Recipe, Source, Split, UserError, hparam, register_dataset
from cagl_bench.errors import describe
from cagl_bench.sources.cache import cached
from cagl_bench.sources.files import SourceFile, list_pictures, stamp
from cagl_bench.vision.geometry import center_crop, random_resized_crop
from cagl_bench.vision.rand_augment import rand_augment

from .biased.contexts import DEV_NOTE, generator, withheld_for_development

CLASSES = ["climbing", "diving", "fishing", "pole vaulting", "racing", "throwing"]
COMMIT = "1364b0a77f64e3d885db3f9c0eb0b1d837cad549"
SOURCE = Source(
    "bar/BAR.zip",
    [f"https://github.com/alinlab/BAR/archive/{COMMIT}.zip", f"https://codeload.github.com/alinlab/BAR/zip/{COMMIT}"],
    alternatives=[
        *(f"{place}BAR{end}" for place in ("bar/", "") for end in (".zip", "-master.zip", "-master", f"-{COMMIT}")),
        *("bar/BAR", "bar/train", "BAR/train"),
    ],
)
# GitHub's archives have no stable checksum, so the release is known by a hash of its pictures, joined by name.
OFFICIAL_SHA256 = "a2b422256307d44c2f27ac833ecaafd0cd0c9c5faede8783b0fbd1e149280ce5"
PAPER = Recipe(
    network="qi_resnet18", normalize="cifar", batch_size=64, epochs=250, warmup=0.04, cosine=True, evaluate_after=0.8
)
RECIPES = {"paper": PAPER, "fast": dataclasses.replace(PAPER, network="tiny_cnn", lr=3e-3, epochs=30)}
IMAGE_SIZES = {"paper": 224, "fast": 32}
MIN_CROP_AREA = {"paper": 0.08, "fast": 0.5}


@register_dataset("BAR")
class BAR(Dataset):
    """Photographs of actions, whose usual places give the class away."""

    @dataclass(frozen=True)
    class Options:
        ratio: float = hparam(99.0, within=(50, 100), help="typical training images, in percent; 100 is the original")
        recipe: Literal["fast", "paper"] = hparam("fast", help="a small CNN, or the paper's ResNet-18")
        image_size: int | None = hparam(None, within=(8, 1024), help="by default 32 (fast) or 224 (paper)")
        split: Literal["official", "dev"] = hparam("official", help="dev evaluates on withheld training images")
        data_seed: int = hparam(0, help="moves other test images into training")
        root: Path | None = hparam(None, help="a copy of BAR, with IRMCon's lists (dataset0.05.torch) if it has any")
        validation: Literal["random", "first"] = hparam(
            "random", help="which fifth of the test images selects; IRMCon's code takes the first", added=True
        )

    setting_option, standard_settings = "ratio", (99, 95)

    def setup(self) -> None:
        self.recipe = RECIPES[self.options.recipe]
        self.size = self.options.image_size or IMAGE_SIZES[self.options.recipe]

    def image_format(self) -> ImageFormat:
        return ImageFormat(round(self.size * 246 / 224), "crop")

    def framing(self) -> Framing:
        return Framing("crop", 224 / 246, "flip")

    def augment(self, x: Tensor) -> Tensor:
        return rand_augment(random_resized_crop(x, MIN_CROP_AREA[self.options.recipe], self.size, flip=True))

    def preprocess(self, x: Tensor) -> Tensor:
        return center_crop(x, self.size)

    def load(self) -> Data:
        options = self.options
        files = _pictures(options.root or SOURCE.get(self.data_dir))
        everything = Split(self.read_pictures(files).images, [_label(file) for file in files])
        if options.root and options.ratio < 100 and any(options.root.glob("dataset*.torch")):
            train, test = map(everything.subset, _listed(options.root, options.ratio, files))
            notes = ["Split by IRMCon's released lists."]
        else:
            in_train = np.array([file.path.parent.name == "train" for file in files])
            in_train[self.moved(everything.labels, in_train)] = True
            train, test, notes = everything.subset(in_train), everything.subset(~in_train), []
        if options.split == "dev":
            withheld = withheld_for_development(train.labels, 1 / 5)
            train, test = train.subset(~withheld), train.subset(withheld)
            notes += [DEV_NOTE, "Those images are as biased as the training set."]
        val = None
        if options.validation == "first":
            is_first = np.arange(len(test)) < len(test) // 5
            val, test = test.subset(is_first), test.subset(~is_first)
            notes.append("Validation is the first fifth of the test list, whose classes may be far from even.")
        official = cached("bar", stamp(*files), lambda _: {"sha256": _sha256(files)})["sha256"] == OFFICIAL_SHA256
        return Data(train, test, CLASSES, val=val, official=official, notes=notes)

    def moved(self, labels: np.ndarray, in_train: np.ndarray) -> np.ndarray:
        """The test images that go into training. A lower ratio moves these and more."""
        ratio, pool = (
            self.options.ratio,
            generator("bar", self.options.data_seed).permutation(np.flatnonzero(~in_train)),
        )
        count = round(in_train.sum() * (100 - ratio) / ratio)
        if count >= len(pool):
            raise UserError(f"BAR at ratio {ratio:g} needs {count} of its {len(pool)} test images; raise the ratio")
        place_in_class = np.zeros(len(pool))
        for k in np.unique(labels[pool]):
            members = labels[pool] == k
            place_in_class[members] = (np.arange(members.sum()) + 0.5) / members.sum()
        return pool[place_in_class.argsort(kind="stable")[:count]]


def _pictures(source: Path) -> list[SourceFile]:
    source = source.parent if source.name == "train" else source
    files = [f for f in list_pictures(source) if f.path.parent.name in ("train", "test")]
    if {file.path.parent.name for file in files} != {"train", "test"}:
        raise UserError(f"{source} needs pictures in both train/ and test/; get it again from {SOURCE.urls[0]}")
    if len({file.path.parent.parent for file in files}) > 1:
        raise UserError(f"{source} holds several copies of train/ and test/; keep one, or name one with root=DIR")
    return files


def _sha256(files: list[SourceFile]) -> str:
    checksum = hashlib.sha256()
    for file in files:
        checksum.update(file.read())
    return checksum.hexdigest()


def _label(file: SourceFile) -> int:
    name = re.sub(r"_\d+$", "", file.path.stem).replace("_", " ")
    if name not in CLASSES:
        raise UserError(f"{file} is not named CLASS_NUMBER, with a class of {', '.join(CLASSES)}; rename or remove it")
    return CLASSES.index(name)


def _listed(root: Path, ratio: float, files: list[SourceFile]) -> list[np.ndarray]:
    """The positions in `files` of the authors' training and test images."""
    path = root / f"dataset{1 - ratio / 100:.6g}.torch"
    positions = {file.path.parts[-2:]: position for position, file in enumerate(files)}
    try:
        lists = torch.load(path, weights_only=True)
        return [
            np.array([positions[PurePosixPath(n).parts[-2:]] for n in lists[part][0]]) for part in ("train", "test")
        ]
    except Exception as error:  # a damaged pickle can raise almost anything
        cause = describe(error).splitlines()[0]
        raise UserError(f"cannot use the lists in {path} ({cause}); restore it, or choose another ratio") from None
