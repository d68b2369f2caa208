"""Renderers from a glyph to something like handwriting, white on black at MNIST's size."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cagl_bench import Composition, Objects

from . import effects as fx
from .pen import USUAL_HALF_WIDTH, Habits

SIZE = 28


class StrokesOnNoise(Composition):
    device_marker: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("device_marker", torch.empty(0))

    def sample_contexts(self, n: int) -> Tensor:
        return torch.rand(n, 1, SIZE, SIZE, device=self.device_marker.device) / 2


class PaperStrokes(StrokesOnNoise):
    """The released Digit pipeline of Jin and Rinard, batched."""

    glyphs: Tensor

    def __init__(self, glyphs: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("glyphs", torch.tensor(glyphs) / 255)

    def sample_objects(self, rows: Tensor, progress: float | None) -> Objects:
        x = self.glyphs[rows]
        strength = 0 if progress is None else min(max((math.floor(300 * progress) - 2) / 50, 0), 1)
        if strength:
            scale = (1 - 0.25 * strength, 1 + 0.05 * strength)
            x = fx.look_up(x, fx.random_affine(x, 15 * strength, 0.15 * strength, scale, 40 * strength), mode="nearest")
            tilted = fx.look_up(x, fx.random_perspective(x, 0.5 * strength))
            x = fx.random_box_blur(torch.where(fx.uniform(x, 0, 1, 1, 1, 1) < strength, tilted, x), 2.25 * strength)
        x = torch.where(x > 0.2, 1, x)
        return Objects(x, (x > 0).float())

    def compose(self, objects: Objects, contexts: Tensor) -> Tensor:
        return (2 * objects.image + contexts) / 3


@dataclass(frozen=True)
class Hand:
    """How much writing varies. Single numbers are standard deviations; lengths are in halves of the glyph's size."""

    habits: Habits
    degrees: float
    slant: float
    shear: float
    log_aspect: float
    perspective: float
    warps: tuple[float, float, float]
    """On 4, 7 and 11 knots a side."""
    half_width: tuple[float, float]
    pressure: float
    """How the half-width varies along a stroke."""
    max_gap: float
    """The radius of one erased spot."""


class Handwriting(StrokesOnNoise):
    """Warps one of a glyph's pen paths, frames it as MNIST does, and inks it with a random width."""

    ramps = False
    distances: Tensor

    def __init__(self, distances: np.ndarray, hand: Hand) -> None:
        super().__init__()
        self.hand = hand
        self.register_buffer("distances", torch.tensor(distances))

    def sample_objects(self, rows: Tensor, progress: float | None) -> Objects:
        if progress is None:
            grid = 0.65 * fx.pixel_centres(SIZE, rows.device)[..., :2].expand(len(rows), -1, -1, -1)
            ink = _inked(USUAL_HALF_WIDTH - fx.look_up(self.distances[rows, 0], grid, "border"), 10)
            return Objects(torch.ones_like(ink), ink)
        hand = self.hand
        distances = self.distances[rows, torch.randint_like(rows, self.distances.shape[1])]
        half_width, grid = fx.uniform(rows, *hand.half_width, 1, 1, 1), self._warp(rows)
        framing = _framing(_inked(half_width - fx.look_up(distances, grid, "border"), 10))
        # The framing resamples the grid and not the image, so that the glyph is interpolated once.
        grid = fx.look_up(grid.permute(0, 3, 1, 2), framing, "border").permute(0, 2, 3, 1)
        depth = half_width + hand.pressure * fx.smooth_noise(rows, 1, 6, SIZE) - fx.look_up(distances, grid, "border")
        from_gap = (fx.pixel_centres(SIZE, rows.device)[..., :2] - fx.uniform(rows, -0.7, 0.7, 1, 1, 1, 2)).norm(dim=-1)
        ink = _inked(depth, fx.uniform(rows, 7, 14, 1, 1, 1))
        ink = ink * _inked(from_gap - fx.uniform(rows, 0, hand.max_gap, 1, 1, 1), 12)
        return Objects(torch.ones_like(ink), ink)

    def _warp(self, rows: Tensor) -> Tensor:
        hand = self.hand
        angle, width = fx.normal(rows, math.radians(hand.degrees)), (fx.normal(rows, hand.log_aspect) - 0.05).exp()
        shear, zero = fx.normal(rows, hand.shear) + hand.slant, torch.zeros_like(angle)
        pose = fx.matrices((angle.cos() / width, (shear - angle.sin()) / width, zero), (angle.sin(), angle.cos(), zero))
        grid = fx.grid_of(pose, SIZE)
        for knots, amount in zip((4, 7, 11), hand.warps, strict=True):
            grid = grid + amount * fx.smooth_noise(rows, 2, knots, SIZE).permute(0, 2, 3, 1)
        tilt = (fx.pixel_centres(SIZE, rows.device)[..., :2] * fx.normal(rows, hand.perspective, 1, 1, 2)).sum(-1)
        return 0.85 * grid / (1 + tilt[..., None]).clamp(min=0.4)

    def compose(self, objects: Objects, contexts: Tensor) -> Tensor:
        """Earlier glyphs stay as ghosts that fade threefold a batch, as in the paper, but the ink stays white."""
        return super().compose(objects, contexts / 3)


def _inked(depth: Tensor, sharpness: Tensor | float) -> Tensor:
    return (depth * sharpness + 0.5).clamp(0, 1)


def _framing(ink: Tensor) -> Tensor:
    """A grid that puts the centre of mass near the middle, and makes the longer side about 20 pixels."""
    ink, line = ink[:, 0], fx.pixel_centres(SIZE, ink.device)[0, :, 0]
    x, y = (ink.sum(axis) @ line / (ink.sum((1, 2)) + 1e-6) + fx.normal(ink, 0.05) for axis in (1, 2))
    zoom = torch.maximum(ink.amax(1).sum(1), ink.amax(2).sum(1)).clamp(min=8) / 19.5 * fx.uniform(ink, 0.95, 1.1)
    zero = torch.zeros_like(zoom)
    return fx.grid_of(fx.matrices((zoom, zero, x), (zero, zoom, y)), SIZE)
