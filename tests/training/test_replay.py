"""Replayed steps learn what ordinary ones do, and a step that a replay would get wrong is never recorded."""

import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from helpers import FEWER_REPEATS, finish
from tape import Tape

from cagl_bench import Algorithm, UserError, register_algorithm, testing
from cagl_bench.plugin.algorithm import misfit
from cagl_bench.plugin.registry import ALGORITHMS
from cagl_bench.training.speed import replay
from cagl_bench.training.speed.cuda_graphs import CudaGraphs

BUILT_IN = [name for name, cls in ALGORITHMS.all().items() if cls.__module__.startswith("cagl_algorithms")]
NEVER_REPLAYED = {"CDANN", "DANN", "Fish", "Mixup", "MLDG"}
MILESTONES = {"irm_penalty_anneal_iters": 12, "vrex_penalty_anneal_iters": 12, "iters": 12, "weights_from": 0.4}


def trained(name, device="cpu", recorder=None, steps=30, **hparams):
    algorithm = ALGORITHMS.get(name)
    datasets = (testing.TinyData({"kind": kind}) for kind in ("context", "composition"))
    own = {key: value for key, value in MILESTONES.items() if hasattr(algorithm.HParams, key)}
    dataset = next(data for data in datasets if not misfit(algorithm, data))
    trainer = testing.make_trainer(
        name, dataset, {"cosine": True, **own, **FEWER_REPEATS.get(name, {}), **hparams}, device, recorder
    )
    trainer.set_lengths([*[6] * (len(trainer.stages) - 1), steps])
    return finish(trainer)


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_replayed_steps_give_the_same_weights_and_records(name):
    usual, replayed = trained(name), trained(name, recorder=Tape())
    assert (replayed.replayer.replayed >= 10) == (name not in NEVER_REPLAYED), replayed.replayer.obstacle
    torch.testing.assert_close(replayed.weights(), usual.weights(), rtol=0, atol=0)
    assert [record["losses"] for record in replayed.records] == [record["losses"] for record in usual.records]


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUILT_IN)
def test_cuda_graphs_give_the_same_weights_and_records(name):
    usual, replayed = trained(name, "cuda"), trained(name, "cuda", CudaGraphs())
    assert (replayed.replayer.replayed >= 10) == (name not in NEVER_REPLAYED), replayed.replayer.obstacle
    # Adam turns a rounding error in a tiny gradient into a whole step, so single weights may differ.
    heads = (run.weights()["network.head.weight"] for run in (replayed, usual))
    assert F.l1_loss(*heads) < 1e-4
    for ours, theirs in zip(replayed.records, usual.records, strict=True):
        assert ours["losses"] == pytest.approx(theirs["losses"], rel=0.01, abs=1e-3)


def counts(self):
    self.count += 1
    return self.count


def rebinds(self):
    self.total = self.total + 1
    return self.total


@pytest.mark.parametrize(
    ("factor", "obstacle"),
    [
        (lambda self: 1 + self.progress, "reads its step or progress"),
        (lambda self: 1 + self.train_set.progress, "reads its step or progress"),
        (lambda self: 1 + self.step % 2, "reads its step or progress"),
        (lambda self: random.random(), "random numbers on the host"),
        (lambda self: self.network.head.bias.sum().item(), "reads values back"),
        (counts, "changes its attributes"),
        (rebinds, "changes its attributes"),
    ],
)
def test_a_step_that_depends_on_python_runs_as_usual(factor, obstacle, request):
    @register_algorithm(name := f"Unsteady{request.node.callspec.indices['factor']}")
    class Unsteady(Algorithm):
        def setup(self):
            self.count, self.total = 0, torch.zeros(())

        def loss(self, batch):
            return F.cross_entropy(self.network(batch.x) * factor(self), batch.y)

    replayed = trained(name, recorder=Tape(), steps=12)
    assert (replayed.replayer.replayed, obstacle in replayed.replayer.obstacle) == (0, True)
    torch.testing.assert_close(replayed.weights(), trained(name, steps=12).weights(), rtol=0, atol=0)


def test_a_sampler_that_changes_what_the_step_reads_is_refused():
    @register_algorithm("Meddling")
    class Meddling(Algorithm):
        def stages(self):
            return [self.main_stage(sampler=self.sample)]

        def sample(self, step):
            self.scale = 1 + step // 8
            return torch.arange(20)

        def loss(self, batch):
            return self.scale * F.cross_entropy(self.network(batch.x), batch.y)

    with pytest.raises(UserError, match="changes its attributes between steps.*leave out --cuda_graphs"):
        trained("Meddling", recorder=Tape(), steps=12)
    trainer = testing.make_trainer("Meddling", testing.TinyData(), recorder=Tape())
    for _ in range(10):
        trainer.advance()
    with pytest.raises(UserError, match="between steps"):  # so that no resume builds on the stale steps
        trainer.state_dict()


def test_a_counter_in_a_host_tensor_is_noticed():
    @register_algorithm("HostCounter")
    class HostCounter(Algorithm):
        def setup(self):
            self.count = torch.zeros((), device="cpu")

        def update(self, batch):
            self.count += 1

    trainer = testing.make_trainer("HostCounter", testing.TinyData(), device="meta", recorder=Tape())
    with mock.patch.dict(replay._TORCH_GENERATOR, meta="cuda"):
        trainer.train_step()
    assert trainer.replayer.obstacle == "it changes its attributes"
