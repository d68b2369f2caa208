"""German traffic signs (Stallkamp et al., IJCNN 2011), learnt from pictograms or from photographs."""

import csv
import dataclasses
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
from torch import Tensor

from cagl_bench import Data, Dataset, ImageFormat, Source, Split, UserError, hparam, register_dataset
from cagl_bench.sources.decode import decode_pictures
from cagl_bench.sources.files import SourceFile, list_files, list_pictures
from cagl_bench.sources.pictures import is_picture

from .biased.contexts import DEV_NOTE, withheld_for_development
from .rendering import effects as fx
from .rendering.signs import equalised
from .rendering.synthetic import SyntheticTask, authors_objects, photograph_format

N_CLASSES, N_TRAIN, N_TEST = 43, 39_209, 12_630
CLASSES = [str(k) for k in range(N_CLASSES)]
LABEL_FILE = "GT-final_test.csv"
REDUCED_NOTE = "The GTSRB photographs are a re-encoded or reduced copy."


def _source(name: str, md5: str, *alternatives: str) -> Source:
    url = f"https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/{name}"
    return Source(f"gtsrb/{name}", [url], md5, [f"gtsrb/{alternative}" for alternative in alternatives])


TRAIN = _source(
    "GTSRB_Final_Training_Images.zip",
    "f33fd80ac59bff73c82d25ab499e03a3",
    *("GTSRB/Final_Training", "GTSRB-Training_fixed.zip", "GTSRB/Training", "GTSRB_train_subset.zip"),
)
TEST = _source("GTSRB_Final_Test_Images.zip", "c7e4e6327067d32654124b0fe9e82185", "GTSRB/Final_Test", "GTSRB_test.zip")
TEST_LABELS = _source("GTSRB_Final_Test_GT.zip", "fe31e9c9270bbcd7b84b7f21a9d9d9e5", LABEL_FILE)


def training_photographs(data_dir: Path, image_format: ImageFormat) -> tuple[Split, bool]:
    """The frames of a track show one physical sign, so they share a unit."""
    source = TRAIN.get(data_dir)
    files = [file for file in list_pictures(source) if file.path.parent.name.isdigit()]
    labels = [int(file.path.parent.name) for file in files]
    tracks = [f"{label}/{file.path.stem.partition('_')[0]}" for label, file in zip(labels, files, strict=True)]
    return _photographs(source, files, labels, image_format, N_TRAIN, np.unique(tracks, return_inverse=True)[1])


def official_photographs(data_dir: Path, image_format: ImageFormat) -> tuple[Split, bool]:
    source = TEST.get(data_dir)
    everything = list_files(source)
    files, label_of = [file for file in everything if is_picture(file.name)], _test_labels(data_dir, everything)
    if unlabelled := [file for file in files if file.path.stem not in label_of]:
        raise UserError(f"{LABEL_FILE} has no label for {unlabelled[0]}; remove that file, or get the labels again")
    return _photographs(source, files, [label_of[file.path.stem] for file in files], image_format, N_TEST)


def _test_labels(data_dir: Path, beside_images: list[SourceFile]) -> dict[str, int]:
    tables = [file for file in beside_images if file.path.name == LABEL_FILE]
    if not tables:
        path = TEST_LABELS.get(data_dir)
        files = [SourceFile(path.name, str(path))] if path.suffix == ".csv" else list_files(path)
        tables = [file for file in files if file.path.name == LABEL_FILE]
    try:
        rows = csv.DictReader(tables[0].read().decode("utf-8-sig").splitlines(), delimiter=";")
        return {PurePosixPath(row["Filename"]).stem: int(row["ClassId"]) for row in rows}
    except (IndexError, KeyError, TypeError, ValueError):
        place = tables[0] if tables else data_dir / TEST_LABELS.path
        raise UserError(f"{place} holds no table of Filename and ClassId; delete it to download it again") from None


def _photographs(
    source: Path,
    files: list[SourceFile],
    labels: list[int],
    image_format: ImageFormat,
    official_count: int,
    tracks: np.ndarray | None = None,
) -> tuple[Split, bool]:
    """The photographs, and whether they are the official ones."""
    if not files:
        raise UserError(f"{source} holds no GTSRB photographs; delete it to download them again")
    official = len(files) == official_count and all(file.path.suffix == ".ppm" for file in files)
    return Split(decode_pictures(files, image_format).images, labels, units=tracks), official


def _notes(official: bool, split: str) -> list[str]:
    return [*([] if official else [REDUCED_NOTE]), *([DEV_NOTE] if split == "dev" else [])]


@register_dataset("PictoGTSRB")
class PictoGTSRB(SyntheticTask):
    """43 pictograms for training, and photographs of real traffic signs for testing."""

    style, n_classes = "pictures", N_CLASSES

    def setup(self) -> None:
        super().setup()
        if self.options.recipe == "fast":
            changes: dict[str, Any] = {"network": "deep_sign_cnn", "steps": 3500, "dropout": 0.3, "weight_decay": 3e-4}
            self.recipe = dataclasses.replace(self.recipe, **changes)

    def load(self) -> Data:
        pictograms = authors_objects(self.data_dir, "picto.zip", "gtsrb/data/Picto", N_CLASSES, ".jpg")
        read = training_photographs if self.options.split == "dev" else official_photographs
        test, official = read(self.data_dir, self.image_format())
        notes = _notes(official, self.options.split)
        return self.with_objects(pictograms, test, classes=CLASSES, official=official, notes=notes)


@register_dataset("GTSRB")
class GTSRB(Dataset):
    """Real photographs for training too, with PictoGTSRB's network and schedule: the paper's real2sim model."""

    @dataclasses.dataclass(frozen=True)
    class Options:
        recipe: Literal["fast", "paper"] = hparam("fast", help="paper is the network and schedule of Jin and Rinard")
        split: Literal["official", "dev"] = hparam("official", help="dev evaluates on withheld training tracks")

    def setup(self) -> None:
        self.recipe = self.synthetic_twin().recipe

    def synthetic_twin(self) -> Dataset:
        return PictoGTSRB(vars(self.options), self.data_dir)

    def image_format(self) -> ImageFormat:
        return photograph_format(self.options.recipe)

    def load(self) -> Data:
        train, official = training_photographs(self.data_dir, self.image_format())
        if self.options.split == "dev":
            assert train.units is not None
            _, first_frames = np.unique(train.units, return_index=True)
            withheld = withheld_for_development(train.labels[first_frames], 1 / 5)[train.units]
            train, test = train.subset(~withheld), train.subset(withheld)
        else:
            test, official_test = official_photographs(self.data_dir, self.image_format())
            official = official and official_test
        return Data(train, test, CLASSES, official=official, notes=_notes(official, self.options.split))

    def preprocess(self, x: Tensor) -> Tensor:
        return equalised(x) if self.options.recipe == "paper" else x

    def augment(self, x: Tensor) -> Tensor:
        x = fx.look_up(x, fx.random_affine(x, degrees=10, shift=0.06, scale=(0.85, 1.15), shear=6), "border")
        return self.preprocess((x * fx.normal(x, 0.1, 3, 1, 1).exp()).clamp(0, 1))
