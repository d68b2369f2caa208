"""Colored MNIST (Nam et al., NeurIPS 2020), as Qi et al. use it: each class prefers a stroke colour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cagl_bench import Data, hparam, register_dataset

from .biased.authors_files import ReleasedOptions, load_released, released_ratios
from .biased.digits import CLASSES, Digits, bundled_digits
from .biased.painted_digits import DIGITS_RECIPE, PaintedDigits

COLOURS = {
    "orange": (0.983682, 0.312519, 0.168575),
    "yellow": (0.990530, 0.915605, 0.351512),
    "mauve": (0.672964, 0.461070, 0.579808),
    "khaki": (0.783252, 0.831556, 0.601329),
    "cyan": (0.088016, 0.777963, 0.981808),
    "mint": (0.321393, 0.961055, 0.446450),
    "blue": (0.024616, 0.235650, 0.758666),
    "purple": (0.555247, 0.101580, 0.761763),
    "olive": (0.207723, 0.392949, 0.018702),
    "red": (0.833658, 0.202409, 0.266943),
}


@register_dataset("ColoredMNIST")
class ColoredMNIST(PaintedDigits):
    """MNIST with a stroke colour that gives the class away."""

    @dataclass(frozen=True)
    class Options(ReleasedOptions):
        noise: float = hparam(0.005, within=(0, 1), help="the standard deviation of an image's colour")

    context_names = list(COLOURS)
    side = 28

    def settings(self) -> Sequence[float]:
        return released_ratios(self.options.root, self.side) if self.options.root else self.standard_settings

    def load(self) -> Data:
        if self.options.root:
            return load_released(self.options.root, self.options.ratio, self.side, CLASSES)
        return super().load()

    def paint(self, grey: np.ndarray, contexts: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        colours = np.array(list(COLOURS.values()))[contexts] + self.options.noise * random.randn(len(grey), 3)
        return (grey[:, None] * colours.clip(0, 1).astype(np.float32)[:, :, None, None]).astype(np.uint8)


@register_dataset("ColoredDigits")
class ColoredDigits(ColoredMNIST):
    """Colored MNIST on scikit-learn's small digits, which need no download."""

    standard_settings = (95,)
    recipe = DIGITS_RECIPE
    side = 8

    def digits(self) -> tuple[Digits, Digits]:
        return bundled_digits(self.options.split)
