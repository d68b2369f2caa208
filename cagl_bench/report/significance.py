"""Paired tests over trials, and ranks over settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

LEVEL = 0.05
MIN_TRIALS = 3  # two trials leave one degree of freedom, and no way to see an outlier
ROUNDING = 1e-9


@dataclass
class Difference:
    """A method minus its baseline, over the trials that both have."""

    n: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    untested_because: str = ""
    is_ahead: bool = False

    @property
    def verdict(self) -> str:
        if self.p_holm is None:
            return self.untested_because
        return "undecided" if self.p_holm > LEVEL else "better" if self.is_ahead else "worse"


def paired_test(ours: Mapping[int, float], baseline: Mapping[int, float], sign: int = 1) -> Difference:
    """A two-sided paired t-test, with the confidence interval of the mean difference. `sign` is the metric's."""
    from scipy import special  # a plain table must not wait for SciPy

    gaps = [ours[trial] - baseline[trial] for trial in sorted(ours.keys() & baseline.keys())]
    n = len(gaps)
    if n < MIN_TRIALS:
        return Difference(n, fmean(gaps) if gaps else None, untested_because="too few trials")
    mean = fmean(gaps)
    if max(gaps) - min(gaps) < ROUNDING:  # t would be infinite, as when the trials repeat one run
        return Difference(n, mean, untested_because="no spread to test")
    # A page makes thousands of tests, and `stats.ttest_rel` takes a millisecond for each.
    error = math.dist(gaps, [mean] * n) / math.sqrt(n * (n - 1))
    margin = float(special.stdtrit(n - 1, 1 - LEVEL / 2)) * error
    p = float(2 * special.stdtr(n - 1, -abs(mean) / error))
    return Difference(n, mean, mean - margin, mean + margin, p, is_ahead=sign * mean > 0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, which holds the chance of any false positive in the family to the level."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def correct_family(differences: Sequence[Difference]) -> None:
    tested = [(difference, difference.p) for difference in differences if difference.p is not None]
    for (difference, _), corrected in zip(tested, holm([p for _, p in tested]), strict=True):
        difference.p_holm = corrected


def mean_ranks(means: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """From each method's score in every setting. The best is 1, and ties share their ranks."""
    from scipy import stats

    ranks = stats.rankdata(-np.array(list(means.values())).round(9), axis=0).mean(axis=1)
    return dict(zip(means, ranks.tolist(), strict=True))
