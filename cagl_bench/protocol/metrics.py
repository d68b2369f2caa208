"""Scoring one split's predictions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import UserError, describe
from ..plugin.data import Data, Split
from .catalogue import FUNCTIONS, Metric

BY_CLASS_WITHOUT_CONTEXTS = {"group_mean_acc": "balanced_acc", "worst_group_acc": "worst_class_acc"}
CALIBRATION_BINS = 15
DECIMALS = 8  # short numbers keep the records quick to read


def metrics(predictions: np.ndarray, split: Split, data: Data, *, with_groups: bool = False) -> dict[str, Any]:
    """Accuracy, overall and by context, as fractions in [0, 1]. A group or side that has no example is left out."""
    correct = predictions == split.labels
    scores: dict[str, Any] = {"acc": float(correct.mean())}
    if split.contexts is None:
        return scores
    shape = (len(data.classes), len(data.contexts))
    groups = np.ravel_multi_index((split.labels, split.contexts), shape)
    totals = np.bincount(groups, minlength=shape[0] * shape[1]).reshape(shape)
    hits = np.bincount(groups[correct], minlength=totals.size).reshape(shape)
    group_acc = hits[totals > 0] / totals[totals > 0]
    scores.update(group_mean_acc=float(group_acc.mean()), worst_group_acc=float(group_acc.min()))
    if data.aligned:
        for key, side in (
            ("aligned_acc", split.labels == split.contexts),
            ("conflicting_acc", split.labels != split.contexts),
        ):
            if side.any():
                scores[key] = float(correct[side].mean())
    if data.domains:
        by_domain = zip(data.contexts, hits.sum(0), totals.sum(0), strict=True)
        scores["domain_acc"] = {name: float(hit / total) for name, hit, total in by_domain if total}
        scores["acc"] = float(np.mean(list(scores["domain_acc"].values())))
    if with_groups:
        rounded = (hits / totals.clip(min=1)).round(3).astype(object)
        rounded[totals == 0] = None
        scores["group_acc"] = rounded.tolist()
    return scores


class Scorer:
    """Every metric of a run. One that has no meaning on a split is None there."""

    def __init__(self, data: Data, train: Split, plugins: Mapping[str, Metric]) -> None:
        self.data, self.plugins = data, plugins
        self._n_groups = len(data.classes) * max(len(data.contexts), 1)
        groups = self._groups(train)
        self._train_counts = None if groups is None else np.bincount(groups, minlength=self._n_groups)

    def __call__(self, logits: np.ndarray, split: Split, *, with_groups: bool = False) -> dict[str, Any]:
        # A row a class, since numpy is slow to reduce along a short last axis.
        shifted = np.ascontiguousarray(logits.T, np.float64)
        shifted = shifted - shifted.max(0)
        weights, predictions = np.exp(shifted), logits.argmax(1)
        totals, correct = weights.sum(0), predictions == split.labels
        class_sizes = np.bincount(split.labels)
        class_acc = np.bincount(split.labels, correct)[class_sizes > 0] / class_sizes[class_sizes > 0]
        further = {
            "balanced_acc": class_acc.mean(),
            "worst_class_acc": class_acc.min(),
            "weighted_acc": self._weighted_acc(correct, split),
            # With two classes the logits' difference orders the examples, even where probabilities round to 1.
            "auroc": auroc(shifted - shifted[::-1] if len(shifted) == 2 else weights / totals, split.labels),
            "ece": calibration_error(1 / totals, correct),
        }
        scores = metrics(predictions, split, self.data, with_groups=with_groups)
        scores |= {name: None if value is None else round(float(value), DECIMALS) for name, value in further.items()}
        if not self.data.contexts:
            scores |= {name: scores[twin] for name, twin in BY_CLASS_WITHOUT_CONTEXTS.items()}
        for name, metric in self.plugins.items():
            scores[name] = _plugin_score(name, metric, (weights / totals).T, split)
        return scores

    def _groups(self, split: Split) -> np.ndarray | None:
        if not self.data.contexts:
            return split.labels
        return None if split.contexts is None else split.labels * len(self.data.contexts) + split.contexts

    def _weighted_acc(self, correct: np.ndarray, split: Split) -> float | None:
        """Over the groups that the split has."""
        if self._train_counts is None or (groups := self._groups(split)) is None:
            return None
        sizes = np.bincount(groups, minlength=self._n_groups)
        shares = self._train_counts * (sizes > 0)
        group_acc = np.bincount(groups, correct, self._n_groups) / np.maximum(sizes, 1)
        return shares @ group_acc / shares.sum() if shares.any() else None


def auroc(scores_by_class: np.ndarray, labels: np.ndarray) -> float | None:
    """The mean, over the classes that are present, of the chance that a member outscores another example."""
    present = np.flatnonzero(np.bincount(labels))
    if len(present) < 2:
        return None
    areas = []
    for label in present[1:] if len(scores_by_class) == 2 else present:  # of two classes, both have the same
        scores = scores_by_class[label]
        everyone, members = np.sort(scores), np.sort(scores[labels == label])
        below = everyone.searchsorted(members)
        # Searching again is needed only for ties, which count half.
        up_to, tied = below + 1, everyone.take(below + 1, mode="clip") == members
        up_to[tied] = everyone.searchsorted(members[tied], "right")
        n = len(members)
        areas.append((below.sum() + up_to.sum() - n * n) / (2 * n * (len(scores) - n)))
    return sum(areas) / len(areas)


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Each bin includes its upper edge, as in Guo et al. (2017)."""
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(np.intp)
    return np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct)


def _plugin_score(name: str, metric: Metric, probabilities: np.ndarray, split: Split) -> float | None:
    if metric.needs_contexts and split.contexts is None:
        return None
    contexts = np.array(split.contexts) if metric.needs_contexts else None
    try:
        value = FUNCTIONS.get(name)(probabilities, split.labels.copy(), contexts)
        return None if value is None or not math.isfinite(value) else float(value)
    except Exception as error:
        hint = "" if metric.needs_contexts else " (it gets contexts only with needs_contexts=True)"
        raise UserError(f"the metric {name} failed: {describe(error)}. Mend it to return one number{hint}") from error
