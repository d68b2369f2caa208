"""Counterweight's parts against their literal forms."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import finish, make_trainer
from torch import nn


class Answers(nn.Module):
    """A biased model that gives the training set these logits."""

    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def forward(self, x):
        return self.logits


def with_conflicts(positions, margin=9, **hparams):
    algorithm = make_trainer("Counterweight", **hparams).algorithm
    answers = algorithm.train_set.labels.clone()
    answers[positions] = (answers[positions] + 1) % 3
    algorithm.biased = Answers(margin * F.one_hot(answers, 3).float())
    algorithm.infer_contexts()
    return algorithm, answers


def test_the_biased_loss_favours_easy_examples_within_each_class():
    algorithm = make_trainer("Counterweight", q=2.5).algorithm
    batch = algorithm.train_set.fetch(torch.arange(20))
    p = algorithm.biased(batch.x).softmax(1)[range(20), batch.y]
    by_class = [
        (own.detach() ** 2.5 / (own.detach() ** 2.5).sum()) @ -own.log() for own in (p[batch.y == k] for k in range(3))
    ]
    torch.testing.assert_close(algorithm.biased_loss(batch), sum(by_class) / 3)


@pytest.mark.parametrize(("count", "strength"), [(0, 0), (2, math.log(0.1 * 66 / 2)), (20, 0), (66, 0)])
def test_half_of_a_batch_conflicts_and_rarer_conflicts_mean_more_strength(count, strength):
    algorithm, _ = with_conflicts(torch.arange(66 - count, 66))
    assert algorithm.strength == pytest.approx(strength)
    assert algorithm.optimizer.param_groups[0]["weight_decay"] == pytest.approx(algorithm.hparams.decay * strength)
    assert (algorithm.sample_halves(0) >= 66 - count).sum() == {0: 0, 66: 20}.get(count, 10)


def test_a_narrow_mistake_is_no_conflict():
    assert with_conflicts([3, 4], margin=1)[0].n_conflicting == 0


def test_the_loss_corrects_by_the_context_and_smooths_conflicting_labels():
    algorithm, answers = with_conflicts([3, 4], noise=0, drop_odds=0, correction=2, smoothing=0.2)
    batch = algorithm.train_set.fetch(torch.arange(8))
    logits = algorithm.learner(batch.x) + 2 * math.sqrt(algorithm.strength) * F.one_hot(answers[:8], 3)
    losses = [F.cross_entropy(logits[k], batch.y[k], label_smoothing=0.2 * (k in (3, 4))) for k in range(8)]
    torch.testing.assert_close(algorithm.loss(batch), sum(losses) / 8)


def test_perturbing_keeps_each_channels_mean():
    algorithm, _ = with_conflicts([3], noise=0)
    colour = torch.tensor([0.9, 0.5, 0.1])
    x = algorithm.perturbed(colour.view(1, 3, 1, 1).repeat(2, 1, 200, 200))
    torch.testing.assert_close(x.mean((0, 2, 3)), colour, rtol=0.03, atol=0)
    assert (x == 0).float().mean() == pytest.approx(algorithm.strength / (1 + algorithm.strength), abs=0.01)
    assert not torch.equal(x[0], x[1])


def test_the_predicting_weights_are_the_mean_of_the_steps_while_it_remembers_them():
    trainer, biases = make_trainer("Counterweight", steps=8, average_over=1), []
    learner = trainer.algorithm.learner
    trainer.algorithm.optimizer.register_step_post_hook(lambda *_: biases.append(learner.head.bias.detach().clone()))
    torch.testing.assert_close(finish(trainer).algorithm.network.head.bias, torch.stack(biases).mean(0))
