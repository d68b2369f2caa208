"""Renderers from a flat coloured picture to something like a photograph of it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cagl_bench import Composition, Objects

from . import effects as fx
from .cutouts import cut_out

FAST_SIZE, PAPER_SIZE = 32, 64
MARGIN = 1.16
"""A cut-out's side over its object's."""


def fast_layers(pictures: Sequence[Image.Image]) -> np.ndarray:
    """K×2×4×48×48: each object without and with a white rim, squashed to a square as the photographs are."""
    return np.array([[_resized(cut_out(picture, rim=rim), 48) for rim in (0, 3)] for picture in pictures])


def paper_layers(pictures: Sequence[Image.Image]) -> np.ndarray:
    """K×1×4×64×64: each object centred in a square that it fills."""
    squares = []
    for layers in map(cut_out, pictures):
        side = round(max(layers.shape[1:]) / MARGIN)
        tall, wide = (side - length for length in layers.shape[1:])
        padded = F.pad(torch.from_numpy(layers), (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2))
        squares.append([_resized(padded.numpy(), PAPER_SIZE)])
    return np.array(squares)


def _resized(layers: np.ndarray, size: int) -> np.ndarray:
    return F.interpolate(torch.from_numpy(layers)[None], (size, size), mode="bilinear", antialias=True)[0].numpy()


def _separated(layers: Tensor) -> tuple[Tensor, Tensor]:
    """Colours and mask. Layers hold their product, so that warps and blurs never mix in a background."""
    return layers[:, :3] / layers[:, 3:].clamp(min=1e-3), layers[:, 3:]


class SignsOnNoise(Composition):
    size: int
    layers: Tensor

    def __init__(self, layers: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("layers", torch.tensor(layers))

    def sample_contexts(self, n: int) -> Tensor:
        return torch.rand(n, 3, self.size, self.size, device=self.layers.device)


class PhotographedSigns(SignsOnNoise):
    """Pose, faded paint, uneven light and a poor camera."""

    size, ramps = FAST_SIZE, False

    def sample_objects(self, rows: Tensor, progress: float | None) -> Objects:
        if progress is None:
            grid = fx.pixel_centres(self.size, rows.device)[..., :2].expand(len(rows), -1, -1, -1) / (0.75 * MARGIN)
            return Objects(*_separated(fx.look_up(self.layers[rows, 0], grid)))
        layers = self.layers[rows, torch.randint_like(rows, self.layers.shape[1])]
        colours, mask = _separated(fx.look_up(layers, self._pose(rows)))
        layers = torch.cat([self._lit(colours) * mask, mask], 1)
        blur = 0.2 + 1.2 * fx.uniform(rows, 0, 1) ** 1.5
        colours, mask = _separated(fx.gaussian_blur(layers, *(blur * fx.uniform(rows, 0.7, 1.3) for _ in "yx")))
        level = colours.mean((1, 2, 3), keepdim=True).clamp(min=1e-4)
        colours = level * (colours.clamp(min=1e-4) / level) ** fx.uniform(rows, -0.5, 0.5, 1, 1, 1).exp()
        colours = colours + torch.randn_like(colours) * fx.uniform(rows, 0, 0.04, 1, 1, 1) * level.sqrt()
        # A Gaussian never reaches zero, but the foreground has to end somewhere.
        return Objects(colours.clamp(0, 1), torch.where(mask > 0.05, mask.clamp(max=1), 0))

    def _pose(self, rows: Tensor) -> Tensor:
        height, angle = fx.uniform(rows, 0.55, 0.88) * MARGIN, fx.normal(rows, math.radians(5))
        width, shear = height * fx.uniform(rows, 0.92, 1.05), fx.normal(rows, 0.06)
        pose = fx.matrices(
            (angle.cos() / width, (shear - angle.sin()) / width, fx.uniform(rows, -0.08, 0.08)),
            (angle.sin() / height, angle.cos() / height, fx.uniform(rows, -0.08, 0.08)),
        )
        return fx.grid_of(pose, self.size) + 0.03 * fx.smooth_noise(rows, 2, 4, self.size).permute(0, 2, 3, 1)

    def _lit(self, colours: Tensor) -> Tensor:
        def draw(low: float, high: float) -> Tensor:
            return fx.uniform(colours, low, high, 1, 1, 1)

        grey = colours.mean(1, keepdim=True)
        colours = grey + (colours - grey) * draw(0.3, 1)
        chroma = colours.amax(1, keepdim=True) - colours.amin(1, keepdim=True)
        haze = draw(0, 0.3)
        colours = haze + (1 - haze) * colours * (1 - chroma * draw(0, 0.6))  # paint is darker than a screen's colours
        shade, cast = draw(0, 0.25) * fx.smooth_noise(colours, 1, 4, self.size), fx.normal(colours, 0.12, 3, 1, 1)
        return colours * torch.exp(shade + cast + draw(math.log(0.15), math.log(1.8)))

    def compose(self, objects: Objects, contexts: Tensor) -> Tensor:
        """The context is moved and enlarged, or each sign would hide the one before it."""
        grid = fx.pixel_centres(self.size, contexts.device)[..., :2] / fx.uniform(contexts, 1, 2, 1, 1, 1)
        grid = grid + fx.uniform(contexts, -1, 1, 1, 1, 2)
        return super().compose(objects, fx.look_up(contexts, grid, "reflection", "nearest"))


class PaperSigns(SignsOnNoise):
    """The released Picto pipeline of Jin and Rinard, batched. Its fresh noise is neither jittered nor blurred."""

    size = PAPER_SIZE

    def sample_objects(self, rows: Tensor, progress: float | None) -> Objects:
        x = self.layers[rows, 0]
        strength = 0 if progress is None else min(max((math.floor(300 * progress) - 2) / 160, 0), 1)
        if strength:
            scale = (1 - 0.35 * strength, 1 + 0.05 * strength)
            x = fx.look_up(x, fx.random_affine(x, 5 * strength, 0.15 * strength, scale, 5 * strength), mode="nearest")
            x = fx.look_up(x, fx.random_perspective(x, 0.5 * strength))
        colours, mask = _separated(x)
        foreground = mask > 0
        if strength:
            colours = _colour_jitter(torch.where(foreground, colours, self.sample_contexts(len(x))), strength)
            colours = fx.random_box_blur(colours, 5 * strength)
            colours = colours * (1 + 0.8 * strength * fx.uniform(x, -0.4, 0.6, 1, 1, 1))
        return Objects(colours.clamp(0, 1), foreground.float())

    def finish(self, images: Tensor) -> Tensor:
        return equalised(images)


def _colour_jitter(x: Tensor, strength: float) -> Tensor:
    def grey(x: Tensor) -> Tensor:
        return 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]

    def away_from(base: Tensor | float, x: Tensor) -> Tensor:
        return (base + (x - base) * fx.uniform(x, 1 - 0.8 * strength, 1 + 0.8 * strength, 1, 1, 1)).clamp(0, 1)

    x = away_from(0, x)
    x = away_from(grey(x).mean((2, 3), keepdim=True), x)
    x = away_from(grey(x), x)
    # Hue turns about the grey axis (Rodrigues' formula), which is close to a shift in HSV.
    angle, mean = 2 * math.pi * 0.05 * strength * fx.uniform(x, -1, 1, 1, 1, 1), x.mean(1, keepdim=True)
    return (mean + (x - mean) * angle.cos() + (x.roll(1, 1) - x.roll(-1, 1)) * angle.sin() / math.sqrt(3)).clamp(0, 1)


def equalised(x: Tensor) -> Tensor:
    """In each channel, stretch the contrast after discarding 1% at each end, then equalise the histogram."""
    from torchvision.transforms.v2.functional import equalize

    levels = (x * 255).round()
    pixels, cut = levels.flatten(2), levels[0, 0].numel() // 100
    low, high = (pixels.topk(cut + 1, largest=largest).values[..., -1, None, None] for largest in (False, True))
    levels = torch.where(high > low, (levels - low) * 255 / (high - low).clamp(min=1), levels)
    return equalize(levels.clamp(0, 255).to(torch.uint8)) / 255
