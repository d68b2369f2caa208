"""Batched building blocks of the renderers. Coordinates run from -1 to 1, and every image gets its own draws."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor


def uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(len(like), *shape, device=like.device).uniform_(low, high)


def normal(like: Tensor, deviation: float, *shape: int) -> Tensor:
    return torch.randn(len(like), *shape, device=like.device) * deviation


def per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


@functools.cache
def pixel_centres(size: int, device: torch.device) -> Tensor:
    """size×size×3: (x, y, 1)."""
    line = (torch.arange(size, device=device) + 0.5) / size * 2 - 1
    return torch.stack(torch.broadcast_tensors(line, line[:, None], torch.ones_like(line)), -1)


def matrices(*rows: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    return torch.stack([torch.stack(row, -1) for row in rows], 1)


def grid_of(transforms: Tensor, size: int) -> Tensor:
    """Where each output pixel looks, under N×2×3 affine or N×3×3 projective maps from output to input."""
    grid = (pixel_centres(size, transforms.device).view(-1, 3) @ transforms.mT).unflatten(1, (size, size))
    return grid if transforms.shape[1] == 2 else grid[..., :2] / grid[..., 2:].clamp(min=0.1)


def look_up(images: Tensor, grid: Tensor, padding: str = "zeros", mode: str = "bilinear") -> Tensor:
    return F.grid_sample(images, grid, mode=mode, padding_mode=padding, align_corners=False)


@functools.cache
def _spline(knots: int, size: int, device: torch.device) -> Tensor:
    identity = torch.eye(knots, device=device)[None, None]
    return F.interpolate(identity, (size, knots), mode="bicubic", align_corners=True)[0, 0]


def smooth_noise(like: Tensor, channels: int, knots: int, size: int) -> Tensor:
    """N×channels×size×size: standard normal values at knots×knots points, interpolated."""
    spline = _spline(knots, size, like.device)
    return spline @ normal(like, 1, channels, knots, knots) @ spline.T


def _offsets(size: int, device: torch.device) -> Tensor:
    line = torch.arange(size, device=device)
    return (line[:, None] - line).abs()


def gaussian_matrix(deviation: Tensor, size: int) -> Tensor:
    """N×1×size×size. On small images, two matrix products beat a convolution with a kernel for each image."""
    # The clamp avoids denormal numbers, which are slow.
    weights = torch.exp(-0.5 * (_offsets(size, deviation.device) / per_image(deviation)).square().clamp(max=60))
    return weights / weights.sum(-1, keepdim=True)


def gaussian_blur(x: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    return gaussian_matrix(vertical, x.shape[2]) @ x @ gaussian_matrix(horizontal, x.shape[3]).mT


def random_box_blur(x: Tensor, reach: float) -> Tensor:
    """The box's width and height are drawn separately, as 2⌊reach·U⌋ + 1."""

    def box(size: int) -> Tensor:
        weights = (_offsets(size, x.device) <= uniform(x, 0, reach, 1, 1, 1)).float()
        return weights / weights.sum(-1, keepdim=True)

    return box(x.shape[2]) @ x @ box(x.shape[3]).mT


def random_affine(x: Tensor, degrees: float, shift: float, scale: tuple[float, float], shear: float) -> Tensor:
    """A grid for uniform draws of rotation, shift (a fraction of the side), scale and horizontal shear (degrees)."""
    angle, slant = uniform(x, -degrees, degrees).deg2rad(), uniform(x, -shear, shear).deg2rad().tan()
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    inverse = matrices((cos + slant * sin, slant * cos - sin, zero), (sin, cos, zero)) / uniform(x, *scale, 1, 1)
    inverse[:, :, 2:] = inverse[:, :, :2] @ uniform(x, -2 * shift, 2 * shift, 2, 1)
    return grid_of(inverse, x.shape[-1])


def random_perspective(x: Tensor, distortion: float) -> Tensor:
    """A grid that moves each corner inwards by up to `distortion` of half the side, along each axis."""
    corners = pixel_centres(2, x.device)[..., :2].reshape(1, 4, 2).expand(len(x), 4, 2) * 2
    moved = F.pad(corners * (1 - uniform(x, 0, distortion, 4, 2)), (0, 1), value=1)
    zeros = torch.zeros_like(moved)
    across = torch.cat([moved, zeros, -corners[..., :1] * moved[..., :2]], -1)
    down = torch.cat([zeros, moved, -corners[..., 1:] * moved[..., :2]], -1)
    # Unlike solve, solve_ex does not wait for the device to report errors.
    entries = torch.linalg.solve_ex(torch.cat([across, down], 1), corners.mT.flatten(1)).result
    return grid_of(F.pad(entries, (0, 1), value=1).view(-1, 3, 3), x.shape[-1])
