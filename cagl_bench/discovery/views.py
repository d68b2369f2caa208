"""Three descriptions of a picture, each of which shows one kind of context and little of the object."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage

SCENE_WIDTH = 64
MAX_MARK_PIXELS = 192
MARK_DEVIATIONS = 5
MAX_TO_FIT = 5000
CHUNK = 500
OPPONENT_COLOURS = np.array([[1, 1, 1], [1.5, -1.5, 0], [0.75, 0.75, -1.5]], np.float32) / 3


class PictureView(NamedTuple):
    name: str
    """scene, colour or mark."""
    vectors: np.ndarray
    shows_object: bool = False
    """Whether a class looks different from the others even in the same context."""
    columns: Mapping[int, np.ndarray] | None = None
    """Where the labels chose the columns: for each fold, those that were chosen without it."""


def views(scene: np.ndarray, thumbnails: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Iterator[PictureView]:
    """`scene` is the backbone's mean patch token, or else its output. A picture whose fold is -1 shapes no view."""
    sample = np.random.default_rng(0).permutation(np.flatnonzero(folds >= 0))[:MAX_TO_FIT]
    yield PictureView("scene", _principal_components(scene, sample), shows_object=True)
    yield PictureView(
        "colour", _standardised(np.concatenate([_colours(chunk) for chunk in _chunks(thumbnails)]), sample)
    )
    detail = np.concatenate([_fine_detail(chunk) for chunk in _chunks(thumbnails[sample])])
    others = {int(fold): folds[sample] != fold for fold in np.unique(folds)}
    chosen = {fold: _marked_pixels(detail[seen], labels[sample][seen]) for fold, seen in others.items()}
    if all(map(len, chosen.values())):
        pixels = np.unique(np.concatenate(list(chosen.values())))
        marks = np.concatenate([_fine_detail(chunk)[:, pixels] for chunk in _chunks(thumbnails)])
        columns = {fold: np.searchsorted(pixels, own) for fold, own in chosen.items()}
        yield PictureView("mark", _standardised(marks, sample), columns=columns)


def _principal_components(vectors: np.ndarray, sample: np.ndarray) -> np.ndarray:
    centred = vectors - vectors[sample].mean(0)
    axes = np.linalg.eigh(centred[sample].T @ centred[sample])[1][:, ::-1]
    return (centred @ axes[:, :SCENE_WIDTH]).astype(np.float64)


def _colours(thumbnails: np.ndarray) -> np.ndarray:
    """Means, spreads and quantiles. A tint moves the darkest and the lightest pixels, whatever the picture shows."""
    rgb = thumbnails[:, :, ::2, ::2].reshape(len(thumbnails), 3, -1).astype(np.float32)
    opponent = OPPONENT_COLOURS @ rgb
    quantiles = [np.quantile(values, (0.02, 0.25, 0.5, 0.75, 0.98), axis=2) for values in (rgb, opponent[:, 1:])]
    return np.concatenate([opponent.mean(2), opponent.std(2), *quantiles[0], *quantiles[1]], axis=1)


def _fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    """Each pixel against its surroundings, squashed so that a faint mark counts as much as a strong edge."""
    pixels = thumbnails.astype(np.float32)
    return np.tanh((pixels - ndimage.uniform_filter(pixels, (1, 1, 7, 7))) / 32).reshape(len(pixels), -1)


def _marked_pixels(detail: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The places at which some class has the same fine detail in picture after picture, and the others do not."""
    mean, spread, deviations = detail.mean(0), detail.std(0) + 0.01, np.zeros(detail.shape[1])
    for label in np.unique(labels):
        members = labels == label
        error = spread * np.sqrt(max(1 / members.sum() - 1 / len(labels), 1e-12))
        deviations = np.maximum(deviations, np.abs(detail[members].mean(0) - mean) / error)
    strongest = np.argsort(-deviations)[:MAX_MARK_PIXELS]
    return strongest[deviations[strongest] > MARK_DEVIATIONS]


def _standardised(vectors: np.ndarray, sample: np.ndarray) -> np.ndarray:
    return ((vectors - vectors[sample].mean(0)) / (vectors[sample].std(0) + 1e-3)).astype(np.float64)


def _chunks(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    return (thumbnails[start : start + CHUNK] for start in range(0, len(thumbnails), CHUNK))
