"""Telling masks and overlays from the pictures that they belong to."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from ..sources.decode import read_picture
from ..sources.files import SourceFile
from .listing import CONTAINERS, plain_name

_OVERLAY = "overlay|overlaid|heatmap|gradcam|superpixel"
_MASK = rf"(?:{_OVERLAY}|mask|seg|segmentation(?:class|object)?|ground ?truth|gt|trimap|annotation|label|anno)s?"
_NAMED = re.compile(rf"(?<![a-z]){_MASK}(?![a-z])")
_ROLE = re.compile(rf"(?<![a-z])(?:{_MASK}(?: \d$)?|image|img|original|orig|raw|rgb)(?![a-z])")
_DENIED = re.compile(r"(?<![a-z])(no|non|not|with|without|incorrect)(?![a-z])")
SAMPLE, TONES, SHARE_IN_TONES = 5, 6, 0.95


def without_masks(pictures: Sequence[SourceFile], keep: Collection[str] = ()) -> list[SourceFile]:
    """A name alone proves nothing, since `mask` may be a class: masks also pair with pictures."""
    if "masks" in keep:
        return list(pictures)
    by_folder = defaultdict(list)
    suspects: dict[str, list[SourceFile]] = defaultdict(list)
    for file in pictures:
        by_folder[posixpath.dirname(file.name)].append(file)
    containers = {posixpath.dirname(path) for folder in by_folder for path in _above(folder) if _is_container(path)}
    masks: set[SourceFile] = set()
    for folder, files in by_folder.items():
        named = next((path for path in _above(folder) if _is_named(posixpath.basename(path))), None)
        if named and posixpath.dirname(named) in containers:
            masks.update(files)
        elif named:
            suspects[named] += files
        else:
            masks.update(_beside_their_pictures(files))
    others = set(pictures).difference(masks, *suspects.values()) if suspects else ()
    stems = {_subject(file) for file in others}
    for folder, files in suspects.items():
        is_paired = 2 * sum(_subject(file) in stems for file in files) > len(files)
        if is_paired and (re.search(_OVERLAY, posixpath.basename(folder).lower()) or _look_like_masks(files)):
            masks.update(files)
    return [file for file in pictures if file not in masks]


def _beside_their_pictures(files: Sequence[SourceFile]) -> list[SourceFile]:
    """As 7_mask.png is beside 7.png, or a 7.png of two tones beside 7.jpg."""
    stems = {file: posixpath.splitext(posixpath.basename(file.name))[0] for file in files}
    named = {file for file in files if _is_named(stems[file])}
    subjects = {_subject(file) for file in files if file not in named} if named else set()
    photographs = {stems[file] for file in files if file.name.lower().endswith((".jpg", ".jpeg"))}
    twins = [file for file in files if stems[file] in photographs and file.name.lower().endswith((".png", ".gif"))]
    return [file for file in named if _subject(file) in subjects] + (twins if _look_like_masks(twins) else [])


def _above(folder: str) -> list[str]:
    names = folder.split("/")
    return ["/".join(names[: depth + 1]) for depth in range(len(names))]


def _is_container(path: str) -> bool:
    name = plain_name(posixpath.basename(path))
    return not _is_named(name) and not {*CONTAINERS, "original", "originals", "frames"}.isdisjoint(name.split())


def _is_named(name: str) -> bool:
    words = name.lower().replace("_", " ").replace("-", " ")
    return bool(_NAMED.search(words)) and not _DENIED.search(words)


def _subject(file: SourceFile) -> str:
    """Its stem, without the word that says whether it is a picture or a mask."""
    words = re.sub(r"[\W_]+", " ", file.path.stem.lower()).strip()
    return " ".join((_ROLE.sub("", words).strip() or words.rpartition(" ")[2]).split())


def _look_like_masks(files: Sequence[SourceFile]) -> bool:
    """Whether nearly all their pixels have one of a few colours, give or take JPEG's noise near black and white."""
    for file in files[:: len(files) // SAMPLE + 1]:
        try:
            pixels = np.asarray(read_picture(file).convert("RGB").resize((64, 64), Image.Resampling.NEAREST))
        except ValueError:
            return False
        snapped = np.where(pixels < 16, 0, np.where(pixels > 239, 255, pixels)).reshape(-1, 3)
        counts = np.sort(np.unique(snapped, axis=0, return_counts=True)[1])
        if counts[-TONES:].sum() < SHARE_IN_TONES * counts.sum():
            return False
    return bool(files)
