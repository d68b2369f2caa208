"""The base of DomainBed's sets of pictures, which are sorted as DOMAIN/CLASS/picture."""

import dataclasses
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Data, Framing, ImageFormat, PictureDataset, Recipe, UserError, hparam
from cagl_bench.examples.listing import SPLIT_NAMES, Example
from cagl_bench.sources.files import SourceFile
from cagl_bench.sources.pictures import is_picture
from cagl_bench.vision.colour import domain_augmentation

from . import recipes
from .held_out import DomainBenchmark

IMAGE_SIZES = {"paper": 224, "fast": 32, "domainbed": 224}


class DomainPictures(PictureDataset, DomainBenchmark):
    """A subclass names its `domains` and overrides `examples`."""

    @dataclass(frozen=True)
    class Options(DomainBenchmark.Options):
        recipe: Literal["fast", "domainbed"] = hparam("fast", help="a small CNN, or DomainBed's ResNet-50 and budget")
        image_size: int | None = hparam(None, within=(8, 1024), help="32 for fast and 224 for domainbed, unless given")
        batch_norm: Literal["live", "frozen"] | None = hparam(None, help="live for fast and frozen for domainbed")
        # DomainBed reads cut files without complaint, so its users' folders may hold some.
        skip_corrupt: bool = hparam(True, help="leave out pictures that cannot be read, and say so under the table")

    official_counts: ClassVar[Sequence[int]]
    """How many pictures a whole copy may have."""
    largest_stored: ClassVar[int] = 224
    domainbed: ClassVar[recipes.DomainBedRecipe] = recipes.for_pictures()

    def setup(self) -> None:
        if self.options.recipe == "domainbed":
            self.domainbed.give_to(self)
        else:
            self.recipe = self.own_recipe()
        self.recipe = dataclasses.replace(self.recipe, batch_norm=self.options.batch_norm or self.recipe.batch_norm)
        self.size: int = self.options.image_size or IMAGE_SIZES[self.options.recipe]

    def own_recipe(self) -> Recipe:
        return recipes.FAST_FOR_PICTURES

    def image_format(self) -> ImageFormat:
        """A small picture is stored larger than the network sees it, so that a crop is as sharp as the whole."""
        return ImageFormat(max(self.size, min(self.size * 3 // 2, self.largest_stored)))

    def framing(self) -> Framing:
        return Framing("squash", 1.0, "domainbed")

    def preprocess(self, x: Tensor) -> Tensor:
        return F.interpolate(x, self.size, mode="bilinear", antialias=True)

    def augment(self, x: Tensor) -> Tensor:
        return domain_augmentation(x, self.size)

    def examples(self) -> list[Example]:
        raise NotImplementedError

    def load_domains(self) -> Data:
        examples = self.examples()
        data = self.decoded(examples, self.held_out if self.setting else (), self.domains)
        if len(examples) in self.official_counts:
            return data
        note = f"This copy has {len(examples):,} pictures; DomainBed's {self.name} has {self.official_counts[0]:,}."
        return data.replace(official=False, notes=[*data.notes, note])

    def sorted_examples(self, files: Iterable[SourceFile], source: Path) -> list[Example]:
        """The pictures DOMAIN/CLASS/..., under whatever top folder, in an order that is the same for every layout."""
        advice = (
            f"it must hold one copy of {self.name}, as DOMAIN/CLASS/picture with the domains "
            f"{', '.join(self.domains)}. Mend it, or read another layout as ImageFolder:root=FOLDER"
        )
        spellings = zip((*self.domains, *self.short_names), (*self.domains, *self.domains), strict=True)
        domain_of = {_plain(spelling): domain for spelling, domain in spellings}
        found, folders = [], set()
        for file in (file for file in files if is_picture(file.name)):
            parts = file.name.split("/")
            depth = next((k for k, part in enumerate(parts[:-2]) if _plain(part) in domain_of), None)
            # A folder within `train` is a class; a picture there is of DomainNet's class of that name.
            if depth is None or (parts[depth + 1].lower() in SPLIT_NAMES and len(parts) > depth + 3):
                raise UserError(f"{source} holds the stray picture {file.name}; {advice}")
            domain = domain_of[_plain(parts[depth])]
            folders.add((domain, "/".join(parts[: depth + 1])))
            found.append(Example(file, domain, sys.intern(parts[depth + 1]), domain))
        present = [domain for domain, _ in folders]
        if missing := [domain for domain in self.domains if domain not in present]:
            raise UserError(f"{source} has no pictures of {', '.join(missing)}; {advice}")
        if twice := [domain for domain in self.domains if present.count(domain) > 1]:
            raise UserError(f"{source} has two folders of {twice[0]}; {advice}")
        return sorted(found, key=lambda example: (self.domains.index(example.part), example.label, example.file.name))


def _plain(name: str) -> str:
    return re.sub(r"[ _-]", "", name.lower())
