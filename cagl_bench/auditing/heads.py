"""Linear classifiers on frozen features: a plain one, and one that is corrected for the pictures' contexts.

The correction takes part of each of two remedies: weighing each group by its inverse size (Idrissi et al., CLeaR 2022),
and adding log p(context | class) to the logits in training (Liu et al., ICLR 2023). The first alone leans on few
pictures, and the second on the contexts being right. The parts add up to more than one, since the rare groups that are
inferred also hold some ordinary pictures.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ..protocol.sizes import FEWEST_TO_MEASURE

WEIGHING, ADJUSTMENT = 0.75, 0.5
PENALTIES = (1e-2, 3e-3, 1e-3, 1e-4)
TIE = 0.005
"""Scores on rare groups are rough, so the corrected model takes the strongest penalty that comes this near the best."""
MAX_ITERATIONS = 100


class LinearHead(NamedTuple):
    weight: np.ndarray
    """With `bias`, for raw features."""
    bias: np.ndarray
    picture_weights: np.ndarray
    """Each training picture's weight in the loss, averaging 1; and 0 for the others."""
    log_probabilities: np.ndarray
    """N×classes. A training picture's come from a model that was trained without its fold."""

    @property
    def predicted(self) -> np.ndarray:
        return self.log_probabilities.argmax(1)


def train_head(
    features: np.ndarray, labels: np.ndarray, folds: np.ndarray, contexts: np.ndarray | None = None
) -> LinearHead:
    """Without `contexts` it is the plain model, in which each class counts alike."""
    train = np.flatnonzero(folds >= 0)
    mean = features[train].mean(0)
    scale = float(np.sqrt(((features[train] - mean) ** 2).sum(1).mean())) or 1.0
    x = np.column_stack([(features - mean) / scale, np.ones(len(features))]).astype(np.float32)
    task = _HeadTask(x, labels, np.zeros_like(labels) if contexts is None else contexts)
    logits = np.zeros((len(PENALTIES), len(labels), task.n_classes), np.float32)
    for fold in np.unique(folds[train]):
        for at, fitted in enumerate(task.fit(train[folds[train] != fold], PENALTIES)):
            logits[at, folds == fold] = x[folds == fold] @ fitted
    weights = task.weights(train)
    scores = np.array([task.score(train, logits[at, train]) for at in range(len(PENALTIES))])
    best = int(np.argmax(scores >= scores.max() - (0 if contexts is None else TIE)))
    fitted = task.fit(train, PENALTIES[: best + 1])[-1]
    logits[best, folds < 0] = x[folds < 0] @ fitted
    weight, picture_weights = fitted[:-1].T / scale, np.zeros(len(labels))
    picture_weights[train] = weights * len(train)
    return LinearHead(weight, fitted[-1] - weight @ mean, picture_weights, special.log_softmax(logits[best], axis=1))


class _HeadTask:
    def __init__(self, x: np.ndarray, labels: np.ndarray, contexts: np.ndarray) -> None:
        self.x, self.labels, self.contexts, self.n_classes = x, labels, contexts, labels.max() + 1

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """contexts×classes."""
        counts = np.zeros((self.contexts.max() + 1, self.n_classes))
        np.add.at(counts, (self.contexts[rows], self.labels[rows]), 1)
        return counts

    def weights(self, rows: np.ndarray) -> np.ndarray:
        counts, labels = self.counts(rows), self.labels[rows]
        weights = counts[self.contexts[rows], labels] ** -WEIGHING * counts.sum(0)[labels] ** (WEIGHING - 1)
        return weights / weights.sum()

    def score(self, rows: np.ndarray, logits: np.ndarray) -> float:
        """Accuracy, with each group counting alike unless it is too small to measure."""
        sizes = self.counts(rows)[self.contexts[rows], self.labels[rows]]
        return float(
            np.average(logits.argmax(1) == self.labels[rows], weights=1 / np.maximum(sizes, FEWEST_TO_MEASURE))
        )

    def fit(self, rows: np.ndarray, penalties: tuple[float, ...]) -> list[np.ndarray]:
        """(width + 1)×classes for each penalty, each starting from the one before."""
        x, labels, weights = self.x[rows], self.labels[rows], self.weights(rows).astype(np.float32)
        counts, at = self.counts(rows) + 1, np.arange(len(rows))
        offsets = (ADJUSTMENT * np.log(counts / counts.sum(0))).astype(np.float32)[self.contexts[rows]]

        def loss_and_gradient(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
            matrix = flat.reshape(-1, self.n_classes)
            logs = special.log_softmax(x @ matrix.astype(np.float32) + offsets, axis=1)
            errors = np.exp(logs)
            errors[at, labels] -= 1
            gradient = (x.T @ (errors * weights[:, None])).astype(np.float64)
            gradient[:-1] += penalty * matrix[:-1]
            return -float(weights @ logs[at, labels]) + penalty / 2 * (matrix[:-1] ** 2).sum(), gradient.ravel()

        fits = [np.zeros(x.shape[1] * self.n_classes)]
        for penalty in penalties:
            options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
            fits.append(optimize.minimize(loss_and_gradient, fits[-1], penalty, "L-BFGS-B", True, options=options).x)
        return [flat.reshape(-1, self.n_classes) for flat in fits[1:]]
