"""Batched colour augmentation of N×3×H×W images in [0, 1]. Every image gets its own random parameters."""

import torch
from torch import Tensor

from .geometry import chance, random_resized_crop, uniform


def luminance(x: Tensor) -> Tensor:
    red, green, blue = x.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def adjust_brightness(x: Tensor, factor: Tensor) -> Tensor:
    return (x * factor).clamp_(0, 1)


def adjust_contrast(x: Tensor, factor: Tensor) -> Tensor:
    return (x * factor).add_((1 - factor) * luminance(x.mean((2, 3), keepdim=True))).clamp_(0, 1)


def adjust_saturation(x: Tensor, factor: Tensor) -> Tensor:
    return (x * factor).add_(luminance(x).mul_(1 - factor)).clamp_(0, 1)


def adjust_hue(x: Tensor, turns: Tensor) -> Tensor:
    """Turn the hue of HSV by up to half a circle either way. Masks are floats, which a CPU handles much faster."""
    red, green, blue = x.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    # Hue in sixths of a circle: the way along the colour hexagon from red, on the green side or the blue side.
    way = (green + blue - 2 * red).div_(chroma.clamp(min=1e-12)).add_(2)
    way = way - (way - 1).clamp_(0, 2) / 2
    hue = way.copysign_(green - blue).add_(6 * turns)
    distance = hue - torch.arange(0, 6, 2, device=x.device).view(1, 3, 1, 1)
    distance = distance.sub_((distance / 6).round_(), alpha=6).abs_()
    return distance.sub_(1).clamp_(0, 1).mul_(-chroma).add_(value)


def colour_jitter(x: Tensor, strength: float) -> Tensor:
    """torchvision's ColorJitter with all four settings at `strength`, except that a batch shares their order."""
    changes = ((adjust_brightness, 1), (adjust_contrast, 1), (adjust_saturation, 1), (adjust_hue, 0))
    for position in torch.randperm(len(changes), device="cpu").tolist():
        adjust, neutral = changes[position]
        x = adjust(x, uniform(x, neutral - strength, neutral + strength).view(-1, 1, 1, 1))
    return x


def random_greyscale(x: Tensor, probability: float) -> Tensor:
    return x.lerp(luminance(x), chance(x, probability).to(x.dtype))


def domain_augmentation(x: Tensor, size: int) -> Tensor:
    """DomainBed's: a resized crop of 70-100% of the area, a flip, colour jitter of 0.3, and 10% greyscale."""
    return random_greyscale(colour_jitter(random_resized_crop(x, 0.7, size, flip=True), 0.3), 0.1)
