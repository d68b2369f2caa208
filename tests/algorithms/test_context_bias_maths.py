"""Rebias, Feat-Aug, EnD and IRM against literal forms of their equations."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from helpers import finish, make_trainer
from torch.testing import assert_close

from cagl_algorithms.end import end_terms
from cagl_algorithms.rebias import gaussian_gram, hsic


def algorithm_and_batch(name, size=24, **hparams):
    algorithm = make_trainer(name, **hparams).algorithm
    return algorithm, algorithm.train_set.fetch(torch.arange(size), augment=False)


def literal_gram(features, sigma):
    gram = torch.stack([(-(u - features).square().sum(1) / (2 * sigma**2)).exp() for u in features])
    return gram - gram.diag().diag()


def literal_hsic(first, second, sigma):
    k, l, n = literal_gram(first, sigma), literal_gram(second, sigma), len(first)  # noqa: E741
    one = torch.ones(n, dtype=k.dtype)
    totals = (one @ k @ one) * (one @ l @ one) / ((n - 1) * (n - 2))
    return ((k @ l).trace() + totals - 2 * (one @ k @ l @ one) / (n - 2)) / (n * (n - 3))


def assert_same_gradients(module, loss, reference):
    for parameter, expected in zip(module.parameters(), torch.autograd.grad(loss, reference.parameters()), strict=True):
        assert_close(parameter.grad, expected, atol=2e-5, rtol=1e-3)


def test_hsic_is_the_u_statistic():
    torch.manual_seed(0)
    first, second = torch.randn(2, 6, 3, dtype=torch.double)
    k, m = literal_gram(first, 1.5), literal_gram(second, 1.5)
    terms = [k[i, j] * (m[i, j] + m[q, r] - 2 * m[i, q]) for i, j, q, r in itertools.permutations(range(6), 4)]
    assert_close(hsic(gaussian_gram(first, 1.5), gaussian_gram(second, 1.5)), torch.stack(terms).mean())
    assert_close(literal_hsic(first, second, 1.5), torch.stack(terms).mean())


def test_the_kernel_width_defaults_to_the_median_distance():
    torch.manual_seed(0)
    features = torch.randn(14, 5)
    assert_close(gaussian_gram(features, 0), literal_gram(features, F.pdist(features).median()))
    assert gaussian_gram(torch.zeros(8, 5), 0).isfinite().all()


def test_rebias_plays_both_sides_of_the_game_in_turn():
    rebias, batch = algorithm_and_batch("Rebias", sigma=0.3, hsic_weight=300, weak_hsic_weight=200, lr=0.05)
    main, weak = copy.deepcopy(rebias.network), copy.deepcopy(rebias.weak)
    rebias.update(batch)
    dependence = literal_hsic(main.features(batch.x), weak.features(batch.x), 0.3)
    assert_same_gradients(rebias.weak, F.cross_entropy(weak(batch.x), batch.y) - 200 * dependence, weak)
    dependence = literal_hsic(main.features(batch.x), rebias.weak.features(batch.x), 0.3)  # after the weak step
    assert_same_gradients(rebias.network, F.cross_entropy(main(batch.x), batch.y) + 300 * dependence, main)


def test_rebias_trains_on_batches_too_small_for_hsic():
    assert finish(make_trainer("Rebias", batch_size=3, steps=4)).records[-1]["losses"].keys() == {"loss"}


@pytest.mark.parametrize(("weak", "reach"), [("patch_cnn", 3), ("bag_resnet18", 11)])
def test_weak_networks_cannot_relate_distant_pixels(weak, reach):
    features = make_trainer("Rebias", weak_network=weak).algorithm.weak.features.eval().double()
    images = torch.zeros(4, 3, 64, 64, dtype=torch.double)
    images[[1, 3], :, 0, 0] = images[[2, 3], :, 0, reach + 1] = 1
    neither, first, second, both = features(images)
    assert_close(both - second, first - neither)
    assert not torch.equal(first, neither)


@pytest.mark.parametrize("swapping", [False, True])
def test_feat_aug_loss_and_gradients(swapping):
    method, batch = algorithm_and_batch("DisEnt", bias_weight=5, swap_weight=0.5, swap_from=0 if swapping else 0.5)
    twin, y = copy.deepcopy(method), batch.y
    torch.manual_seed(1)
    loss = method.loss(batch)
    loss.backward()

    z_i, z_b = twin.network.features(batch.x), twin.biased.features(batch.x)
    c_i = torch.cat([twin.network.head.weight, twin.from_bias.weight], 1), twin.network.head.bias
    c_b = torch.cat([twin.from_intrinsic.weight, twin.biased.head.weight], 1), twin.biased.head.bias

    def losses(z_b, bias_labels):
        debiased, biased = torch.cat([z_i, z_b.detach()], 1), torch.cat([z_i.detach(), z_b], 1)
        p = F.linear(biased, *c_b).softmax(1)[range(len(y)), bias_labels]
        return F.cross_entropy(F.linear(debiased, *c_i), y, reduction="none"), -p.log(), (1 - p**0.7) / 0.7

    ce_i, ce_b, gce = losses(z_b, y)
    m_i, m_b = (torch.stack([ce[n] / ce[y == y[n]].max() for n in range(len(y))]).detach() for ce in (ce_i, ce_b))
    weights = m_b / (m_b + m_i + 1e-8)
    expected = (weights * ce_i).mean() + 5 * gce.mean()
    if swapping:
        torch.manual_seed(1)
        order = torch.randperm(len(y))
        ce_i, _, gce = losses(z_b[order], y[order])
        expected = expected + 0.5 * ((weights * ce_i).mean() + 5 * gce.mean())
    assert_close(loss, expected)
    assert_close(method.predict(batch.x), F.linear(torch.cat([z_i, z_b], 1), *c_i))
    assert_same_gradients(method, expected, twin)


def literal_end(features, labels, contexts):
    pairs = {
        (i, j): F.cosine_similarity(features[i], features[j], 0)
        for i, j in itertools.combinations(range(len(labels)), 2)
    }
    within = [[g for (i, j), g in pairs.items() if contexts[i] == contexts[j] == k] for k in contexts.unique()]
    across = [g for (i, j), g in pairs.items() if labels[i] == labels[j] and contexts[i] != contexts[j]]
    orthogonal = sum(abs(sum(group)) for group in within) / sum(map(len, within))
    return orthogonal, 1 - sum((1 + g) / 2 for g in across) / len(across)


def test_end_terms():
    torch.manual_seed(0)
    features, labels, contexts = torch.randn(20, 4), torch.randint(3, (20,)), torch.randint(4, (20,))
    assert_close(end_terms(F.normalize(features), labels, contexts, 5), literal_end(features, labels, contexts))
    assert end_terms(F.normalize(features[:3]), torch.arange(3), torch.arange(3), 3) == (0, 0)


def test_end_weights_its_terms_and_predicts_from_unit_features():
    end, batch = algorithm_and_batch("EnD", disentangle_weight=2, entangle_weight=30)
    features = end.network.features(batch.x)
    logits = end.network.head(features / features.norm(dim=1, keepdim=True))
    orthogonal, parallel = literal_end(features, batch.y, batch.context)
    assert_close(end.predict(batch.x), logits)
    assert_close(end.loss(batch), F.cross_entropy(logits, batch.y) + 2 * orthogonal + 30 * parallel)


def test_irm_takes_contexts_as_environments():
    irm, batch = algorithm_and_batch("IRM", irm_lambda=1000, irm_penalty_anneal_iters=0)
    logits, theta, terms = irm.network(batch.x), torch.ones((), requires_grad=True), []
    for members in batch.by_context().values():
        halves = (F.cross_entropy(theta * logits[half], batch.y[half]) for half in (members[::2], members[1::2]))
        first, second = (torch.autograd.grad(risk, theta)[0] for risk in halves)
        terms.append(F.cross_entropy(logits[members], batch.y[members]) + 1000 * first * second)
    assert_close(irm.loss(batch), torch.stack(terms).mean())


@pytest.mark.parametrize(
    ("name", "weight", "penalty"),
    [
        ("Rebias", "hsic_weight", "hsic"),
        ("EnD", "disentangle_weight", "orthogonal"),
        ("EnD", "entangle_weight", "parallel"),
    ],
)
def test_a_weight_lowers_its_penalty(name, weight, penalty):
    free, pressed = (
        finish(make_trainer(name, network="cnn", **{weight: w})).records[-1]["losses"][penalty] for w in (0, 100)
    )
    assert pressed < 0.7 * free
