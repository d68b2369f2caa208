"""Batched geometric augmentation. Every image gets its own random parameters."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One draw for each image of `like`."""
    return torch.empty(len(like), device=like.device).uniform_(low, high)


def chance(like: Tensor, probability: float) -> Tensor:
    """An N×1×1×1 mask that picks each image with this probability."""
    return (uniform(like, 0, 1) < probability).view(-1, 1, 1, 1)


def random_flip(x: Tensor) -> Tensor:
    return torch.where(chance(x, 0.5), x.flip(3), x)


def random_quarter_turns(x: Tensor) -> Tensor:
    x = torch.where(chance(x, 0.5), x.rot90(1, (2, 3)), x)
    return torch.where(chance(x, 0.5), x.flip(2, 3), x)


def center_crop(x: Tensor, size: int) -> Tensor:
    top, left = (x.shape[2] - size) // 2, (x.shape[3] - size) // 2
    return x[:, :, top : top + size, left : left + size]


def random_resized_crop(x: Tensor, min_area: float, size: int | None = None, *, flip: bool = False) -> Tensor:
    """Crop a fraction of the area in [min_area, 1] with an aspect ratio in [3/4, 4/3], and resize it.

    A side that would stick out is clipped, where torchvision draws again.
    """
    area, aspect = uniform(x, min_area, 1), uniform(x, -math.log(4 / 3), math.log(4 / 3)).exp()
    rows = _resampling_matrix((area / aspect).sqrt().clamp(max=1), x.shape[2], size or x.shape[2], flip=False)
    columns = _resampling_matrix((area * aspect).sqrt().clamp(max=1), x.shape[3], size or x.shape[3], flip=flip)
    n, channels, height, width = x.shape
    narrowed = x.reshape(n, channels * height, width) @ columns.mT
    return rows[:, None] @ narrowed.view(n, channels, height, -1)


def _resampling_matrix(extent: Tensor, source: int, target: int, *, flip: bool) -> Tensor:
    """N×target×source antialiased bilinear weights for randomly placed windows, each a fraction of the side."""
    start = (1 - extent) * torch.rand_like(extent)
    centres = ((torch.arange(target, device=extent.device) + 0.5) / target).expand(len(extent), -1)
    if flip:
        centres = torch.where(uniform(extent, 0, 1)[:, None] < 0.5, 1 - centres, centres)
    positions = (start[:, None] + extent[:, None] * centres) * source - 0.5
    radius = (extent * source / target).clamp(min=1).view(-1, 1, 1)
    weights = (positions[:, :, None] - torch.arange(source, device=extent.device)).abs_().neg_().add_(radius).relu_()
    return weights.div_(weights.sum(2, keepdim=True))


def affine(x: Tensor, matrices: Tensor, fill: float = 0.0) -> Tensor:
    """Warp by N×2×3 matrices from output to input coordinates, which run from -1 to 1."""
    grid = F.affine_grid(matrices, list(x.shape), align_corners=False)
    return F.grid_sample(x - fill, grid, align_corners=False) + fill
