"""The hyper-parameters that choose between our form of a method and that of its authors' code."""

import copy
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from helpers import make_trainer
from test_irmcon_maths import literal_environment
from torch import nn
from torch.testing import assert_close

from cagl_algorithms.trm import _inverse_hessian_product
from cagl_bench import choice, get_algorithm_class, log_uniform, register_algorithm, testing
from cagl_bench.plugin.resolution import search_space

POSITIONS = torch.tensor([0, 25, 50, 1, 26, 51, 2, 27, 52, 3, 28, 4, 53, 5])


@pytest.mark.parametrize("name", ["CORAL", "MMD", "GroupDRO"])
def test_separate_passes_give_each_context_its_own_statistics(name):
    method, pooled = (make_trainer(name, "domains", dropout=0.0, passes=p).algorithm for p in ("separate", "pooled"))
    batch = method.train_set.fetch(POSITIONS, augment=False)
    assert abs(method.loss(batch) - copy.deepcopy(pooled).loss(batch)) > 1e-3
    features = torch.zeros(len(POSITIONS), method.network.n_features)
    for k in range(3):
        features[batch.context == k] = pooled.network.features(batch.x[batch.context == k])
    pooled.network.features, batch.views = nn.Identity(), (features,)
    expected = pooled.loss(batch)
    method = make_trainer(name, "domains", dropout=0.0, passes="separate").algorithm
    assert_close(method.loss(method.train_set.fetch(POSITIONS, augment=False)), expected)


def test_irmcon_can_encode_each_class_and_view_alone():
    method = make_trainer("IRMCon-IPW", "domains", dropout=0.0, n_picked=4, encoder_passes="separate").algorithm
    method.score_examples()
    batch = method.train_set.fetch(method.sample_environments(0), views=2)
    parts = [literal_environment(*(method.encoder(v[batch.y == k]) for v in batch.views), 1.0, False) for k in range(3)]
    assert_close(method.encoder_loss(batch), sum(loss + penalty for loss, penalty in parts) / 3)


@pytest.mark.parametrize("name", ["DANN", "CDANN"])
def test_adversaries_draw_their_rates_from_the_data_sets_range(name):
    dataset, algorithm = testing.TinyData(), get_algorithm_class(name)
    dataset.search = {"lr": log_uniform(0.1, 0.2), "weight_decay": choice(0.0)}
    space = search_space(algorithm, dataset)
    assert (space["lr_g"], space["lr_d"], space["weight_decay_g"]) == (*[log_uniform(0.1, 0.2)] * 2, choice(0.0))
    assert not {"lr", "weight_decay"} & space.keys()
    assert space.keys() - search_space(algorithm, dataset, {"lr": 0.5}).keys() == {"lr_g", "lr_d"}


def test_denetdms_target_can_have_a_fourth_hidden_layer():
    method = make_trainer("DeNetDM", target_extra_depth=1).algorithm
    assert sum(isinstance(layer, nn.Linear) for layer in method.network.features.modules()) == 4
    assert len(method.optimizer.param_groups[0]["params"]) == 10


def test_lc_can_move_its_table_once_for_each_example():
    method = make_trainer("LC", prior="confidence", momentum_per="example", prior_momentum=0.5).algorithm
    method.prior.zero_()
    p = torch.tensor([[0.8, 0.1, 0.1], [0.8, 0.1, 0.1], [0.6, 0.4, 0.0]])
    method.update_prior(p, torch.tensor([0, 0, 1]), torch.tensor([0, 0, 0]))
    assert_close(method.prior, torch.tensor([[0.75 * 0.8, 0.5 * 0.4, 0], [0, 0, 0], [0, 0, 0]]))


def test_lcs_temperature_softens_the_prior():
    method = make_trainer("LC", temperature=4.0, prior_momentum=0.0).algorithm
    method.loss(batch := method.train_set.fetch(torch.arange(12)))
    assert_close(method.prior, (method.biased(batch.x) / 4).softmax(1).T @ F.one_hot(batch.y).float() / 12)


def test_trms_series_with_and_without_domainbeds_slip():
    """With two equally likely classes and one feature of 1, the Hessian halves v = (1, -1)."""
    v, p, one = torch.tensor([[[1.0], [-1]]]), torch.full((1, 2, 1), 0.5), torch.ones(1, 1)
    assert_close(_inverse_hessian_product(v, p, one[None], one, False), (2 - 2**-10) * v)
    assert_close(_inverse_hessian_product(v, p, one[None], one, True), (1.5 - 2**-10) * v)


def test_a_subclass_with_its_own_hyper_parameters_gets_the_added_defaults():
    @register_algorithm("OlderMMD")
    class OlderMMD(get_algorithm_class("MMD")):
        @dataclass(frozen=True)
        class HParams:
            mmd_gamma: float = 2.0

    method = make_trainer("OlderMMD", "domains").algorithm
    assert method.loss(method.train_set.fetch(POSITIONS)).isfinite()
