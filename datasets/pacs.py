"""PACS (Li et al., ICCV 2017): seven classes in four styles, one of which is held out."""

from dataclasses import dataclass
from typing import Literal

from cagl_bench import Data, DomainDataset, Recipe, Source, UserError, hparam, register_dataset
from cagl_bench.sources.files import list_pictures
from cagl_bench.sources.pictures import open_picture

from .domains import recipes
from .domains.pictures import DomainPictures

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

RECIPES = {
    # The released code of Qi et al. keeps BatchNorm in evaluation mode, although the weights start at random.
    "paper": Recipe(
        network="resnet18", batch_norm="frozen", normalize="imagenet", weight_decay=5e-5, epochs=100, evaluations=100
    ),
    "fast": recipes.FAST_FOR_PICTURES,
}


@register_dataset("PACS")
class PACS(DomainPictures):
    """Photos, paintings, cartoons and sketches: train on three, and test on the fourth."""

    @dataclass(frozen=True)
    class Options(DomainDataset.Options):
        recipe: Literal["fast", "paper", "domainbed"] = hparam(
            "fast", help="a small CNN, that of Qi et al., or DomainBed's"
        )
        image_size: int | None = hparam(None, within=(8, 1024), help="32 for fast and otherwise 224, unless given")
        batch_norm: Literal["live", "frozen"] | None = hparam(None, help="live for fast and otherwise frozen")
        skip_corrupt: bool = hparam(False, help="leave out pictures that cannot be read")
        split: Literal["official", "dev"] = hparam("official", help="dev evaluates on the training domains", added=True)

    domains, short_names, largest_stored = DOMAINS, ("A", "C", "P", "S"), OFFICIAL_SIDE

    def own_recipe(self) -> Recipe:
        return RECIPES[self.options.recipe]

    def load_domains(self) -> Data:
        source = SOURCE.get(self.data_dir)
        examples = self.sorted_examples(list_pictures(source), source)
        files = [example.file for example in examples]
        for file in (example.file for example in examples if example.label not in CLASSES):
            raise UserError(f"{source} holds the stray picture {file.name}; remove it, or get PACS again")
        data = self.decoded(examples, self.held_out if self.setting else (), DOMAINS, CLASSES)
        side = open_picture(files[data.train.rows[0]].read()).width
        if (len(files), side) == (OFFICIAL_COUNT, OFFICIAL_SIDE):
            return data
        note = f"This copy has {len(files):,} pictures of {side} pixels; PACS has 9,991 of 227."
        return data.replace(official=False, notes=[*data.notes, note])
