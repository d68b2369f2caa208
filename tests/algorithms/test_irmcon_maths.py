"""GCE, LfF's weights and IRMCon's losses beside slow, literal forms of their equations."""

import pytest
import torch
import torch.nn.functional as F
from helpers import finish, make_trainer

from cagl_algorithms._contrast import contrast_and_penalty
from cagl_algorithms._failure import LossMemory, generalized_cross_entropy
from cagl_bench import get_algorithm_class, get_dataset_class
from cagl_bench.plugin.resolution import default_hparams


def assert_same_value_and_gradient(ours, literal, inputs):
    torch.testing.assert_close(ours, literal, check_dtype=False, atol=1e-5, rtol=1e-4)
    gradients = (torch.autograd.grad(value, inputs, retain_graph=True) for value in (ours, literal))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def literal_gce(logits, y, q):
    return (1 - logits.softmax(1)[range(len(y)), y] ** q) / q


def literal_environment(first, second, temperature, scalar):
    features, n = torch.cat([first, second]), len(first)
    rows = []
    for anchor in range(2 * n):
        other_view = (anchor + n) % (2 * n)
        order = [other_view] + [k for k in range(2 * n) if k not in (anchor, other_view)]
        rows.append(torch.stack([features[anchor] @ features[k] / temperature for k in order]))
    theta = torch.ones(1 if scalar else 2 * n - 1, dtype=first.dtype, requires_grad=True)
    loss = F.cross_entropy(torch.stack(rows) * theta, torch.zeros(2 * n, dtype=torch.long))
    return loss, torch.autograd.grad(loss, theta, create_graph=True)[0].abs().mean()


@pytest.mark.parametrize("q", [0.1, 0.7, 1.0])
def test_gce(q):
    torch.manual_seed(0)
    logits, y = torch.randn(9, 4, requires_grad=True), torch.randint(4, (9,))
    ours = generalized_cross_entropy(F.cross_entropy(logits, y, reduction="none"), q)
    assert_same_value_and_gradient(ours.mean(), literal_gce(logits, y, q).mean(), logits)


@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_contrastive_loss_and_penalty_on_ragged_environments(seed, scalar):
    torch.manual_seed(seed)
    sizes = torch.tensor([5, 0, *torch.randint(2, 6, (2,))])
    views = torch.randn(2, 4, 5, 3, dtype=torch.float64, requires_grad=True)
    losses, penalties = contrast_and_penalty(views[0], views[1], sizes, 0.5, scalar_dummy=scalar)
    assert (losses[1], penalties[1]) == (0, 0)
    for e in (0, 2, 3):
        loss, penalty = literal_environment(views[0, e, : sizes[e]], views[1, e, : sizes[e]], 0.5, scalar)
        assert_same_value_and_gradient(losses[e], loss, views)
        assert_same_value_and_gradient(penalties[e], penalty, views)


def test_stage_one_averages_over_classes_as_environments():
    algorithm = make_trainer("IRMCon-IPW", irm_weight=3.0, n_picked=3, n_random=1).algorithm
    algorithm.score_examples()
    batch = algorithm.train_set.fetch(algorithm.sample_environments(0), views=2)
    literal = 0
    for k in range(3):
        hardest = algorithm.scores.masked_fill(algorithm.train_set.labels != k, -1).topk(3).indices
        assert batch.index[batch.y == k][:3].tolist() == hardest.tolist()
        loss, penalty = literal_environment(*(algorithm.encoder(v[batch.y == k]) for v in batch.views), 1.0, False)
        literal = literal + (loss + 3 * penalty) / 3
    assert_same_value_and_gradient(algorithm.encoder_loss(batch), literal, list(algorithm.encoder.parameters()))


def test_stage_two_weights_by_inverse_propensity():
    algorithm = make_trainer("IRMCon-IPW", weight_base=0.25).algorithm
    batch = algorithm.train_set.fetch(torch.arange(12))
    biased = algorithm.biased_head(algorithm.encoder(batch.x).detach())
    ce_b, ce_d = (F.cross_entropy(z, batch.y, reduction="none") for z in (biased, algorithm.network(batch.x)))
    weights = (ce_b / (ce_b + ce_d)).detach() + 0.25
    literal = literal_gce(biased, batch.y, 0.7).mean() + (weights * ce_d).mean()
    parameters = [*algorithm.network.parameters(), *algorithm.biased_head.parameters()]
    assert_same_value_and_gradient(algorithm.weighted_loss(batch), literal, parameters)


def test_stage_one_survives_when_every_environment_is_too_small():
    trainer = make_trainer("IRMCon-IPW", min_environment=99)
    trainer.set_lengths([2, 2, 2])
    assert finish(trainer).records[0]["losses"]["encoder/loss"] == 0


def test_loss_memory_averages_then_scales_within_each_class():
    memory = LossMemory(torch.tensor([0, 0, 1, 1]), 2, decay=0.7)
    assert memory.update(torch.tensor([0, 1, 2]), torch.tensor([1.0, 4.0, 5.0])).tolist() == [0.25, 1, 1]
    scaled = memory.update(torch.tensor([0, 3]), torch.tensor([2.0, 1.0]))
    assert scaled.tolist() == pytest.approx([(0.7 * 1 + 0.3 * 2) / 4, 1 / 5])


@pytest.mark.parametrize(("ratio", "weight_base"), [(99.9, 2e-5), (99, 1e-4), (98.2, 2e-4), (70, 1e-3)])
def test_presets_follow_the_nearest_ratio(ratio, weight_base):
    values = default_hparams(get_algorithm_class("irmcon_ipw"), get_dataset_class("ColoredMNIST")({"ratio": ratio}))
    assert (values["weight_base"], values["context_dim"]) == (weight_base, 12)
