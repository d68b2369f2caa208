"""Ten corruptions of CIFAR-10-C (Hendrycks and Dietterich, ICLR 2019), for N×H×W×3 arrays in [0, 1]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from numpy.random import RandomState
from PIL import Image
from scipy import ndimage


def saturate(x: np.ndarray, _: RandomState, factor: float, offset: float) -> np.ndarray:
    return hsv_to_rgb((rgb_to_hsv(x) * (1, factor, 1) + (0, offset, 0)).clip(0, 1))


def brightness(x: np.ndarray, _: RandomState, offset: float) -> np.ndarray:
    return hsv_to_rgb((rgb_to_hsv(x) + (0, 0, offset)).clip(0, 1))


def contrast(x: np.ndarray, _: RandomState, factor: float) -> np.ndarray:
    mean = x.mean((1, 2), keepdims=True)
    return mean + factor * (x - mean)


def impulse(x: np.ndarray, random: RandomState, fraction: float) -> np.ndarray:
    draw = random.random_sample(x.shape)
    return np.where(draw < fraction, draw < fraction / 2, x)


def gaussian_noise(x: np.ndarray, random: RandomState, deviation: float) -> np.ndarray:
    return x + random.normal(0, deviation, x.shape)


def gaussian_blur(x: np.ndarray, _: RandomState, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(x, sigma, axes=(1, 2), mode="nearest")


def defocus_blur(x: np.ndarray, _: RandomState, radius: float, sigma: float) -> np.ndarray:
    disk = (np.hypot(*np.mgrid[-2:3, -2:3]) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, radius=1, mode="constant")
    return ndimage.correlate(x, kernel[None, :, :, None], mode="mirror")


def pixelate(x: np.ndarray, _: RandomState, scale: float) -> np.ndarray:
    size, box = x.shape[2:0:-1], Image.Resampling.BOX
    small = (int(size[0] * scale), int(size[1] * scale))
    pictures = (Image.fromarray(image) for image in (255 * x).round().astype(np.uint8))
    return np.stack([np.asarray(picture.resize(small, box).resize(size, box)) for picture in pictures]) / 255


def elastic(x: np.ndarray, random: RandomState, alpha: float, sigma: float, delta: float) -> np.ndarray:
    """An affine warp that shifts three anchors by up to `delta`, then a smooth random displacement."""
    n, side = x.shape[:2]
    low, high = side // 2 - side // 3, side // 2 + side // 3
    anchors = np.array([(high, high), (low, high), (low, low)], float)
    shifted = anchors + random.uniform(-delta, delta, (n, 3, 2))
    backwards = np.linalg.solve(np.concatenate([shifted, np.ones((n, 3, 1))], 2), np.broadcast_to(anchors, (n, 3, 2)))
    grid = np.indices((side, side))
    warped = _resampled(x, np.einsum("nkd,khw->ndhw", backwards, [*grid, np.ones((side, side))]), "mirror")
    field = ndimage.gaussian_filter(random.uniform(-1, 1, (n, 2, side, side)), sigma, axes=(2, 3), truncate=3)
    return _resampled(warped, grid + alpha * field, "reflect")


def _resampled(x: np.ndarray, positions: np.ndarray, mode: str) -> np.ndarray:
    result = np.empty_like(x)
    for i, channel in np.ndindex(len(x), 3):
        result[i, ..., channel] = ndimage.map_coordinates(x[i, ..., channel], positions[i], order=1, mode=mode)
    return result


def frost(x: np.ndarray, random: RandomState, keep: float, add: float, photos: Sequence[np.ndarray]) -> np.ndarray:
    """Adds a random crop of one of the H×W×3 uint8 `photos`."""
    height, width = x.shape[1:3]
    crops = []
    for photo in (photos[k] for k in random.randint(len(photos), size=len(x))):
        top, left = random.randint(photo.shape[0] - height), random.randint(photo.shape[1] - width)
        crops.append(photo[top : top + height, left : left + width])
    return keep * x + add / 255 * np.stack(crops)


# The arguments at severities 1 to 5.
LEVELS: dict[Callable[..., np.ndarray], Sequence[Any]] = {
    saturate: [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
    elastic: [(0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)],
    impulse: [0.01, 0.02, 0.03, 0.05, 0.07],
    brightness: [0.05, 0.1, 0.15, 0.2, 0.3],
    contrast: [0.75, 0.5, 0.4, 0.3, 0.15],
    gaussian_noise: [0.04, 0.06, 0.08, 0.09, 0.1],
    defocus_blur: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    pixelate: [0.95, 0.9, 0.85, 0.75, 0.65],
    gaussian_blur: [0.4, 0.6, 0.7, 0.8, 1],
    frost: [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
}


def corrupt(
    name: str, images: np.ndarray, severity: int, random: RandomState, frost_photos: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """From N×3×H×W uint8 images to the same. Values are truncated, as in the published generators."""
    function = {function.__name__: function for function in LEVELS}[name]
    arguments = [*np.atleast_1d(LEVELS[function][severity - 1]), *([frost_photos] if function is frost else [])]
    result = function(images.transpose(0, 2, 3, 1) / 255, random, *arguments)
    # The margin keeps a whole number from falling to the one below through a rounding error.
    return (255 * result.clip(0, 1) + 1e-6).astype(np.uint8).transpose(0, 3, 1, 2)
