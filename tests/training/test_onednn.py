"""`--onednn` changes the rounding of large linear layers, and nothing else."""

import copy
import json
from unittest import mock

import pytest
import torch
from helpers import launch
from torch import nn

from cagl_bench import load_model, testing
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


def test_it_is_used_only_if_asked_for_is_recorded_and_its_models_load(tmp_path, every_layer):
    for folder, flags in (("off", []), ("on", ["--onednn"])):
        with mock.patch.object(onednn._Product, "apply", side_effect=onednn._Product.apply) as spy:
            assert launch(tmp_path / folder, *SWEEP, "--algorithms", "ERM", *flags) == 0
        run = next((tmp_path / folder).glob("*/*/draw0*"))
        assert spy.called == json.loads((run / "run.json").read_text())["hardware"]["onednn"] == bool(flags)
        assert load_model(run).probabilities(torch.rand(2, 3, 8, 8)).sum(1).tolist() == pytest.approx([1, 1])


def test_a_stage_is_not_shared_between_kernels(tmp_path, every_layer):
    for bases, flags in (([0, 0.1], []), ([0.2, 0.3], ["--onednn"])):
        (file := tmp_path / "grid.toml").write_text(f"grid = {{weight_base = {bases}}}")
        assert launch(tmp_path, file, *SWEEP, "--algorithms", "IRMCon-IPW", *flags) == 0
    assert len(list(tmp_path.glob("shared/*.pt"))) == 2


def test_a_torch_without_it_is_refused_before_any_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert launch(tmp_path, *SWEEP, "--algorithms", "ERM", "--onednn") == 2
    assert "leave out --onednn" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
