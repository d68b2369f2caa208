"""What release 0.1.0 stored still opens, prints the same numbers, and goes on where it stopped."""

import csv
import io
import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import csv_rows, launch

from cagl_bench import load_model, train
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.loop import Trainer


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Unpacked into the working folder; gives each folder's flags and tables."""
    shutil.unpack_archive(Path(__file__).with_name("released") / "stored.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def steps(monkeypatch):
    taken, train_step = [], Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda self: (taken.append(self.step), train_step(self)))
    return taken


def assert_table(folder, text):
    released = list(csv.DictReader(io.StringIO(text)))
    assert [{name: row[name] for name in released[0]} for row in csv_rows(Path(folder))] == released


@pytest.mark.parametrize("folder", ["finished", "interrupted", "failed", "plugin", "single", "export"])
def test_a_stored_folder_prints_the_same_numbers(stored, folder):
    assert_table(folder, stored[folder]["csv"])


def test_launching_a_finished_sweep_again_runs_nothing(stored, steps):
    assert launch("finished", *stored["finished"]["flags"]) == 0
    assert train.main([*stored["single"]["flags"], "--output_dir", "single"]) == 0
    assert steps == []
    assert_table("finished", stored["finished"]["csv"])


def assert_ends_as_it_would_have(folder, about):
    """Up to rounding, which differs between processors."""
    for path, losses in about["last_losses"].items():
        assert RunFolder(Path(folder, path)).state().records[-1]["losses"] == pytest.approx(losses, rel=0.01)


def test_an_interrupted_run_resumes(stored, steps):
    assert launch("interrupted", *stored["interrupted"]["flags"]) == 0
    assert steps == list(range(30, 60))
    assert_ends_as_it_would_have("interrupted", stored["interrupted"])


def test_a_queued_slurm_task_is_still_understood(stored):
    task = pickle.loads(Path("queued-task.pkl").read_bytes())
    (spec,) = task.specs
    assert RunFolder(task.root / spec.path).spec().identity == spec.identity
    assert task.settings.save_seconds == 60


@pytest.mark.parametrize("selection", ["test_val", "last"])
def test_a_stored_model_loads(stored, selection):
    assert load_model("single", selection).probabilities(torch.rand(2, 3, 8, 8)).shape == (2, 10)
