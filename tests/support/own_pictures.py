"""Small folders of pictures whose colour is their class."""

import zlib

import numpy as np
from PIL import Image

COLOURS = {"ant": (190, 30, 30), "bee": (30, 190, 30), "cat": (30, 30, 190)}


def write_picture(path, label="ant"):
    """Its noise depends on the last three parts of its path alone."""
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode())).integers(60, size=(10, 12, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + COLOURS[label]).astype(np.uint8)).save(path)
    return path


def write_tree(root, parts=("day", "dusk", "night"), count=5):
    for part in parts:
        for label in COLOURS:
            for number in range(count):
                write_picture(root / part / label / f"{number}.png", label)
    return root


def colour_labels(data, split):
    """The class that each picture of a split shows, whatever it is labelled, and the class that it is labelled."""
    shown = [list(COLOURS)[channel] for channel in split.images[split.rows].mean((2, 3)).argmax(1)]
    return shown, [data.classes[label] for label in split.labels]
