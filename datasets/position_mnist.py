"""Grey MNIST on a larger canvas, where each class prefers one of ten places on a ring.

Neighbouring places are about four pixels apart, so digits in different places still share many pixels.
"""

import numpy as np

from cagl_bench import register_dataset

from .biased.painted_digits import PaintedDigits

MARGIN = 12
# The row and column of the digit's top left corner, clockwise from the top of the ring.
PLACES = ((0, 6), (1, 10), (4, 12), (8, 12), (11, 10), (12, 6), (11, 2), (8, 0), (4, 0), (1, 2))


@register_dataset("PositionMNIST", replaceable=True)
class PositionMNIST(PaintedDigits):
    """MNIST with a position that gives the class away."""

    context_names = [f"{36 * k}°" for k in range(len(PLACES))]

    def paint(self, grey: np.ndarray, contexts: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        n, height, width = grey.shape
        canvas = np.zeros((n, 1, height + MARGIN, width + MARGIN), np.uint8)
        for context, (top, left) in enumerate(PLACES):
            canvas[contexts == context, 0, top : top + height, left : left + width] = grey[contexts == context]
        return canvas
