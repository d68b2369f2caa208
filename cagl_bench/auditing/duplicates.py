"""Exact and near copies among the pictures, found without comparing every pair."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

ORDERS, BITS, NEIGHBOURS = 24, 32, 6
SKETCH_SIDE = 16
MIN_FEATURE_COSINE, MIN_SKETCH_CORRELATION = 0.7, 0.85
CHUNK = 20_000


class Copies(NamedTuple):
    exact: np.ndarray
    """A number for each picture, shared by those with the same pixels."""
    near: np.ndarray
    """Likewise, but shared too by copies that were resized, saved again, mirrored, brightened or slightly cropped."""


def find_copies(content: np.ndarray, features: np.ndarray, thumbnails: np.ndarray) -> Copies:
    """Two pictures are near copies if both the backbone and a coarse grey sketch take them to be alike."""
    _, first, exact = np.unique(content, return_index=True, return_inverse=True)
    vectors = unit_rows(features[first] - features[first].mean(0))
    plain, mirrored = (side[first] for side in _sketches(thumbnails))
    pairs = _alike(vectors)
    is_copy = np.maximum(_dots(plain, plain, pairs), _dots(plain, mirrored, pairs)) >= MIN_SKETCH_CORRELATION
    links = coo_array((np.ones(is_copy.sum()), tuple(pairs[:, is_copy])), shape=(len(first),) * 2)
    return Copies(exact, connected_components(links, directed=False)[1][exact])


def _sketches(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As they are and mirrored. Broad shading, and what all pictures share, would make strangers look alike."""
    step = thumbnails.shape[-1] // SKETCH_SIDE
    blocks = thumbnails.reshape(len(thumbnails), 3, SKETCH_SIDE, step, SKETCH_SIDE, step)
    grey = blocks.mean((1, 3, 5), dtype=np.float32)
    detail = grey - ndimage.uniform_filter(grey, (1, 3, 3))
    plain, mirrored = (unit_rows(side.reshape(len(grey), -1)) for side in (detail, detail[:, :, ::-1]))
    return unit_rows(plain - plain.mean(0)), unit_rows(mirrored - plain.mean(0))


def _alike(vectors: np.ndarray) -> np.ndarray:
    """2×P. Sorted by their sides of some random planes, close vectors end up neighbours (Charikar, STOC 2002)."""
    generator, found = np.random.default_rng(0), [np.zeros((2, 0), np.int64)]
    for _ in range(ORDERS):
        sides = vectors @ generator.standard_normal((vectors.shape[1], BITS), np.float32) > 0
        order = np.argsort(sides @ 2 ** np.arange(BITS, dtype=np.int64), kind="stable")
        ordered = vectors[order]
        for gap in range(1, min(NEIGHBOURS + 1, len(order))):
            at = np.flatnonzero(np.einsum("ij,ij->i", ordered[gap:], ordered[:-gap]) >= MIN_FEATURE_COSINE)
            found.append(np.sort([order[at], order[at + gap]], axis=0))
    return np.unique(np.concatenate(found, axis=1), axis=1)


def _dots(first: np.ndarray, second: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    chunks = np.array_split(pairs, pairs.shape[1] // CHUNK + 1, axis=1)
    return np.concatenate([np.einsum("ij,ij->i", first[left], second[right]) for left, right in chunks])


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)
