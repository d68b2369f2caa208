"""Each domain generalization method against a literal form of its equations."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import make_trainer

from cagl_bench import get_algorithm_class
from cagl_bench.plugin.resolution import search_space
from cagl_bench.testing import TinyData

CE = F.cross_entropy
# Positions in the tiny training set, whose three domains hold 24 examples each.
BATCHES = {
    "mixed": [0, 25, 50, 1, 26, 51, 2, 27, 52, 3, 28, 4, 53, 5],
    "one absent": [0, 1, 2, 3, 49, 50, 51],
    "one single": [0, 1, 2, 3, 25, 50, 51, 52],
    "one context": [24, 25, 26, 27],
}
every_batch = pytest.mark.parametrize("positions", BATCHES.values(), ids=BATCHES)
NEED_CONTEXT = ["IRM", "VREx", "GroupDRO", "Mixup", "MLDG", "DANN", "CDANN", "MMD", "CORAL", "Fish", "TRM"]


def prepare(name, positions=BATCHES["mixed"], **hparams):
    """The algorithm, a batch, and the batch as one (x, y) for each context."""
    algorithm = make_trainer(name, "domains", **{"network": "mlp", "dropout": 0.0, **hparams}).algorithm
    with torch.no_grad():
        for parameter in algorithm.network.parameters():
            parameter.mul_(2.5)  # a fresh network's outputs hardly vary, which would hide every penalty
    batch = algorithm.train_set.fetch(torch.tensor(positions), augment=False)
    contexts = [] if batch.context is None else batch.context.unique()
    return algorithm, batch, [(batch.x[batch.context == k], batch.y[batch.context == k]) for k in contexts]


def mean(values):
    return sum(values) / len(values) if values else 0


def assert_same_loss(actual, expected, network, atol=1e-4):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(loss, network.parameters(), retain_graph=True) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=atol)


def assert_same_weights(actual, expected):
    # Adam's first steps turn rounding in a near-zero gradient into a visible change, so the distance is averaged.
    for ours, theirs in zip(actual.parameters(), expected.parameters(), strict=True):
        assert (ours - theirs).abs().mean() < 1e-6


def shuffled(parts, seed):
    torch.manual_seed(seed)
    order = torch.randperm(len(parts))
    torch.manual_seed(seed)
    return [parts[k] for k in order]


def cut(first, second):
    n = min(len(first[0]), len(second[0]))
    return first[0][:n], first[1][:n], second[0][:n], second[1][:n]


@every_batch
@pytest.mark.parametrize(("step", "weight"), [(499, 1), (500, 100)])
def test_irm(positions, step, weight):
    algorithm, batch, parts = prepare("IRM", positions)
    algorithm.step, network, scale = step, algorithm.network, torch.ones((), requires_grad=True)

    def slope(x, y):
        return torch.autograd.grad(CE(network(x) * scale, y), scale, create_graph=True)[0]

    penalty = mean([slope(x[::2], y[::2]) * slope(x[1::2], y[1::2]) for x, y in parts if len(y) > 1])
    assert_same_loss(algorithm.loss(batch), mean([CE(network(x), y) for x, y in parts]) + weight * penalty, network)


@every_batch
@pytest.mark.parametrize(("step", "weight"), [(499, 1), (500, 10)])
def test_vrex(positions, step, weight):
    algorithm, batch, parts = prepare("VREx", positions)
    algorithm.step, risks = step, torch.stack([CE(algorithm.network(x), y) for x, y in parts])
    assert_same_loss(algorithm.loss(batch), risks.mean() + weight * risks.var(correction=0), algorithm.network)


@pytest.mark.parametrize("name", ["IRM", "VREx"])
def test_adam_starts_afresh_when_the_penalty_jumps(name):
    trainer = make_trainer(name, "domains", **{f"{name.lower()}_penalty_anneal_iters": 3})
    for _ in range(5):
        trainer.train_step()
    assert {int(state["step"]) for state in trainer.algorithm.optimizer.state.values()} == {2}


@every_batch
def test_group_dro(positions):
    algorithm, batch, parts = prepare("GroupDRO", positions, groupdro_eta=0.5)
    risks = {int(k): CE(algorithm.network(x), y) for k, (x, y) in zip(batch.context.unique(), parts, strict=True)}
    q = torch.ones(3)
    for _ in range(2):
        for k, risk in risks.items():
            q[k] *= (0.5 * risk.detach()).exp()
        q = q / q.sum()
        assert_same_loss(algorithm.loss(batch), sum(q[k] * risk for k, risk in risks.items()), algorithm.network)


def test_group_dro_crosses_class_with_context_except_on_domains():
    def groups(kind, **hparams):
        return len(make_trainer("GroupDRO", kind, **hparams).algorithm.log_q)

    assert (groups("context"), groups("context", groups="context")) == (6, 3)  # three of the nine pairs never occur
    assert (groups("domains"), groups("domains", groups="class_and_context")) == (3, 9)


@pytest.mark.parametrize("case", ["mixed", "one absent", "one single"])
def test_mixup(case):
    algorithm, batch, parts = prepare("Mixup", BATCHES[case], mixup_alpha=2.0)
    parts, random, losses = shuffled(parts, 1), np.random.RandomState(1), []
    for k in range(len(parts)):
        (xi, yi, xj, yj), m = cut(parts[k], parts[(k + 1) % len(parts)]), random.beta(2, 2)
        logits = algorithm.network(m * xi + (1 - m) * xj)
        losses.append(m * CE(logits, yi) + (1 - m) * CE(logits, yj))
    np.random.seed(1)
    assert_same_loss(algorithm.loss(batch), mean(losses), algorithm.network)


@pytest.mark.parametrize(
    ("n_meta_test", "pairs"), [(0, [(0, 1), (1, 2), (2, 0)]), (1, [(0, 2), (1, 2)]), (2, [(0, 1)])]
)
def test_mldg(n_meta_test, pairs):
    algorithm, batch, parts = prepare("MLDG", mldg_beta=0.7, n_meta_test=n_meta_test, weight_decay=0.01)
    expected, parts = copy.deepcopy(algorithm.network), shuffled(parts, 1)
    for parameter in expected.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for i, j in pairs:
        (xi, yi, xj, yj), inner = cut(parts[i], parts[j]), copy.deepcopy(expected)
        adam = torch.optim.Adam(inner.parameters(), lr=1e-3, weight_decay=0.01)
        adam.zero_grad()
        CE(inner(xi), yi).backward()
        adam.step()
        outer = torch.autograd.grad(CE(inner(xj), yj), inner.parameters())
        for parameter, stepped, gradient in zip(expected.parameters(), inner.parameters(), outer, strict=True):
            parameter.grad += (stepped.grad + 0.7 * gradient) / 3
    torch.optim.Adam(expected.parameters(), lr=1e-3, weight_decay=0.01).step()
    algorithm.update(batch)
    gradients = [[parameter.grad for parameter in network.parameters()] for network in (algorithm.network, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    assert_same_weights(algorithm.network, expected)


@every_batch
def test_fish(positions):
    algorithm, batch, parts = prepare("Fish", positions, meta_lr=0.3)
    outer, inner = copy.deepcopy(algorithm.network), copy.deepcopy(algorithm.network)
    adam = torch.optim.Adam(inner.parameters(), lr=1e-3)
    for _ in range(2):
        inner.load_state_dict(outer.state_dict())
        for x, y in parts:
            adam.zero_grad()
            CE(inner(x), y).backward()
            adam.step()
        outer.load_state_dict({k: v + 0.3 * (inner.state_dict()[k] - v) for k, v in outer.state_dict().items()})
        algorithm.update(batch)
    assert_same_weights(algorithm.network, outer)


@pytest.mark.parametrize("name", ["DANN", "CDANN"])
@pytest.mark.parametrize("case", ["mixed", "one single"])
def test_adversarial_steps(name, case):
    hparams = {"lambda": 0.7, "grad_penalty": 3.0, "d_steps_per_g_step": 2, "lr_d": 2e-3, "mlp_width": 16}
    algorithm, batch, _ = prepare(name, BATCHES[case], **hparams)
    twin = copy.deepcopy(algorithm)
    adversary = [value for key, value in twin.named_parameters() if not key.startswith("network")]
    generator_adam = torch.optim.Adam(twin.network.parameters(), lr=1e-3, betas=(0.5, 0.9))
    adversary_adam = torch.optim.Adam(adversary, lr=2e-3, betas=(0.5, 0.9))
    for step, turn in enumerate("DGDDG"):
        z = twin.network.features(batch.x)
        inputs = z + twin.class_embeddings(batch.y) if name == "CDANN" else z
        losses = CE(twin.discriminator(inputs), batch.context, reduction="none")
        weights = 1 / (3 * batch.y.bincount()[batch.y]) if name == "CDANN" else 1 / len(losses)
        slopes = [torch.autograd.grad(loss, inputs, create_graph=True)[0] for loss in losses]
        d = (weights * losses).sum() + 3 * mean([slope.square().sum() for slope in slopes])
        twin.zero_grad()
        (d if turn == "D" else CE(twin.network.head(z), batch.y) - 0.7 * d).backward()
        (adversary_adam if turn == "D" else generator_adam).step()
        algorithm.step = step
        algorithm.update(batch)
    assert_same_weights(algorithm, twin)


@every_batch
def test_mmd(positions):
    algorithm, batch, parts = prepare("MMD", positions, mmd_gamma=2.0)
    network = algorithm.network

    def kernel(a, b):
        distances = (a[:, None] - b).square().sum(2)
        return sum((-(10.0**power) * distances).exp() for power in range(-3, 4)).mean()

    pairs = itertools.combinations([network.features(x) for x, _ in parts], 2)
    penalty = mean([kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in pairs])
    expected = mean([CE(network(x), y) for x, y in parts]) + 2 * penalty
    assert_same_loss(algorithm.loss(batch), expected, network, atol=1e-3)  # the sharpest kernel magnifies rounding


@every_batch
def test_coral(positions):
    algorithm, batch, parts = prepare("CORAL", positions, mmd_gamma=50.0)
    network = algorithm.network
    pairs = list(itertools.combinations([network.features(x) for x, _ in parts], 2))
    penalty = mean([F.mse_loss(a.mean(0), b.mean(0)) for a, b in pairs])
    penalty += mean([F.mse_loss(a.T.cov(), b.T.cov()) for a, b in pairs if min(len(a), len(b)) > 1])
    assert_same_loss(algorithm.loss(batch), mean([CE(network(x), y) for x, y in parts]) + 50 * penalty, network)


@every_batch
def test_trm(positions):
    algorithm, batch, parts = prepare("TRM", positions, iters=1, cos_lambda=0.1, groupdro_eta=0.5)
    network, mixture, terms = algorithm.network, algorithm.mixture.clone(), []
    risk = CE(network(batch.x), batch.y)
    assert_same_loss(algorithm.loss(batch), risk, network)
    data = {int(k): (network.features(x), y) for k, (x, y) in zip(batch.context.unique(), parts, strict=True)}
    for q, (z, y) in data.items():
        w, b = (
            values[q].squeeze().clone().requires_grad_() for values in (algorithm.head_weights, algorithm.head_biases)
        )
        sgd = torch.optim.SGD([w, b], lr=0.1)
        for _ in range(30):
            sgd.zero_grad()
            CE(F.linear(z.detach(), w, b), y).backward()
            sgd.step()
        (own,) = torch.autograd.grad(CE(F.linear(z, w, b), y), w, create_graph=True)
        weighted = {p: mixture[q, p].item() * CE(F.linear(zp, w, b), yp) for p, (zp, yp) in data.items()}
        term = total = torch.autograd.grad(sum(weighted.values()), w, retain_graph=True)[0]
        for _ in range(10):
            term = term - torch.autograd.grad(own, w, term, retain_graph=True)[0]
            total = total + term
            if total.abs().max() > 10:
                break
        terms.append(sum(weighted.values()) - 0.1 * (total * own).sum())
        for p, value in weighted.items():
            mixture[q, p] *= math.exp(0.5 * value.item())
    algorithm.step = 1
    assert_same_loss(algorithm.loss(batch), risk + mean(terms), network)
    torch.testing.assert_close(algorithm.mixture, mixture / mixture.sum(1, keepdim=True))


def test_sd():
    algorithm, batch, _ = prepare("SD")
    logits = algorithm.network(batch.x)
    expected = CE(logits, batch.y) + 0.1 * mean([value**2 for value in logits.flatten()])
    assert_same_loss(algorithm.loss(batch), expected, algorithm.network)


def test_rsc():
    algorithm, batch, _ = prepare("RSC", rsc_f_drop_factor=0.25, rsc_b_drop_factor=0.5)
    z, head, rows = algorithm.network.features(batch.x), algorithm.network.head, torch.arange(len(batch.y))
    (slopes,) = torch.autograd.grad(head(z)[rows, batch.y].sum(), z)
    muted = z.scatter(1, slopes.topk(25).indices, 0)
    worst = (head(z).softmax(1) - head(muted).softmax(1))[rows, batch.y].topk(7).indices
    expected = CE(head(z.index_copy(0, worst, muted[worst])), batch.y)
    assert_same_loss(algorithm.loss(batch), expected, algorithm.network)


def test_stablenet():
    algorithm, batch, _ = prepare("StableNet", range(0, 72, 4), lambdap=0.4)
    z, memory, remembered = algorithm.network.features(batch.x), torch.zeros(18, 100), torch.ones(18)
    for step, old_share in ((0, 0), (1, 0.5), (10, 0.9)):
        torch.manual_seed(step)
        v = torch.ones(18, requires_grad=True)
        sgd = torch.optim.SGD([v], lr=1, momentum=0.9)
        for iteration in range(20):
            u = torch.randn(()) * torch.cat([z.detach(), memory]) + 2 * math.pi * torch.rand(100)
            u = torch.stack([(row - row.min()) / (row.max() - row.min()) * math.pi / 2 for row in u])
            u, w = math.sqrt(2) * (u.cos() + u.sin()).double(), torch.cat([v, remembered]).double().softmax(0)
            covariance = u.T @ w.diag() @ u - torch.outer(w @ u, w @ u)
            sgd.zero_grad()
            (
                covariance[~torch.eye(100, dtype=torch.bool)].square().sum() / 0.4 + v.softmax(0).square().sum()
            ).backward()
            sgd.param_groups[0]["lr"] = 1 if iteration < 10 else 0.1
            sgd.step()
        v = v.detach()
        assert v.std() > 0.01
        memory, remembered = (
            old_share * memory + (1 - old_share) * z.detach(),
            old_share * remembered + (1 - old_share) * v,
        )
        torch.manual_seed(step)
        algorithm.step = step
        expected = (v.softmax(0) * CE(algorithm.network.head(z), batch.y, reduction="none")).sum()
        assert_same_loss(algorithm.loss(batch), expected, algorithm.network)
        torch.testing.assert_close(algorithm.past_features, memory)


@pytest.mark.parametrize("name", NEED_CONTEXT)
def test_uneven_batches_train_with_live_batch_norm(name):
    algorithm = make_trainer(name, "domains", **({"iters": 0} if name == "TRM" else {})).algorithm
    for step, positions in enumerate([*BATCHES.values(), [0, 25, 50]]):
        algorithm.step = step
        assert algorithm.update(algorithm.train_set.fetch(torch.tensor(positions))).isfinite()
    assert all(value.isfinite().all() for value in algorithm.state_dict().values())
    assert all(value.any() for key, value in algorithm.state_dict().items() if key.endswith("running_mean"))


def test_lambda_keeps_its_name_although_python_reserves_it():
    assert "lambda" in search_space(get_algorithm_class("CDANN"), TinyData())
    assert make_trainer("DANN", "domains", **{"lambda": 3}).algorithm.hparams.lambda_ == 3
