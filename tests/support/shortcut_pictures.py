"""Made-up pictures with a known shortcut. The object is a faint smooth slope, whose direction is the class."""

import numpy as np
from PIL import Image
from torch import nn

from cagl_bench import register_network

SIDE = 32
BACKBONE = {"features": "coarse_pixels", "image_size": SIDE, "ignore": ["named"]}
FLAGS = ["--features", "coarse_pixels", "--image_size", str(SIDE), "--ignore", "named"]
TINTS = np.array([[40, -20, -20], [-20, 40, -20], [-20, -20, 40]])


@register_network("coarse_pixels")
def coarse_pixels(shape):
    """The picture, at 4 pixels a side."""
    return nn.AdaptiveAvgPool2d(4)


def draw(generator, label, context=None, kind="tint", slope=14):
    across, down = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2)
    angle = 2 * np.pi * label / 3
    noise = Image.fromarray(generator.normal(0, 16, (4, 4)).astype(np.float32)).resize((SIDE, SIDE), Image.BICUBIC)
    grey = 128 + slope * (np.cos(angle) * across + np.sin(angle) * down) + np.asarray(noise)
    pixels = grey[..., None] + generator.normal(0, 4, 3) + generator.normal(0, 6, (SIDE, SIDE, 3))
    if context is not None and kind == "tint":
        pixels += TINTS[context]
    elif context is not None:
        pixels[1:4, 1:4] = 255 * np.eye(3)[context]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_set(root, classes=("ant", "bee", "cat"), count=100, every=10, seed=0, **how):
    """One picture in `every` is in another class's context; with every=None there are no contexts.

    Returns each file's class and context, by number.
    """
    generator, truth = np.random.default_rng(seed), {}
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for number in range(count):
            shift = every and number % every == every - 1 and generator.integers(1, len(classes))
            context = every and (label + shift) % len(classes)
            draw(generator, label, context, **how).save(file := root / name / f"{number}.png")
            truth[str(file)] = label, context
    return truth
