"""Giving each image a context so that a class prefers its own (Nam et al., NeurIPS 2020)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cagl_bench import derive_seed, hparam

RATIOS = (99.9, 99.8, 99.5, 99, 98, 95)
UNBIASED = 10.0
DEV_NOTE = "Development split: evaluated on withheld training images, not on the test set."


@dataclass(frozen=True)
class BiasOptions:
    ratio: float = hparam(99.0, help="the percentage of training images in their class's own context; 10 is unbiased")
    test_ratio: float = hparam(UNBIASED, help="the same for the test images")
    split: Literal["official", "dev"] = hparam("official", help="dev evaluates on withheld training images")
    data_seed: int = hparam(0, help="another copy of the generated data")

    def __post_init__(self) -> None:
        for name in ("ratio", "test_ratio"):
            if not UNBIASED <= (value := getattr(self, name)) <= 100:
                hint = f"; did you mean {100 * value:g}?" if 0.1 <= value <= 1 else ""
                raise ValueError(f"{name} is a percentage from 10 (unbiased) to 100, not {value:g}{hint}")


def assign_contexts(labels: np.ndarray, ratio: float, data_seed: int = 0, n_contexts: int = 10) -> np.ndarray:
    """A class's images, in file order, fill the contexts in turn up to the rounded cumulative shares.

    Another `data_seed` shuffles that order, so that other images conflict.
    """
    contexts = np.zeros(len(labels), np.int64)
    for k in np.unique(labels):
        members = np.flatnonzero(labels == k)
        if data_seed:
            members = generator("order", data_seed, int(k)).permutation(members)
        shares = np.where(np.arange(n_contexts) == k, ratio / 100, (1 - ratio / 100) / (n_contexts - 1))
        bounds = np.round(len(members) * np.cumsum(shares))
        contexts[members] = np.searchsorted(bounds, np.arange(len(members)), side="right")
    return contexts


def generator(*parts: object) -> np.random.RandomState:
    """NumPy's legacy generator, whose streams are frozen, so that the data is the same under every version."""
    return np.random.RandomState(derive_seed(*parts) % 2**32)


def withheld_for_development(labels: np.ndarray, fraction: float) -> np.ndarray:
    """A mask over the training images: the same fraction of every class, and the same in every trial."""
    withheld = np.zeros(len(labels), bool)
    for k in np.unique(labels):
        members = generator("dev", int(k)).permutation(np.flatnonzero(labels == k))
        withheld[members[: round(fraction * len(members))]] = True
    return withheld
