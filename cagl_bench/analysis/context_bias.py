"""The context bias K, and the bounds that it puts on the risk (Jin and Rinard, NeurIPS 2021, Theorem 3.1).

For an object o, let p_k be the share of contexts in which it is given class k, and y its label. Then
K = 2·E[1 − Σ p_k²], the object's error is ô = 2(1 − p_y), and the hinge risk is R = E[ô], twice the error rate.
With two classes these are the paper's definitions. With more they are our extension, and both bounds still follow:
Σ p_k² ≥ p_y² gives K/2 ≤ R, and Σ p_k² ≤ p_y² + (1 − p_y)² gives K ≥ E[ô(2 − ô)] ≥ (2 − α)R.
"""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class ContextBias(NamedTuple):
    K: float
    risk: float
    alpha: float
    """The largest object error."""
    lower_bound: float
    upper_bound: float | None
    """None unless α < 1, that is, unless every object is right in most contexts."""
    unmet: float
    """The share of objects that break that condition."""


def context_bias(predictions: Tensor, labels: Tensor) -> ContextBias:
    """Exact for the sample: `predictions` holds a class for each object (rows) in each context (columns)."""
    predictions, labels = predictions.cpu(), labels.cpu()
    shares = F.one_hot(predictions).double().mean(1)
    bias = 2 * (1 - shares.square().sum(1)).mean().item()
    errors = 2 * (predictions != labels[:, None]).double().mean(1)
    alpha, unmet = errors.max().item(), (errors >= 1).double().mean().item()
    return ContextBias(bias, errors.mean().item(), alpha, bias / 2, bias / (2 - alpha) if alpha < 1 else None, unmet)
