"""MNIST with two shortcuts: Colored MNIST's stroke colours, on TextureMNIST's backgrounds.

Each goes with the class in `ratio` percent of the images, and given the class they are independent. A model that is
cured of one can still lean on the other (Li et al., "A Whac-A-Mole Dilemma", CVPR 2023).
"""

import numpy as np

from cagl_bench import register_dataset

from .biased.contexts import assign_contexts, generator
from .biased.painted_digits import PaintedDigits
from .colored_mnist import COLOURS
from .texture_mnist import LEVEL, TEXTURES


@register_dataset("TwoBiasMNIST", replaceable=True)
class TwoBiasMNIST(PaintedDigits):
    """MNIST with a stroke colour and a background texture, each of which gives the class away."""

    standard_settings = (99, 95)
    context_names = [f"{colour} on {texture}" for colour in COLOURS for texture in TEXTURES]
    aligned = False

    def contexts_of(self, labels: np.ndarray, ratio: float) -> np.ndarray:
        colours, textures = super().contexts_of(labels, ratio), np.empty_like(labels)
        order = generator("textures", self.options.data_seed).permutation(len(labels))
        textures[order] = assign_contexts(labels[order], ratio)
        return colours * len(TEXTURES) + textures

    def paint(self, grey: np.ndarray, contexts: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        colours, textures = np.divmod(contexts, len(TEXTURES))
        strokes = (255 * np.array(list(COLOURS.values()), np.float32))[colours, :, None, None]
        backgrounds = (np.stack(list(TEXTURES.values())) % 2 * LEVEL).astype(np.float32)[textures, None]
        return (backgrounds + grey[:, None] / np.float32(255) * (strokes - backgrounds)).round().astype(np.uint8)
