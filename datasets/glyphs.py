"""The user's own synthetic-to-real task."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from cagl_bench import Data, Recipe, Split, UserError, hparam, register_dataset
from cagl_bench.sources.decode import decode_pictures
from cagl_bench.sources.files import SourceFile, list_pictures

from .rendering.cutouts import alpha_of, read_object
from .rendering.synthetic import SyntheticOptions, SyntheticTask, recipe_for

USAGE = "write Glyphs:objects=DIR,test=DIR"


@register_dataset("Glyphs")
class Glyphs(SyntheticTask):
    """Your own task: one picture a class for training, and real images in class folders for testing."""

    @dataclass(frozen=True)
    class Options(SyntheticOptions):
        objects: Path | None = hparam(None, help="a folder with one picture for each class, named after it")
        test: Path | None = hparam(None, help="a folder with a folder of real images for each class")
        style: Literal["auto", "strokes", "pictures"] = hparam(
            "auto", help="strokes imitates handwriting, pictures a camera; auto takes strokes for one-tone grey objects"
        )
        skip_corrupt: bool = hparam(False, help="leave out test images that cannot be read")

    def setup(self) -> None:
        """The recipe depends on the pictures, so it waits until it is asked for."""

    @functools.cached_property
    def recipe(self) -> Recipe:  # type: ignore[override]
        if self.options.objects is None:
            return recipe_for("strokes", self.options.recipe, 10)
        return recipe_for(self.style, self.options.recipe, len(self.objects))

    @functools.cached_property
    def style(self) -> Literal["strokes", "pictures"]:  # type: ignore[override]
        if self.options.style != "auto":
            return self.options.style
        return "strokes" if all(map(_is_one_grey_tone, self.objects.values())) else "pictures"

    @functools.cached_property
    def objects(self) -> dict[str, Image.Image]:
        files: dict[str, SourceFile] = {}
        for file in self._pictures("objects"):
            if (twin := files.setdefault(file.path.stem, file)) is not file:
                raise UserError(f"class '{file.path.stem}' has two pictures, {twin} and {file}; keep one")
        if len(files) < 2:
            raise UserError(f"{self.options.objects} holds only the class '{min(files)}'; add another picture")
        return {name: read_object(files[name], name) for name in sorted(files)}

    def load(self) -> Data:
        classes, files = list(self.objects), self._pictures("test")
        if loose := [file for file in files if len(file.path.parts) < 2]:
            raise UserError(f"{loose[0]} is in no class folder; move it into the folder of its class")
        # An archive may wrap the class folders in one more.
        tops = {file.path.parts[0] for file in files}
        wrapped = len(tops) == 1 and tops.isdisjoint(classes) and all(len(file.path.parts) > 2 for file in files)
        names = [file.path.parts[wrapped] for file in files]
        if unknown := sorted(set(names) - set(classes)):
            raise UserError(
                f"the test class {', '.join(map(repr, unknown))} has no object in {self.options.objects}; "
                f"add a picture such as '{unknown[0]}.png', or remove the class"
            )
        images, readable, *_ = decode_pictures(files, self.image_format(), skip_corrupt=self.options.skip_corrupt)
        test = Split(images, np.searchsorted(classes, names)[readable], rows=readable)
        notes = [f"Objects are rendered with style={self.style}."]
        if untested := sorted(set(classes) - set(names)):
            notes.append(f"No test images of: {', '.join(untested)}.")
        if skipped := len(files) - len(readable):
            notes.append(f"{skipped} unreadable test images are left out.")
        return self.with_objects(list(self.objects.values()), test, classes=classes, notes=notes)

    def _pictures(self, option: str) -> list[SourceFile]:
        if (folder := getattr(self.options, option)) is None:
            raise UserError(f"Glyphs needs the option '{option}'; {USAGE}")
        files = list_pictures(folder)
        if not files:
            raise UserError(f"{folder} holds no pictures; {USAGE}")
        return files


def _is_one_grey_tone(picture: Image.Image) -> bool:
    """Whether nothing is lost by seeing the object as ink."""
    colours = np.asarray(picture.convert("RGB")).reshape(-1, 3) / 255
    if (alpha := alpha_of(picture)) is not None:
        colours = colours[alpha.ravel() > 0.5 * alpha.max()]
        if colours.std() > 0.15:
            return False
    return bool(np.mean(np.ptp(colours, axis=1) > 0.25) < 0.005)
