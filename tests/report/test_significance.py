"""Paired tests, Holm's correction and ranks."""

import numpy as np
import pytest
from scipy import stats

from cagl_bench.report.significance import Difference, correct_family, mean_ranks, paired_test
from cagl_bench.results.scores import Score


def by_trial(values):
    return dict(enumerate(values))


def gaps(ours, theirs):
    return Score(ours, len(ours)).gaps_to(Score(theirs, len(theirs)))


def test_students_sleep_data_gives_the_textbook_result():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    found = paired_test(np.subtract(second, first).tolist())
    assert (found.mean, found.low, found.high) == pytest.approx((1.58, 0.7001, 2.4599), abs=1e-4)
    assert found.p == pytest.approx(0.002833, abs=1e-6)


@pytest.mark.parametrize("n", [3, 5, 20])
def test_pairs_by_trial_and_agrees_with_scipy(n):
    ours, baseline = np.random.RandomState(n).randn(2, n)
    shuffled = {99: 5.0, **dict(reversed(by_trial(baseline).items()))}
    found, expected = paired_test(gaps(by_trial(ours), shuffled)), stats.ttest_rel(ours, baseline)
    assert found.n == n
    assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_holm_steps_down_and_keeps_order():
    family = [Difference(3, p=p) for p in (0.01, 0.04, None, 0.03, 0.005, 0.6, 0.7)]
    correct_family(family[:5])
    correct_family(family[5:])
    assert [one.p_holm for one in family] == pytest.approx([0.03, 0.06, None, 0.06, 0.02, 1, 1])


@pytest.mark.parametrize(
    ("ours", "verdict"), [([], "too few trials"), ([9, 9.1], "too few trials"), ([1.1, 2.1, 3.1], "no spread to test")]
)
def test_says_why_it_cannot_decide(ours, verdict):
    found = paired_test(gaps(by_trial(ours), by_trial([1, 2, 3])))
    correct_family([found])
    assert (found.verdict, found.p) == (verdict, None)


@pytest.mark.slow
def test_equal_methods_are_told_apart_at_the_nominal_rate():
    random, n_tables, raw, any_in_table = np.random.RandomState(0), 2000, [], []
    for _ in range(n_tables):
        scores = 80 + 3 * random.randn(4, 1, 3) + random.randn(4, 2, 3)  # settings, methods, trials; splits are shared
        family = [paired_test((ours - baseline).tolist()) for ours, baseline in scores]
        correct_family(family)
        raw += [difference.p < 0.05 for difference in family]
        any_in_table.append(any(difference.verdict != "undecided" for difference in family))
    print(f"false positives: {np.mean(raw):.2%} of tests, {np.mean(any_in_table):.2%} of corrected tables")
    for outcomes in (raw, any_in_table):
        assert np.mean(outcomes) == pytest.approx(0.05, abs=3 * (0.05 * 0.95 / len(outcomes)) ** 0.5)


def test_ties_share_ranks():
    assert mean_ranks({"a": [3, 1], "b": [2, 1], "c": [1, 5]}) == {"a": 1.75, "b": 2.25, "c": 2}
