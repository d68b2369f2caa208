"""`bf16_backbone` changes the arithmetic of training alone, and is part of what a run records."""

import dataclasses

import pytest
import torch
from helpers import collect, finish, launch

from cagl_bench import UserError, load_model, testing
from cagl_bench.store.spec import RunSpec
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_backbone_trains_in_bfloat16_and_is_evaluated_in_float32(device):
    trainer = testing.make_trainer("LfF", testing.TinyData(), {"bf16_backbone": True}, device)
    network, seen = trainer.algorithm.network, set()
    network.features[0].register_forward_hook(lambda _, __, output: seen.add((torch.is_grad_enabled(), output.dtype)))
    finish(trainer)
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}
    assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}
    assert trainer.records[-1]["metrics"]["train"]["acc"] > 0.85


def test_runs_stored_without_the_option_keep_their_identity():
    stored = RunSpec("Tiny", {}, "", "", "ERM", {"lr": 0.1})
    off, on = (dataclasses.replace(stored, hparams={"lr": 0.1, "bf16_backbone": value}) for value in (False, True))
    assert off.identity == stored.identity != on.identity


def test_tables_name_it_and_its_models_load(tmp_path, capsys):
    flags = "--datasets", "ColoredDigits", "--algorithms", "ERM", "--n_trials", 1, "--steps", 5
    assert launch(tmp_path, *flags, "--hparams", '{"bf16_backbone": true}') == 0
    collect(tmp_path)
    assert "bf16_backbone=true" in capsys.readouterr().out
    model = load_model(next(tmp_path.glob("*/*/draw0*")))
    assert model.probabilities(torch.rand(2, 3, 8, 8)).sum(1).tolist() == pytest.approx([1, 1])


def test_a_card_without_bfloat16_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
    spec = RunSpec("Tiny", {}, "", "", "ERM", {"bf16_backbone": True})
    with pytest.raises(UserError, match="Tesla V100 has no bfloat16; leave out bf16_backbone"):
        Runner(WorkerSettings(device="cuda"))._resumed(spec, None, None, {})
