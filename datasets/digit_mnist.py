"""Digit → MNIST (Jin and Rinard, NeurIPS 2021)."""

from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, Split, hparam, register_dataset

from .biased.contexts import DEV_NOTE
from .biased.digits import CLASSES, mnist
from .rendering.cutouts import draw_character
from .rendering.synthetic import SyntheticTask, TunableOptions, authors_objects


@register_dataset("DigitMNIST")
class DigitMNIST(SyntheticTask):
    """Ten font glyphs for training, and MNIST's handwriting for testing."""

    @dataclass(frozen=True)
    class Options(TunableOptions):
        font: Path | None = hparam(None, help="a TrueType or OpenType file, in place of the authors' glyphs")

    n_classes = len(CLASSES)

    def load(self) -> Data:
        if self.options.font:
            glyphs = [draw_character(digit, self.options.font) for digit in CLASSES]
        else:
            glyphs = authors_objects(self.data_dir, "digit_font.zip", "mnist/data/font", self.n_classes, ".png")
        _, test = mnist(self.data_dir, self.options.split)
        notes = [DEV_NOTE] if self.options.split == "dev" else []
        return self.with_objects(glyphs, Split(test.images[:, None], test.labels), classes=CLASSES, notes=notes)
