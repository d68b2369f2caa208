"""`--onednn` changes the rounding of large linear layers, and nothing else."""

import copy
import json
from unittest import mock

import pytest
import torch
from helpers import launch
from small_plugins import method
from torch import nn

from cagl_bench import load_model, testing
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings
from cagl_bench.training.speed import onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")

SWEEP = "--datasets", "ColoredDigits", "--n_trials", 1, "--steps", 5
INPUTS = {
    "plain": lambda: torch.randn(9, 300),
    "one row": lambda: torch.randn(1, 300),
    "no row": lambda: torch.randn(0, 300),
    "transposed": lambda: torch.randn(300, 9).T,
    "sliced": lambda: torch.randn(18, 700)[::2, 50:650:2],
    "expanded": lambda: torch.randn(1, 300).expand(9, -1),
    "tokens": lambda: torch.randn(2, 9, 300),
}


@pytest.fixture
def every_layer(monkeypatch):
    monkeypatch.setattr(onednn, "MIN_WEIGHTS", 0)


def plain_and_converted(bias=True):
    torch.manual_seed(0)
    plain = nn.Linear(300, 200, bias)
    onednn.convert(converted := copy.deepcopy(plain))
    assert onednn.is_converted(converted)
    return plain, converted


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layout", INPUTS)
def test_outputs_and_two_orders_of_gradients_equal_torchs(layout, bias):
    def derivatives(layer):
        y, leaves = layer(x), [x, *layer.parameters()]
        of_sum = torch.autograd.grad(y.sum(), leaves, retain_graph=True)  # its incoming gradient has no strides
        first = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        return y, of_sum, first, torch.autograd.grad(sum(slope.square().mean() for slope in first), leaves)

    plain, converted = plain_and_converted(bias)
    x = INPUTS[layout]().requires_grad_()
    torch.testing.assert_close(derivatives(converted), derivatives(plain), rtol=1e-4, atol=1e-4)


def test_a_penalty_on_each_examples_gradient_equals_torchs():
    def derivative(layer):
        each = torch.autograd.grad(
            layer(x).sin().sum(1), layer.weight, torch.eye(5), is_grads_batched=True, create_graph=True
        )
        return torch.autograd.grad(each[0].square().mean(), layer.weight)

    plain, converted = plain_and_converted()
    x = torch.randn(5, 300)
    torch.testing.assert_close(derivative(converted), derivative(plain))


def test_small_layers_subclasses_and_autocast_are_left_alone():
    class Own(nn.Linear):
        pass

    onednn.convert(layers := nn.Sequential(nn.Linear(100, 100), Own(300, 200)))
    assert [type(layer) for layer in layers] == [nn.Linear, Own]
    plain, converted = plain_and_converted()
    x = torch.randn(9, 300)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(converted(x), plain(x))


@pytest.mark.parametrize("name", ["IRMCon-IPW", "Counterweight", "DANN", "MLDG", "GreedyBiasCorrection"])
@pytest.mark.slow
def test_runs_still_resume_and_share_their_stages_exactly(name, every_layer, monkeypatch):
    def converted_trainer(*args, make=testing.make_trainer, **keywords):
        onednn.convert((trainer := make(*args, **keywords)).algorithm)
        return trainer

    monkeypatch.setattr(testing, "make_trainer", converted_trainer)
    monkeypatch.setattr(testing, "KINDS", ["composition" if name == "GreedyBiasCorrection" else "context"])
    assert testing.check_algorithm(name)


def test_it_is_used_where_it_is_faster_is_recorded_and_its_models_load(tmp_path, every_layer, monkeypatch):
    ways = [("off", False, []), ("on", True, []), ("on", False, ["--onednn"]), ("off", True, ["--no_onednn"])]
    for number, (expected, is_faster, flags) in enumerate(ways):
        folder = str(number)
        monkeypatch.setattr(onednn, "is_faster", lambda answer=is_faster: answer)
        with mock.patch.object(onednn._Product, "apply", side_effect=onednn._Product.apply) as spy:
            assert launch(tmp_path / folder, *SWEEP, "--algorithms", "ERM", *flags) == 0
        run = next((tmp_path / folder).glob("*/*/draw0*"))
        assert spy.called == json.loads((run / "run.json").read_text())["hardware"]["onednn"] == (expected == "on")
        assert load_model(run).probabilities(torch.rand(2, 3, 8, 8)).sum(1).tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("top", "inner", "is_safe"),
    [
        ("import torch, math", "torch.ones(1) * math.pi", True),
        ("import torch", "torch.func.vmap(self.network.head)(torch.ones(2, 3, self.network.n_features))", False),
        ("from torch.func import grad as slope", "slope", False),
        ("import torch", "[m for m in self.modules() if type(m) is torch.nn.Linear]", False),
        ("import joblib", "joblib.cpu_count()", False),
    ],
)
def test_a_plugin_that_might_notice_is_left_alone(tmp_path, every_layer, monkeypatch, top, inner, is_safe):
    monkeypatch.setattr(onednn, "is_faster", lambda: True)
    plugin = method(tmp_path / "mine.py", top, "1", inner)
    assert launch(tmp_path / "out", *SWEEP, "--algorithms", "Mine", "--plugin", plugin) == 0
    assert json.loads(next(tmp_path.rglob("run.json")).read_text())["hardware"]["onednn"] == is_safe


def test_a_run_that_resumes_keeps_its_kernels(tmp_path, every_layer, monkeypatch):
    launch(tmp_path / "whole", *SWEEP, "--algorithms", "ERM", "--onednn")
    whole = RunFolder(next(tmp_path.glob("whole/*/*/draw0*")))
    for is_faster, stops in ((True, [False, True]), (False, [False] * 999)):
        monkeypatch.setattr(onednn, "is_faster", lambda answer=is_faster: answer)
        Runner(WorkerSettings(), iter(stops).__next__)(whole.spec(), tmp_path / "resumed")
    weights = [load_model(path).state_dict() for path in (whole.path, tmp_path / "resumed")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert RunFolder(tmp_path / "resumed").description()["hardware"]["onednn"]


def test_a_stage_is_not_shared_between_kernels(tmp_path, every_layer):
    for bases, flags in (([0, 0.1], ["--no_onednn"]), ([0.2, 0.3], ["--onednn"])):
        (file := tmp_path / "grid.toml").write_text(f"grid = {{weight_base = {bases}}}")
        assert launch(tmp_path, file, *SWEEP, "--algorithms", "IRMCon-IPW", *flags) == 0
    assert len(list(tmp_path.glob("shared/*.pt"))) == 2


def test_a_torch_without_it_is_refused_before_any_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert launch(tmp_path, *SWEEP, "--algorithms", "ERM", "--onednn") == 2
    assert "leave out --onednn" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
