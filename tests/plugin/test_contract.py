"""Every registered algorithm keeps the contract, and the contract test catches those that don't."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import FEWER_REPEATS, finish, make_trainer

from cagl_bench import Algorithm, register_algorithm, testing
from cagl_bench.plugin.algorithm import misfit
from cagl_bench.plugin.registry import ALGORITHMS, Registry

BUILT_IN = [name for name, cls in ALGORITHMS.all().items() if cls.__module__.startswith("cagl_algorithms")]


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_trains_and_resumes_exactly_in_every_stage(name, monkeypatch):
    needs = ALGORITHMS.get(name).needs
    if not needs and name != "ERM":  # it is given no contexts, so to it the kind "context" is "plain" again
        monkeypatch.setattr(testing, "KINDS", ("plain", "domains", "composition"))
    kinds = testing.check_algorithm(name, hparams=FEWER_REPEATS.get(name))
    assert needs or kinds == list(testing.KINDS)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUILT_IN)
def test_trains_and_resumes_on_cuda(name):
    assert testing.check_algorithm(name, device="cuda")


@pytest.mark.parametrize("name", ["ERM", "LfF"])
def test_a_step_reads_nothing_back_from_the_device(name):
    trainer = testing.make_trainer(name, testing.TinyData(), device="meta")
    trainer.train_step()  # a meta tensor has no value, so reading one raises
    assert trainer.algorithm.logged["loss"][0].is_meta


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_no_tensor_is_made_on_the_default_device(name):
    """With `meta` as the default, a tensor made without naming its device cannot meet the run's CPU tensors."""
    datasets = (testing.TinyData({"kind": kind}) for kind in reversed(testing.KINDS))
    trainer = testing.make_trainer(name, next(data for data in datasets if not misfit(ALGORITHMS.get(name), data)))
    trainer.set_lengths([2] * len(trainer.stages))
    with torch.device("meta"):
        finish(trainer)
    assert all(tensor.is_cpu for tensor in trainer.algorithm.buffers())


def test_an_algorithm_gets_only_what_it_asks_for():
    for kind in ("context", "composition"):
        train_set = make_trainer("ERM", kind).algorithm.train_set
        assert train_set.fetch(torch.arange(3)).context is None
        assert (train_set.contexts, train_set.composition) == (None, None)


def test_state_in_plain_attributes_survives_a_resume():
    @register_algorithm("Untidy")
    class Untidy(Algorithm):
        def setup(self):
            self.count, self.history, self.total = 0, [], None
            self.numpy_generator, self.generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
            self.optimizers = {"sgd": torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)}
            self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizers["sgd"], 0.9)

        def update(self, batch):
            loss = F.cross_entropy(self.network(batch.x), batch.y)
            self.count += 1
            self.history.append(loss.item())
            self.total = loss.detach() if self.total is None else self.total + loss.detach()
            noise = random.random() + np.random.rand() + self.numpy_generator.random()
            scale = noise + torch.rand((), generator=self.generator) + (self.total + sum(self.history)) / self.count
            loss = self.minimize(loss * scale, self.optimizers["sgd"])
            self.scheduler.step()
            return loss

    assert testing.check_algorithm("Untidy")


def test_state_that_cannot_be_saved_is_caught():
    @register_algorithm("Counting")
    class Counting(Algorithm):
        def setup(self):
            self.counter = itertools.count(1)

        def loss(self, batch):
            return F.cross_entropy(self.network(batch.x) * next(self.counter), batch.y)

    with pytest.raises(AssertionError, match="differs after resuming"):
        testing.check_algorithm("Counting")


def test_how_often_a_run_is_evaluated_changes_nothing_it_learns():
    rare, often = (finish(make_trainer("ERM", "composition", evaluations=n, steps=12)).weights() for n in (1, 6))
    assert all(torch.equal(rare[key], often[key]) for key in rare)


def test_the_training_sets_progress_can_be_set_apart_from_the_step():
    trainer = make_trainer("ERM", steps=10)
    for _ in range(4):
        trainer.advance()
    algorithm = trainer.algorithm
    algorithm.train_set.progress = 0.9
    assert (algorithm.step, algorithm.stage_steps, algorithm.progress) == (3, 10, 0.3)
    algorithm.step = 7
    assert algorithm.train_set.progress == 0.9


@pytest.mark.parametrize("order", [1, -1])
def test_a_plugin_keeps_its_name_when_a_built_in_gains_it(order):
    registry = Registry("algorithm")
    for entry, replaceable in [(int, True), (float, False)][::order]:
        registry.add("JTT", entry, replaceable=replaceable)
    assert registry.get("jtt") is float
