"""The score of `--selection blind`: held-out accuracy in which the examples that no shortcut explains count most.

As in uLA's validation (Tsirigotis et al., NeurIPS 2023), a deliberately simple probe stands in for the context labels.
It is a linear discriminant on colour, texture and coarse layout, or on frozen features as they are. It depends on the
training images and their classes alone, so all methods, draws and checkpoints of a trial are scored on the same cells.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .linear_gaussian import log_likelihoods, noise_covariance

FILTERS, MOST_POSITIONS, LAYOUT, WIDEST = 32, 24, 3, 512
REFITS = 2
SMALL_CELL = 10
"""A smaller cell counts in proportion to its size, so that one example cannot decide. Small classes have less."""


def descriptions(batches: Iterable[Tensor]) -> np.ndarray:
    return np.concatenate([_described(x.detach().float()).cpu().double().numpy() for x in batches])


def _described(x: Tensor) -> Tensor:
    generator, (channels, height, width) = torch.Generator().manual_seed(0), x.shape[1:]
    if height * width > 1:
        kernel = (min(3, height), min(3, width))
        filters = torch.randn(FILTERS, channels, *kernel, generator=generator, device="cpu").to(x.device)
        strides = [math.ceil(side / MOST_POSITIONS) for side in (height, width)]
        edges = F.conv2d(x, filters - filters.mean((2, 3), keepdim=True), stride=strides).abs_()
        colour, layout = x.mean((2, 3)), F.adaptive_avg_pool2d(x, LAYOUT).flatten(1)
        texture = [(statistic + 1e-3).log() / 4 for statistic in (edges.mean((2, 3)), edges.amax((2, 3)))]
        x = torch.cat([colour, F.normalize(colour), F.normalize(layout), *texture], 1)
    x = x.flatten(1)
    if x.shape[1] > WIDEST:
        x = x @ torch.randn(x.shape[1], WIDEST, generator=generator, device="cpu").to(x.device)
    return x


def example_cells(train: np.ndarray, train_labels: np.ndarray, held_out: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each held-out example, twice its class, plus 1 if the probe gets it wrong."""
    fitted = np.ones(len(train), bool)
    for _ in range(REFITS):  # without the examples that it got wrong, it leans on the shortcut alone
        is_right = _classified(train[fitted], train_labels[fitted], train) == train_labels
        fitted = is_right if is_right.any() else fitted
    return 2 * labels + (_classified(train[fitted], train_labels[fitted], held_out) != labels)


def blind_score(cells: np.ndarray, is_right: np.ndarray) -> tuple[float, float]:
    """The accuracy with all cells weighing the same, and its standard error."""
    sizes, labels = np.bincount(cells)[cells], cells // 2
    weights = 1 / np.maximum(sizes, np.sqrt(np.bincount(labels)[labels]).clip(max=SMALL_CELL))
    weights /= weights.sum()
    rates = (np.bincount(cells, is_right)[cells] + 1) / (sizes + 2)  # a few examples that all agree prove little
    return float(weights @ is_right), float(np.sqrt(weights**2 @ (rates * (1 - rates))))


def _classified(x: np.ndarray, labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    classes, index, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = (index == np.arange(len(classes))[:, None]) @ x / sizes[:, None]
    covariance = noise_covariance(x - means[index])
    ridge = covariance.trace() / len(x) + 1e-12
    return classes[log_likelihoods(others, means, covariance + ridge * np.eye(len(covariance))).argmax(1)]
