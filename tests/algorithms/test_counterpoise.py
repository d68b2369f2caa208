"""Counterpoise and FG-CCDB, on answers and features whose contexts are known."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import make_trainer
from test_counterweight import Answers

from cagl_algorithms.counterpoise import reciprocity
from cagl_bench import context_posteriors, true_exceptions


def answering(algorithm, positions):
    answers = algorithm.train_set.labels.clone()
    answers[positions] = (answers[positions] + 1) % 3
    return Answers(9 * F.one_hot(answers, 3).float()), answers


def test_a_shortcut_gets_half_of_the_draws_and_a_correction_by_its_context():
    algorithm = make_trainer("Counterpoise", correction=0.5, smoothing=0, harmless_share=0.19).algorithm
    algorithm.biased, answers = answering(algorithm, torch.arange(12))
    algorithm.second_biased, _ = answering(algorithm, [])
    algorithm.likeness = lambda _: F.one_hot(algorithm.train_set.labels, 3).float()
    algorithm.find_first()
    assert algorithm.odds[:12].sum() == pytest.approx(2 / 3)
    algorithm.find_second()
    assert algorithm.odds[:12].sum() == pytest.approx(1 / 2) == algorithm.odds[12:].sum()
    algorithm.is_convolutional, batch = True, algorithm.train_set.fetch(torch.arange(20))
    logits = algorithm.learner(batch.x) + 0.5 * math.log(4) * F.one_hot(answers[:20], 3)
    torch.testing.assert_close(algorithm.loss(batch), F.cross_entropy(logits, batch.y))


@pytest.mark.parametrize("errors", [0, 3, 30])
def test_too_few_or_too_many_errors_are_no_shortcut_and_leave_balanced_training(errors):
    algorithm = make_trainer("Counterpoise").algorithm
    model, _ = answering(algorithm, torch.arange(errors))
    assert not algorithm.accept(0, model.logits.softmax(1), 0.5)
    algorithm.find_second()
    batch = algorithm.train_set.fetch(algorithm.sample(0))
    torch.testing.assert_close(algorithm.loss(batch), F.cross_entropy(algorithm.learner(batch.x), batch.y))
    assert algorithm.train_set.labels.bincount(algorithm.odds).tolist() == pytest.approx([1 / 6] * 3, abs=0.01)


@pytest.mark.parametrize("n_true, n_wrong", [(100, 0), (0, 300), (60, 300)])
def test_wrong_labels_are_told_from_true_exceptions(n_true, n_wrong):
    generator, contexts, rows = np.random.default_rng(0), np.arange(3000) % 3, np.arange(3000)
    labels = (contexts + (rows < n_true + n_wrong)) % 3
    shown = np.where(rows < n_true, labels, contexts)
    scores = 4 * np.eye(3)[contexts] + 3 * np.eye(3)[shown] + generator.normal(size=(3000, 3))
    is_kept = true_exceptions(scores, labels, contexts)
    assert is_kept[:n_true].sum() >= 0.9 * n_true and is_kept[n_true:].sum() <= 0.4 * n_true + 2


def test_the_mixture_finds_a_context_that_is_fainter_than_the_class():
    torch.manual_seed(0)
    labels = torch.arange(2000) % 2
    contexts = torch.where(torch.rand(2000) < 0.06, 1 - labels, labels)
    features = torch.randn(2000, 16)
    features[:, 0] += 8 * labels
    features[:, 1] += 7 * contexts
    found = context_posteriors(features, labels, 2).argmax(1)
    assert (found == contexts)[contexts != labels].float().mean() > 0.9
    assert (found == contexts)[contexts == labels].float().mean() > 0.98


def test_only_exceptions_that_go_both_ways_are_reciprocal():
    labels = torch.tensor([0] * 10 + [1] * 20)
    one_way, both_ways = labels.clone(), labels.clone()
    one_way[0], both_ways[0], both_ways[10:12] = 1, 1, 0
    assert (reciprocity(one_way, labels, 2), reciprocity(both_ways, labels, 2)) == (0, 1)


def test_fg_ccdb_gives_every_class_the_same_contexts():
    algorithm = make_trainer("FG-CCDB").algorithm
    y = algorithm.train_set.labels
    s = torch.multinomial(torch.tensor([3.0, 2, 1]), len(y), True, generator=torch.Generator().manual_seed(1))
    algorithm.biased[-1] = Answers(F.one_hot(s, 3).float())
    algorithm.balance()
    drawn = torch.zeros(3, 3).index_put_((y, s), algorithm.odds, accumulate=True)
    torch.testing.assert_close(drawn, (s.bincount() / len(s)).expand(3, 3))


def test_fg_ccdb_keeps_the_surest_share_of_each_class():
    algorithm = make_trainer("FG-CCDB", kept_share=0.25).algorithm
    y = algorithm.train_set.labels
    algorithm.biased[0] = Answers((50 + torch.arange(len(y)))[:, None] * F.one_hot(y, 3).float())
    algorithm.keep_surest(0)
    for kept in (algorithm.odds[y == k].tolist() for k in range(3)):
        assert kept == sorted(kept) and sum(kept) == math.ceil(len(kept) / 4)
