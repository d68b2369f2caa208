"""Finding the pictures that are copies of one another: exact, saved again, resized, mirrored or turned.

A split depends on the answer, so all sums are of integers, which every machine adds alike.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from ..sources.sketches import GREY_SIDE, grey_and_colour

FLAT = 8
"""Grey levels. A picture with a narrower range shows too little to be recognised."""
PERCENT = 15
"""Of their standard deviation, for the RMS difference of two copies; of their range, for the largest one."""
FAMILY, FAMILY_SHARE = 12, 0.05
"""Look-alikes that outnumber both come from a fixed camera or a template."""
FREQUENCIES, BLOCK = 4, 4096


def find_copies(sketches: np.ndarray, content: np.ndarray, labels: Sequence[object] | np.ndarray) -> np.ndarray:
    """Like `content`, a number for each row, which near copies now share too."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    hashes, rows, picture_of = np.unique(content, return_index=True, return_inverse=True)
    grey, colour = grey_and_colour(sketches[rows])
    label_of, pairs = np.asarray(labels)[rows], _candidates(grey)
    blocks = np.split(pairs, range(BLOCK, len(pairs), BLOCK))
    pairs = pairs[np.concatenate([_are_copies(grey[block], colour[block], label_of[block]) for block in blocks])]
    _, family = connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(len(rows),) * 2), directed=False)
    _, eldest, sizes = np.unique(family, return_index=True, return_counts=True)
    is_template = sizes > max(FAMILY, FAMILY_SHARE * len(rows))
    return np.where(is_template[family], hashes, hashes[eldest[family]])[picture_of]


def _candidates(grey: np.ndarray) -> np.ndarray:
    """P×2 rows: each picture with its nearest few, by the strength of their lowest frequencies."""
    from scipy.spatial import KDTree

    rows = np.flatnonzero(np.ptp(grey, axis=(1, 2)) >= FLAT)
    points = np.concatenate([_spectrum(grey[block]) for block in np.split(rows, range(BLOCK, len(rows), BLOCK))])
    radius = 5 * PERCENT  # half the tolerance, since copies differ mostly in their fine detail
    # Exact within the radius, except in a crowd of look-alikes, where that would take quadratic time.
    distance, nearest = KDTree(points).query(points, FAMILY, eps=2, distance_upper_bound=3 * radius)
    first, rank = np.nonzero(distance < radius)
    pairs = np.unique(np.sort(np.stack([first, nearest[first, rank]], axis=1)), axis=0)
    return rows[pairs[pairs[:, 0] != pairs[:, 1]]]


def _spectrum(grey: np.ndarray) -> np.ndarray:
    """In thousandths of the picture's contrast, and the same however it is mirrored or turned."""
    waves = np.round(1000 * np.cos(np.outer(range(FREQUENCIES), np.arange(GREY_SIDE) + 0.5) * np.pi / GREY_SIDE))
    waves[0] = 707
    strength = np.abs(waves @ grey @ waves.T)
    turned = strength.swapaxes(1, 2)
    ordered = np.where(np.tri(FREQUENCIES, dtype=bool), np.maximum(strength, turned), np.minimum(strength, turned))
    scale = 500 * np.sqrt(_variance(grey))
    return np.round(ordered.reshape(-1, FREQUENCIES**2)[:, 1:] / scale[:, None])


def _are_copies(grey: np.ndarray, colour: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For P×2 pictures. A turned one needs the same label, since a 6 is no copy of a 9."""
    grey, colour, found = grey.astype(np.int16), colour.astype(np.int16), np.zeros(len(grey), bool)
    largest = np.ptp(grey, axis=(2, 3)).min(axis=1) * PERCENT // 100
    for turns, step in itertools.product(range(4), (1, -1)):
        tint = np.abs(colour[:, 0] - np.rot90(colour[:, 1], turns, (1, 2))[:, ::step]).max(axis=(1, 2, 3))
        rows = np.flatnonzero((tint <= largest) & ((labels[:, 0] == labels[:, 1]) | ((turns, step) == (0, 1))))
        difference = grey[rows, 0] - np.rot90(grey[rows, 1], turns, (1, 2))[:, ::step]
        contrast = np.minimum(_variance(grey[rows, 0]), _variance(grey[rows, 1]))
        is_near = 100**2 * _variance(difference) <= PERCENT**2 * contrast
        found[rows] |= is_near & (np.abs(difference).max(axis=(1, 2)) <= largest[rows])
    return found


def _variance(grey: np.ndarray) -> np.ndarray:
    """Times the square of the number of pixels, which makes it whole."""
    squares = np.square(grey, dtype=np.int32).sum(axis=(1, 2), dtype=np.int64)
    return GREY_SIDE**2 * squares - grey.sum(axis=(1, 2), dtype=np.int64) ** 2
