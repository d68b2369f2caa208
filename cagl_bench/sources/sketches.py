"""A small likeness of a picture, which stays nearly the same when the picture is saved again or resized."""

import numpy as np
from PIL import Image

from .pictures import at_depth, on_ground

GREY_SIDE, COLOUR_SIDE = 24, 8
SKETCH_BYTES = GREY_SIDE**2 + 3 * COLOUR_SIDE**2


def sketch(picture: Image.Image, grey_bits: int) -> bytes:
    picture = on_ground(at_depth(picture, grey_bits))
    small = picture.resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    return small.convert("L").tobytes() + small.reduce(GREY_SIDE // COLOUR_SIDE).tobytes()


def grey_and_colour(sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """N×24×24 and N×8×8×3."""
    grey, colour = np.split(sketches, [GREY_SIDE**2], axis=1)
    return grey.reshape(-1, GREY_SIDE, GREY_SIDE), colour.reshape(-1, COLOUR_SIDE, COLOUR_SIDE, 3)
