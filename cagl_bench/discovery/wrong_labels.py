"""Telling wrong labels from true exceptions, among the examples that lie in another class's context.

A mislabelled example is simply one of that context's typical examples. So if they are all ranked by how much they look
like its label, its place is uniform. A true exception still shows its own class, and comes near the top.
"""

import numpy as np

TOLERATED = 0.2
"""The expected share of wrong labels among the examples that are kept as exceptions."""


def own_class_ranks(scores: np.ndarray, labels: np.ndarray, contexts: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """From 0 to 1 for each example outside its class's `usual` context, and NaN for the rest. `scores` is N×classes."""
    is_typical, ranks = contexts == usual[labels], np.full(len(labels), np.nan)
    for label, context in np.unique(np.column_stack([labels, contexts])[~is_typical], axis=0):
        likeness = scores[:, label] - scores[:, usual == context].max(1)
        typical, own = np.sort(likeness[is_typical & (contexts == context)]), (labels == label) & (contexts == context)
        ranks[own] = (typical.searchsorted(likeness[own]) + 0.5) / (len(typical) + 1)
    return ranks


def true_exceptions(scores: np.ndarray, labels: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """Which examples outside their class's context, where context k is class k's own, seem rightly labelled.

    It is Benjamini and Hochberg's rule, with Storey's estimate of how many are wrong: twice those in the lower half.
    """
    from scipy import stats

    chances = 1 - own_class_ranks(scores, labels, contexts, np.arange(scores.shape[1]))
    is_kept, suspects = np.zeros(len(labels), bool), np.flatnonzero(contexts != labels)
    if len(suspects):
        wrong_share = min(1.0, 2 * float(np.mean(chances[suspects] >= 0.5)))
        is_kept[suspects] = wrong_share * stats.false_discovery_control(chances[suspects]) <= TOLERATED
    return is_kept
