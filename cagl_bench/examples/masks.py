"""Telling masks and overlays from the pictures that they belong to."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from ..sources.decode import read_picture
from ..sources.files import SourceFile
from .listing import CONTAINERS, SPLIT_NAMES, shared_folders, stem_of, words_of

_OVERLAY = "overlay|overlaid|heatmap|gradcam|superpixel"
_MASK = rf"(?:{_OVERLAY}|mask|seg|segmentation|segmented|ground ?truth|gt|trimap|annotation|label|anno)s?"
_NAMED = re.compile(rf"(?<![a-z]){_MASK}(?![a-z])")
_ROLE = re.compile(rf"(?<![a-z])(?:{_MASK}(?: \d$)?|image|img|original|orig|raw|rgb)(?![a-z])")
_DENIED = re.compile(r"(?<![a-z])(no|non|not|with|without|incorrect)(?![a-z])")
MASKS = "being masks or overlays (keep=masks keeps them)"
SAMPLE, TONES, SHARE_IN_TONES = 5, 6, 0.95


def without_masks(pictures: Sequence[SourceFile], keep: Collection[str] = ()) -> list[SourceFile]:
    """A name alone proves nothing, since `mask` may be a class: masks also pair with pictures."""
    if "masks" in keep:
        return list(pictures)
    by_folder = defaultdict(list)
    for file in pictures:
        by_folder[posixpath.dirname(file.name)].append(file)
    masks = {mask for files in by_folder.values() for mask in _beside_their_pictures(files)}
    shared = len(shared_folders(files[0] for files in by_folder.values()))
    suspects: dict[str, list[SourceFile]] = defaultdict(list)
    with_container: set[str] = set()
    for folder, files in by_folder.items():
        above = _above(folder)[shared:]
        with_container.update(posixpath.dirname(path) for path in above if _is_container(posixpath.basename(path)))
        named = [path for path in above if _is_named(posixpath.basename(path))]
        if named:
            suspects[named[0]] += files
    subjects = set(map(_subject, set(pictures).difference(masks, *suspects.values()))) if suspects else set()
    for folder, files in suspects.items():
        parent, name = posixpath.split(folder)
        is_paired = 2 * sum(_subject(file) in subjects for file in files) > len(files)
        if parent in with_container or (is_paired and (re.search(_OVERLAY, name.lower()) or _look_like_masks(files))):
            masks.update(files)
    return [file for file in pictures if file not in masks]


def _beside_their_pictures(files: Sequence[SourceFile]) -> list[SourceFile]:
    """As 7_mask.png is beside 7.png. One such as 7_lung_mask.png, or 7.png beside 7.jpg, must look like a mask too."""
    named = {file for file in files if _is_named(stem_of(file))}
    subjects = {_subject(file) for file in files if file not in named} if named else set()
    certain = [file for file in named if _subject(file) in subjects]
    longer = [file for file in sorted(named) if _subject(file).rpartition(" ")[0] in subjects]
    photographs = {stem_of(file) for file in files if file.name.lower().endswith((".jpg", ".jpeg"))}
    twins = [file for file in files if file.name.lower().endswith((".png", ".gif")) and stem_of(file) in photographs]
    return certain + [file for kind in (longer, twins) if _look_like_masks(kind) for file in kind]


def _above(folder: str) -> list[str]:
    names = folder.split("/")
    return ["/".join(names[: depth + 1]) for depth in range(len(names))]


def _is_container(name: str) -> bool:
    """Such as `images` or `train_images`, but not `no_mask_images`."""
    words = set(words_of(name)).difference(SPLIT_NAMES)
    return bool(words) and words <= {*CONTAINERS, "original", "originals", "frames"}


def _is_named(name: str) -> bool:
    words = " ".join(words_of(name))
    return bool(_NAMED.search(words)) and not _DENIED.search(words)


def _subject(file: SourceFile) -> str:
    """Its stem, without the word that says whether it is a picture or a mask."""
    words = " ".join(words_of(stem_of(file)))
    return " ".join(_ROLE.sub("", words).split()) or words.rpartition(" ")[2]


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
