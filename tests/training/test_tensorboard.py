"""`--tensorboard`, and what else a run records for the report."""

import importlib.util
import json

import pytest
from helpers import csv_text, launch

from cagl_bench import UserError, run_sweep
from cagl_bench.store.plan import StoredPlan
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.loop import Trainer

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
FLAGS = ["--datasets", "ColoredDigits:ratio=95", "--algorithms", "ERM", "--n_trials", 1, "--steps", 8]
FLAGS += ["--checkpoint_freq", 2, "--save_seconds", 0]


def only_run(root):
    return root / StoredPlan.read(root).run_paths()[0]


def curve(run):
    return [(event.step, event.value) for event in events.EventAccumulator(str(run)).Reload().Scalars("test/acc")]


def test_curves_are_written_as_they_come_and_survive_a_resume(tmp_path, monkeypatch):
    train_step, seen = Trainer.train_step, []

    def fail_once(trainer):
        if trainer.step == 5 and not seen:
            seen.extend(curve(only_run(tmp_path / "watched")))
            raise RuntimeError("a passing fault")
        train_step(trainer)

    monkeypatch.setattr(Trainer, "train_step", fail_once)
    assert launch(tmp_path / "watched", *FLAGS, "--tensorboard") != 0
    assert [step for step, _ in seen] == [2, 4]
    run = only_run(tmp_path / "watched")
    (run / "events.out.tfevents.own").touch()
    assert launch(tmp_path / "watched", *FLAGS, "--tensorboard", "--retry_failed") == 0
    (run / "events.out.tfevents.own").unlink()  # a plugin's own file is still there
    records = map(json.loads, (run / "results.jsonl").read_text().splitlines())
    assert curve(run) == [(record["step"], pytest.approx(record["metrics"]["test"]["acc"])) for record in records]

    assert launch(tmp_path / "plain", *FLAGS) == 0
    assert csv_text(tmp_path / "plain") == csv_text(tmp_path / "watched")
    assert only_run(tmp_path / "plain").name == run.name and not list((tmp_path / "plain").rglob("events.*"))
    summary = RunFolder(run).state().summary
    assert summary.steps == 8 and summary.cpu_seconds > 0 and len(summary.group_sizes) == 10


def test_the_missing_extra_is_named_before_anything_runs(tmp_path, monkeypatch, capsys):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: name != "tensorboard" and find(name, *rest))
    with pytest.raises(UserError, match="pip install tensorboard"):
        run_sweep(datasets=["ColoredDigits"], algorithms=["ERM"], output_dir=tmp_path / "runs", tensorboard=True)
    assert launch(tmp_path / "runs", *FLAGS, "--tensorboard") != 0
    assert "pip install tensorboard" in capsys.readouterr().err and not (tmp_path / "runs").exists()
