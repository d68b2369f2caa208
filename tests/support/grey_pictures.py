"""Grey pictures of 16 bits."""

import numpy as np
import tiny_backbones  # noqa: F401
from PIL import Image


def write_greys(root, peaks, suffix="png"):
    for split in ("train", "val", "test"):
        for name, peak in peaks.items():
            (root / split / name).mkdir(parents=True)
            pixels = np.full((8, 8), peak, np.uint16)
            pixels[0, : len(split) + (split == "val")] = 0
            pixels[1, 0] = 0 if split == "val" else peak
            Image.fromarray(pixels).save(root / split / name / f"0.{suffix}")
    return f"ImageFolder:root={root},image_size=8"
