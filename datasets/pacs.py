"""PACS (Li et al., ICCV 2017): seven classes in four styles, one of which is held out."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import (
    Data,
    DomainDataset,
    Framing,
    ImageFormat,
    PictureDataset,
    Recipe,
    Source,
    UserError,
    hparam,
    register_dataset,
)
from cagl_bench.pictures.listing import Example
from cagl_bench.sources.files import SourceFile, list_files
from cagl_bench.sources.pictures import is_picture, open_picture
from cagl_bench.vision.colour import domain_augmentation

from .biased.contexts import DEV_NOTE, withheld_for_development

DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
OFFICIAL_COUNT, OFFICIAL_SIDE = 9991, 227
SOURCE = Source(
    "pacs/PACS.zip",
    [
        "https://drive.usercontent.google.com/download?id=1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd&export=download&confirm=t",
        # Drive often refuses. GitHub's archives have no stable checksum, but this one is of a fixed commit.
        "https://github.com/MachineLearning2020/Homework3-PACS/archive/d586a6cf3db84896fb6cc465c7bf51bdaf6d65d8.zip",
    ],
    alternatives=("pacs/PACS", "pacs/kfold", "PACS/kfold", "PACS.zip", "PACS", "kfold"),
)

IMAGE_SIZES = {"paper": 224, "fast": 32}
RECIPES = {
    # The released code of Qi et al. keeps BatchNorm in evaluation mode, although the weights start at random.
    "paper": Recipe(
        network="resnet18", batch_norm="frozen", normalize="imagenet", weight_decay=5e-5, epochs=100, evaluations=100
    ),
    "fast": Recipe(
        network="cnn",
        normalize="imagenet",
        lr=1e-2,
        weight_decay=5e-5,
        batch_size=16,
        batches="per_domain",
        steps=1800,
        warmup=0.05,
        cosine=True,
        evaluations=5,
    ),
}


@register_dataset("PACS")
class PACS(PictureDataset, DomainDataset):
    """Photos, paintings, cartoons and sketches: train from scratch on three, and test on the fourth."""

    @dataclass(frozen=True)
    class Options(DomainDataset.Options):
        recipe: Literal["fast", "paper"] = hparam("fast", help="a small CNN, or the ResNet-18 of Qi et al.")
        image_size: int | None = hparam(None, within=(8, 1024), help="32 for fast and 224 for paper, unless given")
        batch_norm: Literal["live", "frozen"] | None = hparam(None, help="live for fast and frozen for paper")
        skip_corrupt: bool = hparam(False, help="leave out pictures that cannot be read")
        split: Literal["official", "dev"] = hparam("official", help="dev evaluates on the training domains", added=True)

    def setup(self) -> None:
        recipe = RECIPES[self.options.recipe]
        self.recipe = dataclasses.replace(recipe, batch_norm=self.options.batch_norm or recipe.batch_norm)
        self.size: int = self.options.image_size or IMAGE_SIZES[self.options.recipe]

    def domain_names(self) -> Sequence[str]:
        return DOMAINS

    def image_format(self) -> ImageFormat:
        """Stored larger than the network sees it, so that a crop is as sharp as a whole picture."""
        return ImageFormat(max(self.size, min(self.size * 3 // 2, OFFICIAL_SIDE)))

    def framing(self) -> Framing:
        return Framing("squash", 1.0, "domainbed")

    def preprocess(self, x: Tensor) -> Tensor:
        return F.interpolate(x, self.size, mode="bilinear", antialias=True)

    def augment(self, x: Tensor) -> Tensor:
        return domain_augmentation(x, self.size)

    def load(self) -> Data:
        data = super().load()
        if self.options.split == "official":
            return data
        train = data.train
        withheld = withheld_for_development(train.labels + len(CLASSES) * train.contexts, 1 / 5)  # type: ignore[operator]
        notes = [*data.notes, DEV_NOTE, "Those images are of the training domains, so they show no shift."]
        return data.replace(train=train.subset(~withheld), test=train.subset(withheld), notes=notes)

    def load_domains(self) -> Data:
        files = _pictures(SOURCE.get(self.data_dir))
        places = (file.name.split("/")[-3:-1] for file in files)
        examples = [Example(file, domain, label, domain) for file, (domain, label) in zip(files, places, strict=True)]
        data = self.decoded(examples, self.held_out if self.setting else (), DOMAINS, CLASSES)
        side = open_picture(files[data.train.rows[0]].read()).width
        if (len(files), side) == (OFFICIAL_COUNT, OFFICIAL_SIDE):
            return data
        note = f"This copy has {len(files):,} pictures of {side} pixels; PACS has 9,991 of 227."
        return data.replace(official=False, notes=[*data.notes, note])


def _pictures(source: Path) -> list[SourceFile]:
    """The files DOMAIN/CLASS/NAME, under whatever top folder: the official archive's is kfold."""
    files = [file for file in list_files(source) if is_picture(file.name)]
    advice = "it must hold one copy of PACS, as DOMAIN/CLASS/picture. Mend it, or delete it to download it again"
    found, tops = set(), set()
    for file in files:
        *top, domain, label, _ = ("", "", *file.name.split("/"))
        if domain not in DOMAINS or label not in CLASSES:
            raise UserError(f"{source} holds the stray picture {file.name}; {advice}")
        found.add(domain)
        tops.add(tuple(top))
    if missing := [domain for domain in DOMAINS if domain not in found]:
        raise UserError(f"{source} has no pictures of {', '.join(missing)}; {advice}")
    if len(tops) > 1:
        raise UserError(f"{source} has pictures under {len(tops)} different top folders; {advice}")
    return files
