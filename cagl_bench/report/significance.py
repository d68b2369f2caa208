"""Paired tests over trials, and ranks over settings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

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
    higher_is_better: bool = True

    @property
    def verdict(self) -> str:
        if self.p_holm is None or self.mean is None:
            return self.untested_because
        return "undecided" if self.p_holm > LEVEL else "better" if (self.mean > 0) == self.higher_is_better else "worse"


def paired_difference(ours: Mapping[int, float], baseline: Mapping[int, float]) -> Difference:
    """A two-sided paired t-test, with the confidence interval of the mean difference."""
    return paired_differences([(ours, baseline)])[0]


def paired_differences(pairs: Iterable[tuple[Mapping[int, float], Mapping[int, float]]]) -> list[Difference]:
    """Those with as many trials share one call of SciPy, which takes a millisecond however many it tests."""
    found, testable = [], defaultdict(list)
    for ours, baseline in pairs:
        gaps = [ours[trial] - baseline[trial] for trial in sorted(ours.keys() & baseline.keys())]
        found.append(difference := Difference(len(gaps), float(np.mean(gaps)) if gaps else None))
        if len(gaps) < MIN_TRIALS:
            difference.untested_because = "too few trials"
        elif max(gaps) - min(gaps) < ROUNDING:  # t would be infinite, as when the trials repeat one run
            difference.untested_because = "no spread to test"
        else:
            testable[len(gaps)].append((difference, gaps))
    for members in testable.values():
        test = stats.ttest_1samp([gaps for _, gaps in members], 0, axis=1)
        numbers = np.transpose([*test.confidence_interval(1 - LEVEL), test.pvalue]).tolist()
        for (difference, _), values in zip(members, numbers, strict=True):
            difference.low, difference.high, difference.p = values
    return found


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
    ranks = stats.rankdata(-np.array(list(means.values())).round(9), axis=0).mean(axis=1)
    return dict(zip(means, ranks.tolist(), strict=True))
