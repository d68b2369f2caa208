"""Picture files and arrays as a frozen backbone's input, each known by its content."""

import contextlib
import dataclasses
import io
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from ..errors import UserError
from ..plugin.frozen import Framing
from ..sources.decode import VERSION
from ..sources.files import DamagedMember, SourceFile, stamp
from ..sources.folders import cache_dir
from ..sources.pictures import DAMAGE, FULL_BITS, WHITE, at_depth, ground_of, lazily_opened, on_ground, open_picture
from ..vision.colour import domain_augmentation
from ..vision.frozen import Traits, seeded
from ..vision.geometry import center_crop, random_resized_crop
from .keyed_cache import KEY_BYTES, KeyedCache, key_of

HASHES_PER_FILE = 4096
GENERATOR = threading.Lock()  # torch's is global, and several threads prepare pictures


class BackboneInputs(Protocol):
    keys: list[bytes]
    """Equal keys mean equal images."""
    preparation: Any
    """JSON data that says how a key's content becomes an image."""

    def image(self, position: int) -> Tensor:
        """3×size×size in [0, 1]. Raises ValueError, with the cause, if the picture is corrupt."""

    def name(self, position: int) -> str: ...


class FileInputs:
    """With `views`, that many augmented copies of each file in place of the file."""

    def __init__(self, files: Sequence[SourceFile], traits: Traits, framing: Framing, views: int = 0) -> None:
        self.files, self.traits, self.views = files, traits, views
        self.framing = settled(framing, traits)
        self.preparation = [self.framing.fit, self.framing.centre, framing.augment if views else None]
        if framing.grey_bits != FULL_BITS:
            self.preparation.append(framing.grey_bits)
        self._contents = content_keys(files)
        self.keys = [key_of(key + bytes([k])) for key in self._contents for k in range(views)] or self._contents

    def image(self, position: int) -> Tensor:
        row, size, kind = position // max(self.views, 1), self.traits.size, self.framing.augment
        content = content_of(self.files[row])
        if _picture_key(content) != self._contents[row]:
            raise UserError(f"{self.files[row]} changed while it was being read; run the command again")
        x = squared(open_picture(content), self.traits, self.framing)
        if not self.views or kind == "none":
            return center_crop(x, size)[0]
        with GENERATOR, seeded(int.from_bytes(self.keys[position][:7])):
            if kind == "domainbed":
                return domain_augmentation(x, size)[0]
            return random_resized_crop(x, 0.7, size, flip=kind == "flip")[0]

    def name(self, position: int) -> str:
        return str(self.files[position // max(self.views, 1)])


class ArrayInputs:
    """`make(position)` gives a 1×C×H×W image in [0, 1]. It may draw random numbers if it has `seeds`."""

    preparation = "resized"

    def __init__(self, make: Callable[[int], Tensor], count: int, traits: Traits, seeds: Sequence[int] = ()) -> None:
        self._make, self._seeds, self.traits = make, seeds, traits
        images = (self._made(position) for position in range(count))
        self.keys = [key_of(repr(tuple(x.shape)).encode() + x.numpy().tobytes()) for x in images]

    def _made(self, position: int) -> Tensor:
        if not self._seeds:
            return self._make(position)
        with GENERATOR, seeded(self._seeds[position]):
            return self._make(position)

    def image(self, position: int) -> Tensor:
        return resized(self._made(position), self.traits)[0]

    def name(self, position: int) -> str:
        return f"image {position}"


def settled(framing: Framing, traits: Traits) -> Framing:
    """With the backbone's own crop, where the data set leaves that open."""
    is_open = framing.fit == "crop" and not framing.centre and traits.crop_mode != "center"
    fit: Any = traits.crop_mode if is_open else framing.fit
    return dataclasses.replace(framing, fit=fit, centre=framing.centre or traits.centre)


def border_colour(traits: Traits) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in traits.mean)


def framed_side(traits: Traits, framing: Framing) -> int:
    return int(traits.size / (framing.centre or traits.centre) + 1e-6)


def squared(picture: Image.Image, traits: Traits, framing: Framing) -> Tensor:
    """A 1×3×S×S image in [0, 1], whose central `traits.size` pixels are what the backbone sees."""
    picture = on_ground(at_depth(picture, framing.grey_bits))
    side, fit = framed_side(traits, framing), settled(framing, traits).fit
    resampling = Image.Resampling[traits.interpolation.upper()]
    box = None
    if fit == "border":
        picture = ImageOps.pad(picture, (side, side), resampling, border_colour(traits))
    elif fit == "crop":
        short = min(picture.size)
        left, top = (picture.width - short) / 2, (picture.height - short) / 2
        box = (left, top, left + short, top + short)
    pixels = np.array(picture.convert("RGB").resize((side, side), resampling, box))
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].float().div_(255)


def resized(x: Tensor, traits: Traits) -> Tensor:
    """A batch of a data set's own images, in colour and at the backbone's size."""
    if x.shape[1] > 3:
        raise UserError(f"features= needs pictures of up to 3 channels, and these have {x.shape[1]}; leave it out")
    if not -0.25 <= x.min() <= x.max() <= 1.25:  # a sharp resampling overshoots a little
        raise UserError(
            f"features= needs pictures that are uint8 or in [0, 1], and these run from {x.min():.3g} to "
            f"{x.max():.3g}; leave their normalisation to the backbone"
        )
    return to_backbone_size(x, traits)


def to_backbone_size(x: Tensor, traits: Traits) -> Tensor:
    x = x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else F.pad(x, (0, 0, 0, 0, 0, 3 - x.shape[1]))
    mode = "bicubic" if traits.interpolation == "bicubic" else "bilinear"
    return F.interpolate(x, (traits.size, traits.size), mode=mode, antialias=True).clamp_(0, 1)


def content_keys(files: Sequence[SourceFile]) -> list[bytes]:
    """A hash of each file. A file is read only if its size or times have changed since it was last hashed."""
    try:
        status = {location: rest for location, *rest in stamp(*files)}
    except OSError as error:
        raise UserError(f"cannot read {error.filename} ({error.strerror}); restore or remove it") from None
    stamps = [key_of(repr((VERSION, file.location, file.member, status[file.location])).encode()) for file in files]
    memo = KeyedCache(cache_dir() / "features" / "files", KEY_BYTES)
    known = dict(memo.read(stamps))
    new = [(key, file) for key, file in zip(stamps, files, strict=True) if key not in known]
    for start in range(0, len(new), HASHES_PER_FILE):
        hashes = {key: _picture_key(content_of(file)) for key, file in new[start : start + HASHES_PER_FILE]}
        memo.write(hashes)
        known.update(hashes)
    return [known[key] for key in stamps]


def _picture_key(content: bytes) -> bytes:
    """With the ground unless that is white, which it is in all features that were kept under the content alone."""
    with contextlib.suppress(ValueError, Image.DecompressionBombError, *DAMAGE):
        if lazily_opened(io.BytesIO(content)).has_transparency_data:
            picture = open_picture(content)
            if picture.mode == "RGBA" and (ground := ground_of(picture)) != WHITE:
                return key_of(content + bytes([ground]))
    return key_of(content)


def content_of(file: SourceFile) -> bytes:
    try:
        return file.read()
    except DamagedMember:
        return b""  # a damaged member of an archive, which then counts as a corrupt picture
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror or error}); restore or remove it") from None
