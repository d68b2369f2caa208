"""Scoring one split's predictions."""

from typing import Any

import numpy as np

from ..plugin.data import Data, Split


def metrics(predictions: np.ndarray, split: Split, data: Data, *, with_groups: bool = False) -> dict[str, Any]:
    """Fractions in [0, 1]. A group or side that has no example is left out."""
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
