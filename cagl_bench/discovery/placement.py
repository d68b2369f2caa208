"""Inferring each picture's context in one view, from the class labels alone.

A picture's vector is taken to be x = m[class] + c[context] + noise, and each class to have one usual context. Starting
with every picture in its class's usual context, pictures move to the nearest context and the model is fitted again.
The few that move are what tells m from c.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cut_tree, linkage

from .linear_gaussian import CLASS_RIDGE, noise_covariance
from .views import PictureView

AGAINST = 0.5
"""The conflict score above which a picture goes against its class's usual context."""
ROUNDS = 3
SHRINKAGE = {True: 0.5, False: 0.02}
"""Towards round noise, by whether the view shows the object."""


class Placement(NamedTuple):
    usual: np.ndarray
    """The usual context of each class."""
    rival: np.ndarray
    """For each picture, the nearest context other than its class's usual one."""
    conflict: np.ndarray
    """Where each picture lies on the line from its class's usual context, 0, to its rival, 1."""


def groupings(view: PictureView, labels: np.ndarray, train: np.ndarray) -> Iterator[np.ndarray]:
    """Ways to give each class a usual context: each its own, or one for classes that look alike in this view."""
    n_classes = labels.max() + 1
    yield np.arange(n_classes)
    if n_classes > 2:
        means = _fit(view.vectors[train], _indicators(labels[train], n_classes), 1e-6)
        yield from cut_tree(linkage(means, "ward"), [count for count in (4, 3, 2) if count < n_classes]).T


def place(view: PictureView, labels: np.ndarray, usual: np.ndarray, folds: np.ndarray) -> Placement:
    """Each picture is placed by a model that did not see it. A picture whose fold is -1 shapes no model."""
    rival, conflict = np.zeros(len(labels), int), np.zeros(len(labels))
    for fold in np.unique(folds):
        seen, placed = (folds >= 0) & (folds != fold), folds == fold
        vectors = view.vectors if view.columns is None else view.vectors[:, view.columns[fold]]
        model = _ContextModel(vectors[seen], labels[seen], usual, view.shows_object)
        rival[placed], conflict[placed] = model.place(vectors[placed], labels[placed])
    return Placement(usual, rival, conflict)


class _ContextModel:
    def __init__(self, x: np.ndarray, labels: np.ndarray, usual: np.ndarray, shows_object: bool) -> None:
        self.usual, n_contexts, contexts = usual, usual.max() + 1, usual[labels]
        for round_ in range(ROUNDS):
            tells_apart = shows_object and round_ > 0
            design = sparse.hstack([_indicators(contexts, n_contexts), _indicators(labels, len(usual)) * tells_apart])
            effects = _fit(x, design, np.repeat([1e-6, CLASS_RIDGE], [n_contexts, len(usual)]))
            self.contexts, self.classes = effects[:n_contexts], effects[n_contexts:]
            # At first the noise holds the very direction that is sought, so it is not weighed.
            self.whitening = _whitening(
                x - design @ effects, 1 if shows_object and not round_ else SHRINKAGE[shows_object]
            )
            rival, conflict = self.place(x, labels)
            contexts = np.where(conflict > AGAINST, rival, usual[labels])

    def place(self, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, centres = (x - self.classes[labels]) @ self.whitening, self.contexts @ self.whitening
        squares = (centres**2).sum(1) - 2 * points @ centres.T
        rows, own = np.arange(len(x)), self.usual[labels]
        to_own = squares[rows, own]
        squares[rows, own] = np.inf
        rival = squares.argmin(1)
        lengths = np.linalg.norm(centres[rival] - centres[own], axis=1) + 1e-6
        return rival, 0.5 + (to_own - squares[rows, rival]) / (2 * lengths**2)


def _indicators(values: np.ndarray, count: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(values)), (np.arange(len(values)), values)), shape=(len(values), count))


def _fit(x: np.ndarray, design: sparse.csr_array, ridge: float | np.ndarray) -> np.ndarray:
    return np.linalg.solve((design.T @ design).toarray() + ridge * np.eye(design.shape[1]), design.T @ x)


def _whitening(noise: np.ndarray, shrinkage: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(noise_covariance(noise))
    return axes / np.sqrt((1 - shrinkage) * variances.clip(0) + shrinkage * variances.mean() + 1e-6)
