"""Biased MNIST (Bahng et al., ICML 2020): white digits on a background whose colour predicts the class."""

import numpy as np
import torch
from torch import Tensor

from cagl_bench import Composition, Objects, register_dataset

from .biased.digits import Digits, bundled_digits
from .biased.painted_digits import DIGITS_RECIPE, PaintedDigits

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (225, 225, 0),
    "magenta": (225, 0, 225),
    "cyan": (0, 255, 255),
    "orange": (255, 128, 0),
    "pink": (255, 0, 128),
    "violet": (128, 0, 255),
    "grey": (128, 128, 128),
}


class DigitsOnColours(Composition):
    """Objects are the training digits as they are, and a fresh context is any of the colours."""

    renders = ramps = False
    ink: Tensor
    colours: Tensor

    def __init__(self, ink: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("ink", torch.from_numpy(ink)[:, None])
        self.register_buffer("colours", torch.tensor(list(COLOURS.values()))[:, :, None, None] / 255)

    def sample_objects(self, rows: Tensor, progress: float | None) -> Objects:
        mask = self.ink[rows] / 255
        return Objects(mask.new_ones(()).expand(len(rows), 3, *mask.shape[2:]), mask)

    def sample_contexts(self, n: int) -> Tensor:
        choice = torch.randint(len(self.colours), (n,), device=self.colours.device)
        return self.colours[choice].expand(-1, -1, *self.ink.shape[2:])


@register_dataset("BiasedMNIST")
class BiasedMNIST(PaintedDigits):
    """MNIST with a background colour that gives the class away. It has context labels and composition."""

    context_names = list(COLOURS)

    def ink(self, grey: np.ndarray) -> np.ndarray:
        """How much of each pixel the digit covers, of 255. As in the authors' data, all or nothing."""
        return (grey > 0) * np.uint8(255)

    def paint(self, grey: np.ndarray, contexts: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        background = np.array(list(COLOURS.values()), np.uint16)[contexts, :, None, None]
        return (background + self.ink(grey)[:, None] * (255 - background) // 255).astype(np.uint8)

    def composition(self) -> Composition:
        return DigitsOnColours(self.ink(self.digits()[0].images))


@register_dataset("BiasedDigits")
class BiasedDigits(BiasedMNIST):
    """Biased MNIST on scikit-learn's small digits, which need no download."""

    standard_settings = (95,)
    recipe = DIGITS_RECIPE

    def digits(self) -> tuple[Digits, Digits]:
        return bundled_digits(self.options.split)

    def ink(self, grey: np.ndarray) -> np.ndarray:
        return np.array(grey)  # at 8×8, much of the shape is in the grey levels
