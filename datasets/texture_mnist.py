"""Grey MNIST on a background whose texture each class prefers.

Every texture lights exactly half of the pixels to one level, so all have the same mean and deviation. Its phase is
fixed, so that an MLP finds it as easily as a convolutional network does.
"""

import numpy as np

from cagl_bench import register_dataset

from .biased.painted_digits import PaintedDigits

LEVEL = 128
_ROW, _COLUMN = np.indices((28, 28))
# A pixel is lit where its number is odd.
TEXTURES = {
    "thin rows": _ROW,
    "thin columns": _COLUMN,
    "thick rows": _ROW // 2,
    "thick columns": _COLUMN // 2,
    "rising stripes": (_ROW + _COLUMN) // 2,
    "falling stripes": (_ROW - _COLUMN) // 2,
    "small checks": _ROW + _COLUMN,
    "large checks": _ROW // 2 + _COLUMN // 2,
    "wide checks": _ROW + _COLUMN // 2,
    "tall checks": _ROW // 2 + _COLUMN,
}


@register_dataset("TextureMNIST", replaceable=True)
class TextureMNIST(PaintedDigits):
    """MNIST with a background texture that gives the class away."""

    context_names = list(TEXTURES)

    def paint(self, grey: np.ndarray, contexts: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        background = (np.stack(list(TEXTURES.values())) % 2 * LEVEL).astype(np.uint16)[contexts]
        return (background + grey * (255 - background) // 255).astype(np.uint8)[:, None]
