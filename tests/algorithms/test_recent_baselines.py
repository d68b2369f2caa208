"""JTT, LC, SelecMix, DeNetDM, Resample, StatSwap and LfF-raw against literal forms of their equations."""

import collections
import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import collect, launch, make_trainer
from torch import nn
from torch.testing import assert_close

from cagl_algorithms._balance import STEPS_PER_DRAW, BalancedSampler
from cagl_algorithms.lc import minority_partners
from cagl_algorithms.selecmix import generalized_contrastive_loss
from cagl_bench import testing


def algorithm_and_batch(name, size=24, **hparams):
    algorithm = make_trainer(name, **hparams).algorithm
    return algorithm, algorithm.train_set.fetch(torch.arange(size), augment=False)


def run_first_stage(trainer):
    while trainer.stage_index == 0:
        trainer.advance()
    return trainer.algorithm


def test_a_pass_of_jtt_holds_each_error_lambda_times():
    trainer = make_trainer("JTT", upsample=7, batch_size=1)
    jtt = run_first_stage(trainer)
    trainer.advance()
    wrong = torch.cat([jtt.identifier(batch.x).argmax(1) != batch.y for batch in jtt.train_set.batches()])
    assert 0 < wrong.sum() < len(wrong)
    drawn = torch.cat([trainer.samplers[1](step) for step in range(len(wrong) + 6 * wrong.sum())])
    assert drawn.bincount().tolist() == [7 if error else 1 for error in wrong]
    assert trainer.stages[1].steps == jtt.train_set.recipe_steps


@pytest.mark.parametrize("name", ["JTT", "Resample"])
def test_a_sampler_keeps_the_size_of_per_domain_batches(name):
    assert (
        len(make_trainer(name, "domains").samplers[-1](0)) == len(make_trainer("ERM", "domains").samplers[0](0)) == 18
    )


@pytest.mark.parametrize("kind", ["context", "domains"])
def test_resample_balances_class_and_context(kind):
    trainer = make_trainer("Resample", kind, batch_size=18)
    data = trainer.algorithm.train_set
    groups = list(zip(data.labels.tolist(), data.contexts.tolist(), strict=True))
    counts = collections.Counter(groups[k] for k in trainer.samplers[0](3))
    assert counts.keys() == set(groups)
    assert len(set(counts.values())) == 1


def test_the_balanced_sampler_reaches_every_member_and_depends_on_seed_and_step_alone():
    groups = torch.tensor([5, 0, 5, 5, 9, 5, 9])
    sampler = BalancedSampler(groups, 8, seed=0)
    batches = torch.stack([sampler(step) for step in range(2 * STEPS_PER_DRAW)])
    expected = 1 / (3 * groups.bincount()[groups])
    assert_close(batches.flatten().bincount() / batches.numel(), expected, atol=0.02, rtol=0)
    assert not torch.equal(*batches.chunk(2))
    for step in (STEPS_PER_DRAW + 3, 5):
        assert torch.equal(BalancedSampler(groups, 8, seed=0)(step), batches[step])
    assert not torch.equal(BalancedSampler(groups, 8, seed=1)(5), batches[5])


@pytest.mark.parametrize("kind", ["joint", "confidence"])
def test_lc_corrects_logits_by_the_moving_prior(kind):
    lc, batch = algorithm_and_batch("LC", group_mixup=False, prior=kind, prior_momentum=0.2)
    with torch.no_grad():  # so that the twin names several contexts
        lc.biased.head.weight *= 100
        lc.biased.head.bias -= lc.biased(batch.x).mean(0)
    p = lc.biased(batch.x).softmax(1).detach()
    contexts, prior = p.argmax(1), torch.full((3, 3), 1 / 9)
    assert len(contexts.unique()) > 1
    for y in range(3):
        for a in range(3):
            group = p[(batch.y == y) & (contexts == a), y]
            if kind == "joint":
                prior[y, a] = 0.2 / 9 + 0.8 * p[batch.y == y, a].sum() / 24
            elif len(group):
                prior[y, a] = 0.2 / 9 + 0.8 * group.mean()
    odds = lc.network(batch.x).exp() * (prior[:, contexts].T + 1e-4)
    corrected = -(odds[range(24), batch.y] / odds.sum(1)).log()
    assert_close(lc.loss(batch), (corrected + (1 - p[range(24), batch.y] ** 0.7) / 0.7).mean())


def test_group_mixup_pairs_with_the_minority_of_a_class_if_it_has_one():
    torch.manual_seed(0)
    labels, contexts = torch.tensor([0, 0, 0, 0, 1, 1, 2]), torch.tensor([0, 1, 0, 2, 1, 1, 0])
    drawn = torch.stack([minority_partners(labels, contexts) for _ in range(40)])
    assert [set(column) for column in drawn.T.tolist()] == 4 * [{1, 3}] + 2 * [{4, 5}] + [{6}]


@pytest.mark.parametrize(("steps", "t"), [(0, 0), (1, 0.5), (5, 1)])
def test_group_mixup_blends_images_and_priors_alike_on_a_ramp(steps, t):
    lc, batch = algorithm_and_batch("LC", size=33, ramp_epochs=1)  # half of the training set
    for _ in range(steps):
        lc.loss(batch)
    contexts, prior = torch.cat([(batch.y[:3] + 1) % 3, batch.y[3:]]), torch.rand(33, 3)
    torch.manual_seed(0)
    x, mixed_prior = lc.group_mixup(batch, contexts, prior)
    torch.manual_seed(0)
    tau = math.exp(-5 * (1 - t) ** 2) / 2
    lam = 1 - tau - tau * torch.rand(())
    partners = batch.y  # class k's only minority example is the kth
    assert_close(x, lam * batch.x + (1 - lam) * batch.x[partners])
    assert_close(mixed_prior, lam * prior + (1 - lam) * prior[partners])


def test_the_generalized_contrastive_loss_and_its_gradient():
    torch.manual_seed(0)
    z, labels = F.normalize(torch.randn(7, 4)).requires_grad_(), torch.tensor([0, 1, 0, 1, 0, 2, 0])
    expected = 0
    for i in range(7):
        odds = {k: (z[i] @ z[k] / 0.2).exp() for k in range(7) if k != i}
        positives = [odds[k] / sum(odds.values()) for k in odds if labels[k] == labels[i]]
        expected -= sum(0.7 * p.detach() ** 0.7 * p.log() / len(positives) for p in positives) / 7
    loss = generalized_contrastive_loss(z, labels, 0.2, 0.7)
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, z), torch.autograd.grad(expected, z))


@pytest.mark.parametrize(("seed", "same_class"), [(0, True), (1, False)])
@pytest.mark.parametrize("remembered", [0, 10, 100])
def test_selecmix_trains_on_contradicting_pairs_among_recent_images(seed, same_class, remembered):
    method, earlier = algorithm_and_batch("SelecMix", remembered=remembered)
    method.train_set._augment = lambda x: x
    method.loss(earlier)
    batch = method.train_set.fetch(torch.arange(24, 36))
    torch.manual_seed(seed)
    loss = method.loss(batch)

    torch.manual_seed(seed)
    assert (torch.rand(()) < 0.5) == same_class
    lam = torch.rand(12, 1, 1, 1) / 2
    x, y = torch.cat([batch.x, earlier.x[:remembered]]), torch.cat([batch.y, earlier.y[:remembered]])
    z = method.context_features(x).double()
    partners = []
    for i in range(12):
        similarity = {k: z[i] @ z[k] for k in range(len(y)) if (y[k] == y[i]) == same_class}
        partners.append((min if same_class else max)(similarity, key=similarity.get))
    mixed = F.cross_entropy(method.network(lam * batch.x + (1 - lam) * x[partners]), y[partners])
    assert_close(loss, mixed + generalized_contrastive_loss(z[:12].float(), batch.y, 0.2, 0.7))


def test_denetdm_losses():
    method, batch = algorithm_and_batch("DeNetDM", distill_weight=0.3, temperature=3)
    deep, shallow, target = method.deep(batch.x), method.shallow(batch.x), method.network.features(batch.x)
    f, f_t = method.experts_head, method.network.head
    product = f(deep).softmax(1) * F.linear(shallow, f.weight).softmax(1)
    assert_close(method.experts_loss(batch), F.nll_loss((product / product.sum(1, keepdim=True)).log(), batch.y))
    distillation = -((f(shallow) / 3).softmax(1) * (f_t(target) / 3).softmax(1).log()).sum(1).mean()
    assert_close(method.loss(batch), F.cross_entropy(f_t(deep + target), batch.y) + 0.3 * 9 * distillation)
    assert_close(method.predict(batch.x), f_t(target))
    depths = [sum(isinstance(m, nn.Linear) for m in branch.modules()) for branch in (method.shallow, method.deep)]
    assert depths == [2, 4]


def test_denetdm_freezes_its_experts_and_hands_on_their_head():
    trainer = make_trainer("DeNetDM", "domains", experts_for=0.05)  # with BatchNorm
    method = run_first_stage(trainer)
    experts = nn.ModuleList([method.deep, method.shallow, method.experts_head])
    before = copy.deepcopy(experts.state_dict())
    trainer.advance()
    assert_close(experts.state_dict(), before, atol=0, rtol=0)
    moved = (method.network.head.weight - method.experts_head.weight).abs().max()
    assert 0 < moved < 1.01 * method.recipe.lr  # Adam's first step


def test_stat_swap_gives_half_of_a_batch_the_statistics_of_the_other_half():
    method = make_trainer("StatSwap").algorithm
    x = 0.4 + 0.1 * torch.rand(10, 3, 1, 1) + 0.1 * torch.rand(10, 3, 1, 1) * torch.rand(10, 3, 8, 8)
    swapped = method.swap(x)
    kept = [k for k in range(10) if torch.equal(swapped[k], x[k])]
    assert len(kept) == 5
    std, mean = torch.std_mean(x, (2, 3), keepdim=True)
    for k in set(range(10)) - set(kept):
        assert any(torch.allclose(swapped[k], std[j] * (x[k] - mean[k]) / std[k] + mean[j], atol=1e-4) for j in kept)
    assert method.swap(torch.zeros(4, 3, 8, 8)).eq(0).all()


def test_tables_mark_stat_swap(tmp_path, capsys):
    flags = ["--datasets", "ColoredDigits", "--algorithms", "StatSwap", "--steps", 1, "--n_trials", 1]
    assert launch(tmp_path, *flags) == 0
    capsys.readouterr()
    collect(tmp_path)
    table = capsys.readouterr().out
    assert "StatSwap *§" in table  # the star is for --steps
    assert "§ StatSwap: an augmentation matched to a colour bias; it counts toward no record." in table


@pytest.mark.parametrize(
    ("name", "hparams"),
    [("JTT", {}), ("LC", {}), ("LC", {"prior": "confidence"}), ("SelecMix", {}), ("DeNetDM", {}), ("StatSwap", {})],
)
def test_a_step_reads_nothing_back_and_rebinds_no_buffer(name, hparams):
    trainer = testing.make_trainer(name, testing.TinyData(), hparams, device="meta")
    buffers = list(trainer.algorithm.buffers())
    trainer.train_step()
    assert trainer.algorithm.update(trainer.algorithm.train_set.fetch(trainer.samplers[0](1))).is_meta  # the last stage
    assert all(old is new for old, new in zip(buffers, trainer.algorithm.buffers(), strict=True))


def test_raw_lff_weights_by_the_losses_themselves():
    lff, batch = algorithm_and_batch("LfF-raw")
    biased, debiased = (F.cross_entropy(net(batch.x), batch.y, reduction="none") for net in (lff.biased, lff.network))
    weights = biased / (biased + debiased)
    assert_close(lff.loss(batch), ((1 - (-biased).exp() ** 0.7) / 0.7 + weights * debiased).mean())
    assert_close(lff.example_weights()[batch.index], weights)


def test_resample_balances_the_classes_where_there_are_no_contexts():
    dataset = testing.TinyData({"kind": "plain"})
    dataset.data.train.labels[:] = np.arange(66) < 6
    trainer = make_trainer("Resample", dataset)
    drawn = torch.cat([trainer.algorithm.train_set.labels[trainer.samplers[0](step)] for step in range(100)])
    assert not trainer.algorithm.needs_on(dataset) and drawn.float().mean() == pytest.approx(0.5, abs=0.05)
