"""The model that every way of inferring contexts here shares: vectors scatter about their groups' centres alike.

The functions take NumPy arrays or tensors, and compute in the caller's library and precision.
"""

from typing import Any

import numpy as np
import torch

CLASS_RIDGE = 3.0
"""Where a class and its usual context could both explain something, the context does."""


def noise_covariance(noise: Any) -> Any:
    return noise.T @ noise / max(len(noise), 1)


def log_likelihoods(x: Any, centres: Any, covariance: Any) -> Any:
    """Of each vector (rows) at each centre (columns), up to a constant for each vector."""
    solve = torch.linalg.solve if isinstance(x, torch.Tensor) else np.linalg.solve
    directions = solve(covariance, centres.T)
    return x @ directions - (centres @ directions).diagonal() / 2
