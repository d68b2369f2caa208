"""Paired tests over trials, and ranks over settings."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ..results.score_table import Place, ScoreRow, ScoreTable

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


def paired_test(gaps: Sequence[float], sign: int = 1) -> Difference:
    """A two-sided paired t-test, with the confidence interval of the mean difference. `sign` is the metric's."""
    from scipy import special  # a plain table must not wait for SciPy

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


def correct_family(differences: Iterable[Difference]) -> None:
    """Holm's step-down correction, which holds the chance of any false positive in the family to the level."""
    tested = sorted((one for one in differences if one.p is not None), key=lambda one: one.p or 0)
    scaled = (min(1, (len(tested) - rank) * (one.p or 0)) for rank, one in enumerate(tested))
    for difference, corrected in zip(tested, itertools.accumulate(scaled, max), strict=True):
        difference.p_holm = float(corrected)


class TableTests:
    """The one test of a table, so that its leads, its ties and its comparison with a baseline agree.

    All the gaps to one row are a family, with Holm's correction. A pair is judged in the baseline's family if it has
    the baseline, and otherwise in that of the row which is behind.
    """

    def __init__(self, table: ScoreTable, baseline: str | None = None) -> None:
        self.table, self.baseline = table, baseline
        self._families: dict[str, dict[Place, Difference]] = {}

    def against(self, other: ScoreRow) -> dict[Place, Difference]:
        if other.label not in self._families:
            self._families[other.label] = {
                (row.label, column): paired_test(score.gaps_to(other.scores[column]), self.table.metric.sign)
                for row, column, score in self.table.shown_scores()
                if row is not other and column in other.scores
            }
            correct_family(self._families[other.label].values())
        return self._families[other.label]

    def is_sure(self, lead: Difference, ahead: ScoreRow, behind: ScoreRow, column: str) -> bool:
        """`lead` is the uncorrected difference, which mostly settles it without the rest of the family."""
        if lead.p is None or lead.p > LEVEL or not lead.is_ahead:
            return False
        if lead.p * len(self.table.rows) * len(self.table.columns) <= LEVEL:
            return True
        row, other = (behind, ahead) if ahead.label == self.baseline else (ahead, behind)
        return self.against(other)[row.label, column].verdict != "undecided"


def mean_ranks(means: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """From each method's score in every setting. The best is 1, and ties share their ranks."""
    from scipy import stats

    ranks = stats.rankdata([[-round(mean, 9) for mean in row] for row in means.values()], axis=0).mean(axis=1)
    return dict(zip(means, ranks.tolist(), strict=True))
