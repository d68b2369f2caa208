"""Batched RandAugment (Cubuk et al., 2020), with the operations and ranges of the `randaugment` package.

Departures from that package: warps are bilinear and about the centre, and rotation goes either way.
"""

import functools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .colour import adjust_brightness, adjust_contrast, adjust_saturation
from .geometry import affine

GREY, MAX_MAGNITUDE = 128 / 255, 9

# An operation takes images and N×1×1×1 levels in [-1, 1]. One that has no direction ignores the sign.
Operation = Callable[[Tensor, Tensor], Tensor]


def _slide(x: Tensor, level: Tensor, entry: tuple[int, int], limit: float) -> Tensor:
    matrices = torch.eye(2, 3, device=x.device).repeat(len(x), 1, 1)
    matrices[:, entry[0], entry[1]] = limit * level.flatten()
    return affine(x, matrices, GREY)


def _rotate(x: Tensor, level: Tensor) -> Tensor:
    angle = math.radians(30) * level.flatten()
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    return affine(x, torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3), GREY)


def _sharpness(x: Tensor, level: Tensor) -> Tensor:
    """Pillow's: away from an image smoothed with weight 5 at the centre and 1 around it. The border stays."""
    rows = x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]
    detail = (9 * x[:, :, 1:-1, 1:-1] - rows[..., :-2] - rows[..., 1:-1] - rows[..., 2:]) * (0.9 / 13 * level)
    return (x + F.pad(detail, (1, 1, 1, 1))).clamp_(0, 1)


def _posterize(x: Tensor, level: Tensor) -> Tensor:
    step = (4 * level.abs()).round().exp2()
    return (255 * x).round_().div_(step).floor_().mul_(step / 255)


def _autocontrast(x: Tensor, _: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    is_flat = high - low < 1 / 510
    return (x - low.masked_fill(is_flat, 0)) / (high - low).masked_fill(is_flat, 1)


def _equalize(x: Tensor, _: Tensor) -> Tensor:
    """Pillow's look-up table, for each channel of each image."""
    values = (255 * x).round_().long().flatten(2)
    counts = values.new_zeros(*x.shape[:2], 256).scatter_add_(2, values, values.new_ones(()).expand_as(values))
    step = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    table = torch.where(step > 0, table, torch.arange(256, device=x.device))
    return (table / 255).gather(2, values).view_as(x)


def _cutout(x: Tensor, level: Tensor) -> Tensor:
    """A grey square, whose side is up to 20 pixels in 224."""
    rows, columns = (
        ((torch.arange(side, device=x.device) + 0.5) / side - torch.rand_like(level)).abs() < level.abs() * 10 / 224
        for side in x.shape[2:]
    )
    return x.masked_fill(rows.mT & columns, GREY)


OPERATIONS: dict[str, Operation] = {
    "shear_x": functools.partial(_slide, entry=(0, 1), limit=0.3),
    "shear_y": functools.partial(_slide, entry=(1, 0), limit=0.3),
    "translate_x": functools.partial(_slide, entry=(0, 2), limit=2 * 150 / 331),
    "translate_y": functools.partial(_slide, entry=(1, 2), limit=2 * 150 / 331),
    "rotate": _rotate,
    "colour": lambda x, level: adjust_saturation(x, 1 + 0.9 * level),
    "contrast": lambda x, level: adjust_contrast(x, 1 + 0.9 * level),
    "brightness": lambda x, level: adjust_brightness(x, 1 + 0.9 * level),
    "sharpness": _sharpness,
    "posterize": _posterize,
    "solarize": lambda x, level: torch.where(x >= (1 - level.abs()) * 256 / 255, 1 - x, x),
    "autocontrast": _autocontrast,
    "equalize": _equalize,
    "invert": lambda x, _: 1 - x,
    "cutout": _cutout,
}


def rand_augment(x: Tensor, rounds: int = 2, probability: float = 0.5) -> Tensor:
    """In each round, each RGB image draws an operation and a magnitude from 1 to 9, and applies it by chance."""
    x = x.clamp(0, 1)  # also a copy to write into
    for _ in range(rounds):
        # Drawn on the host, so that grouping the images by operation never waits for the device.
        choices = torch.randint(len(OPERATIONS), (len(x),), device="cpu")
        choices[torch.rand(len(x), device="cpu") >= probability] = len(OPERATIONS)
        groups = choices.argsort(stable=True).to(x.device).split(choices.bincount().tolist())
        magnitudes = torch.randint(1, MAX_MAGNITUDE + 1, (len(x), 1, 1, 1), device=x.device) / MAX_MAGNITUDE
        levels = magnitudes.copysign(torch.randn_like(magnitudes))
        for operation, members in zip(OPERATIONS.values(), groups, strict=False):
            if len(members):
                x.index_copy_(0, members, operation(x.index_select(0, members), levels.index_select(0, members)))
    return x
