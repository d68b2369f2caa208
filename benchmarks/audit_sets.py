"""Folders of real photographs with a known shortcut, or with none, on which benchmarks/audit.py scores the audit.

The audit was developed on the half `dev` and is reported on the half `report`. They differ in their pictures, classes,
colours and marks. Waterbirds has the same training pictures in both; `dev` scores on its validation set.
"""

import csv
import itertools
import random
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

STYLES = ("photo", "art_painting", "cartoon", "sketch")
PACS_CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
SIDE = 224
Paint = Callable[[Image.Image, int], Image.Image]


class Picture(NamedTuple):
    file: Path
    label: str
    context: int = 0
    conflicts: bool = False


@dataclass
class PictureSet:
    train: list[Picture]
    test: list[Picture]
    paint: Paint | None = None

    def write(self, folder: Path) -> dict[str, list[Picture]]:
        """Plain class folders whose names tell nothing of the context. Returns the pictures at their new places."""
        written: dict[str, list[Picture]] = {"train": [], "test": []}
        for part, pictures in (("train", self.train), ("test", self.test)):
            for number, picture in enumerate(random.Random(0).sample(pictures, len(pictures))):
                suffix = ".jpg" if self.paint else picture.file.suffix
                target = folder / part / picture.label / f"{number:05}{suffix}"
                written[part].append(picture._replace(file=target))
                if target.exists():
                    continue
                target.parent.mkdir(parents=True, exist_ok=True)
                if self.paint:
                    opened = Image.open(picture.file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
                    self.paint(opened, picture.context).save(target, quality=92)
                else:
                    shutil.copyfile(picture.file, target)
        return written


class Photographs:
    def __init__(self, root: Path, half: str) -> None:
        self.root, self.is_dev = root, half == "dev"

    def pacs(self, label: str, *styles: str) -> list[Path]:
        files = [file for style in styles for file in sorted((self.root / "pacs" / style / label).iterdir())]
        return [file for file in files if zlib.crc32(f"{label}/{file.name}".encode()) % 2 != self.is_dev]

    def cifar(self, label: str, count: int) -> list[Path]:
        return sorted((self.root / "cifar10" / ("train" if self.is_dev else "test") / label).glob("*.png"))[:count]

    def waterbirds(self) -> PictureSet:
        parts: dict[str, list[Picture]] = {"0": [], "1": [], "2": []}
        with open(self.root / "waterbirds" / "metadata.csv", newline="") as file:
            for row in csv.DictReader(file):
                label, place = ("landbird", "waterbird")[int(row["y"])], int(row["place"])
                path = self.root / "waterbirds" / row["img_filename"]
                parts[row["split"]].append(Picture(path, label, place, row["y"] != row["place"]))
        return PictureSet(parts["0"], parts["1" if self.is_dev else "2"])

    def pets(self, against: int) -> PictureSet:
        """Of 600 dark cats and 600 bright dogs, `against` of each have the other coat (Kim et al., CVPR 2019)."""
        folder, train, test = self.root / "dogs_and_cats", [], []
        for (coat, shade), (own, label) in itertools.product(enumerate(("dark", "bright")), enumerate(("cat", "dog"))):
            names = [name for name in (folder / f"list_{shade}.txt").read_text().split() if name.startswith(label)]
            names = [name for name in names if zlib.crc32(name.encode()) % 2 != self.is_dev]
            pictures = [Picture(folder / "train" / name, label, coat, coat != own) for name in names]
            test += pictures[:100]
            train += pictures[100:][: 600 - against if coat == own else against]
        return PictureSet(train, test)

    def unlabelled(self) -> dict[str, PictureSet]:
        """Sets with a known shortcut and no list of the pictures that go against it."""
        bar = sorted((self.root / "bar" / "train").iterdir())
        scans = sorted((self.root / "xrays").glob("*/*"))
        return {
            "BAR": PictureSet([Picture(file, file.name.rpartition("_")[0]) for file in bar], []),
            "Chest X-rays": PictureSet([Picture(file, file.parent.name) for file in scans], []),
        }

    def biased(self) -> dict[str, PictureSet]:
        paintings = {label: self.pacs(label, "photo", "art_painting") for label in PACS_CLASSES}
        if self.is_dev:
            animals = {label: self.cifar(label, 280) for label in ("bird", "cat", "deer", "dog")}
            vehicles = {label: self.cifar(label, 280) for label in ("airplane", "ship", "truck")}
            return {
                "tint": planted(animals, tint(["red", "lime", "blue", "yellow"], 0.2)),
                "faint tint": planted(dict(list(animals.items())[1::2]), tint(["orange", "skyblue"], 0.12)),
                "corner mark": planted(vehicles, corner_mark(["red", "blue", "white"], "square")),
                "watermark": planted(paintings, watermark("(c) photo"), usual=[0, 0, 0, 0, 1, 0, 0]),
                "style": self.styled({"dog": "photo", "elephant": "cartoon", "giraffe": "sketch", "horse": STYLES[1]}),
                "two styles": self.styled({"dog": "sketch", "horse": "cartoon"}),
            }
        animals = {label: self.cifar(label, 400) for label in ("cat", "deer", "dog", "frog", "horse")}
        pets = {label: self.cifar(label, 500) for label in ("cat", "dog")}
        return {
            "tint": planted(animals, tint(["magenta", "cyan", "orange", "green", "navy"], 0.2)),
            "corner mark": planted(
                {label: paintings[label] for label in ("dog", "elephant", "giraffe", "horse")},
                corner_mark(["yellow", "magenta", "cyan", "black"], "disc"),
            ),
            "watermark": planted(pets, watermark("SAMPLE"), usual=[1, 0]),
            "style": self.styled({"dog": "cartoon", "elephant": "sketch", "horse": STYLES[1], "person": "photo"}),
        }

    def styled(self, style_of: dict[str, str]) -> PictureSet:
        """Each class is mostly in its own style, and one picture in twenty is in another class's."""
        train, test, styles = [], [], list(style_of.values())
        for (label, own), style in itertools.product(style_of.items(), styles):
            files = self.pacs(label, style)
            random.Random(0).shuffle(files)
            pictures = [Picture(file, label, styles.index(style), style != own) for file in files]
            n_usual = len(self.pacs(label, own)) - 30
            test += pictures[:30]
            train += pictures[30:][: n_usual if style == own else max(1, round(n_usual / 19 / (len(styles) - 1)))]
        return PictureSet(train, test)

    def unbiased(self) -> Iterator[tuple[str, PictureSet]]:
        """Photographs as they are, and pictures whose style, tint or background is spread evenly over the classes."""
        for style in STYLES:
            yield f"PACS {style}", unplanted({label: self.pacs(label, style)[:100] for label in PACS_CLASSES})
        for labels in (("dog", "horse"), ("elephant", "giraffe", "person")):
            mixed = {label: [file for style in STYLES for file in self.pacs(label, style)[:70]] for label in labels}
            yield f"PACS, four styles: {', '.join(labels)}", unplanted(mixed)
        names = sorted(path.name for path in (self.root / "cifar10" / "test").iterdir() if path.is_dir())
        for labels in (names, ("cat", "dog"), ("automobile", "truck"), ("deer", "horse"), ("bird", "frog", "ship")):
            title = "CIFAR-10" + ("" if labels is names else f": {', '.join(labels)}")
            yield title, unplanted({label: self.cifar(label, 200) for label in labels})
        birds = self.waterbirds().test
        yield "Waterbirds, backgrounds even", PictureSet(birds[::2] if len(birds) > 2000 else birds, [])
        for name in ("tint", "corner mark"):
            spread = self.biased()[name]
            yield f"{name}, spread evenly", PictureSet(spread.test, [], spread.paint)


def planted(files: dict[str, list[Path]], paint: Paint, usual: Sequence[int] = ()) -> PictureSet:
    """Three pictures in ten are for testing, in every context alike. Of the rest, one in twenty conflicts."""
    usual = usual or range(len(files))
    train, test, generator = [], [], random.Random(0)
    for (label, members), own in zip(files.items(), usual, strict=True):
        members, n_test = generator.sample(members, len(members)), len(members) * 3 // 10
        contexts, others = sorted(set(usual)), sorted(set(usual) - {own})
        for number, file in enumerate(members[:n_test]):
            context = contexts[number % len(contexts)]
            test.append(Picture(file, label, context, context != own))
        for number, file in enumerate(members[n_test:]):
            context = generator.choice(others) if number % 20 == 0 else own
            train.append(Picture(file, label, context, context != own))
    return PictureSet(train, test, paint)


def unplanted(files: dict[str, list[Path]]) -> PictureSet:
    return PictureSet([Picture(file, label) for label, members in files.items() for file in members], [])


def tint(colours: Sequence[str], strength: float) -> Paint:
    return lambda picture, context: Image.blend(picture, Image.new("RGB", picture.size, colours[context]), strength)


def corner_mark(colours: Sequence[str], shape: str) -> Paint:
    def paint(picture: Image.Image, context: int) -> Image.Image:
        pen = ImageDraw.Draw(picture)
        if shape == "square":
            pen.rectangle((4, 4, 24, 24), fill=colours[context])
        else:
            pen.ellipse((SIDE - 32, SIDE - 32, SIDE - 8, SIDE - 8), fill=colours[context])
        return picture

    return paint


def watermark(text: str) -> Paint:
    def paint(picture: Image.Image, context: int) -> Image.Image:
        if context:
            font = ImageFont.load_default(18)
            ImageDraw.Draw(picture).text((8, SIDE - 28), text, "white", font, stroke_width=1, stroke_fill="black")
        return picture

    return paint
