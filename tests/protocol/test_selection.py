"""Selection rules, metrics and scores on small constructed records."""

import numpy as np
import pytest
import torch
from helpers import finish

from cagl_bench import Data, Split, testing
from cagl_bench.plugin.sampling import ShuffledSampler
from cagl_bench.protocol.metrics import metrics
from cagl_bench.protocol.selection import RULES, Draw, best_of
from cagl_bench.protocol.splits import split_for_trial
from cagl_bench.results.scores import Score


def select(rule, draws, select_by="acc"):
    best = best_of(RULES[rule], draws, select_by, 1)
    return best and best[1]


def record(step, val, train_val, worst=0.0):
    scores = {"val": {"acc": val, "worst_group_acc": worst}, "train_val": {"acc": train_val}, "test": {"acc": 1 - val}}
    return {"step": step, "metrics": scores}


DRAWS = [
    Draw(0, [record(1, 0.5, 0.9), record(2, 0.6, 0.7, worst=0.3), record(3, 0.4, 0.9)]),
    Draw(1, [record(1, 0.7, 0.6), record(2, 0.7, 0.8), record(3, 0.5, 0.8)]),
]


@pytest.mark.parametrize(
    ("rule", "select_by", "draw", "step"),
    [
        ("test_val", "acc", 1, 1),
        ("test_val", "worst_group_acc", 0, 2),
        ("train_val", "acc", 0, 1),
        ("last", "acc", 0, 3),
        ("oracle", "acc", 1, 3),
    ],
)
def test_rules(rule, select_by, draw, step):
    choice = select(rule, DRAWS, select_by)
    assert (choice.draw, choice.record["step"]) == (draw, step)


def test_a_rule_without_its_data_chooses_nothing():
    assert select("last", DRAWS[1:]) is None
    assert select("train_val", DRAWS, "worst_group_acc") is None
    assert select("leave_one_out", DRAWS) is None


def test_error_bars():
    score = Score({0: 50.0, 1: 60.0, 2: 70.0}, 3)
    assert [score.text(error) for error in ("std", "sample_std", "sem")] == ["60.0 ± 8.2", "60.0 ± 10.0", "60.0 ± 4.7"]
    assert Score({0: 50.0}, 1).text("std") == "50.0"


def test_the_five_metrics():
    split = Split(np.zeros((8, 1, 1, 1), np.uint8), [0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1, 1])
    scores = metrics(np.array([0, 0, 0, 1, 0, 1, 1, 1]), split, Data(split, split, aligned=True))
    expected = {"acc": 6 / 8, "group_mean_acc": (3 / 4 + 1 / 2 + 1) / 3, "worst_group_acc": 1 / 2}
    assert scores == pytest.approx({**expected, "aligned_acc": 5 / 6, "conflicting_acc": 1 / 2})


@pytest.mark.parametrize("algorithm", ["ERM", "IRMCon-IPW"])
def test_the_test_splits_labels_change_no_choice(algorithm):
    honest, scrambled = testing.TinyData(), testing.TinyData()
    test = scrambled.data.test
    rows = split_for_trial(scrambled.data, 0, 0.2)["test"].rows
    test.labels[rows] = (test.labels[rows] + 1) % 3
    first, second = (
        finish(testing.make_trainer(algorithm, data, {"evaluations": 5, "lr": 0.01}, steps=5, holdout_fraction=0.2))
        for data in (honest, scrambled)
    )
    assert first.records[-1]["metrics"]["test"] != second.records[-1]["metrics"]["test"]
    for rule in ("test_val", "train_val", "last"):
        assert len({select(rule, [Draw(0, run.records)]).record["step"] for run in (first, second)}) == 1
    assert first.best.by_rule["test_val"]["step"] == select("test_val", [Draw(0, first.records)]).record["step"]
    torch.testing.assert_close(
        first.best.by_rule["test_val"]["weights"], second.best.by_rule["test_val"]["weights"], rtol=0, atol=0
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_sampler_sees_every_example_equally_and_needs_no_state(seed):
    n, batch_size = np.random.default_rng(seed).integers(1, 30, 2).tolist()
    sampler = ShuffledSampler(torch.arange(n), batch_size, seed)
    batches = [sampler(step) for step in range(n)]
    assert torch.cat(batches).bincount().tolist() == [batch_size] * n
    assert ShuffledSampler(torch.arange(n), batch_size, seed)(n // 2).tolist() == batches[n // 2].tolist()
