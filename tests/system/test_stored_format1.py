"""What release 0.1.0 stored still opens, prints the same numbers, and goes on where it stopped."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import csv_rows, launch
from small_plugins import SMALL, method
from stored_folders import assert_ends_as_it_would_have, assert_table

from cagl_bench import get_algorithm_class, load_model, run_sweep, train
from cagl_bench.hashing import digest
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Unpacked into the working folder; gives each folder's flags and tables."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("folder", ["finished", "interrupted", "failed", "plugin", "single", "export"])
def test_a_stored_folder_prints_the_same_numbers(stored, folder):
    assert_table(folder, stored[folder]["csv"])


def test_launching_a_finished_sweep_again_runs_nothing(stored, steps):
    assert launch("finished", *stored["finished"]["flags"]) == 0
    assert train.main([*stored["single"]["flags"], "--output_dir", "single"]) == 0
    assert steps == []
    assert_table("finished", stored["finished"]["csv"])


def test_an_interrupted_run_resumes(stored, steps):
    assert launch("interrupted", *stored["interrupted"]["flags"]) == 0
    assert steps == list(range(30, 60))
    assert_ends_as_it_would_have("interrupted", stored["interrupted"])


def test_a_plugins_runs_are_kept_until_its_code_changes(stored, steps, capsys):
    flags = stored["plugin"]["flags"]
    assert launch("plugin", *flags) == 0
    assert "without a record of all that it reads" in capsys.readouterr().err
    Path("mine.py").write_text("# A comment.\n" + Path("mine.py").read_text())
    assert launch("plugin", *flags) == 0
    assert steps == []
    assert_table("plugin", stored["plugin"]["csv"])

    Path("shrinking.py").write_text("SMOOTHING = 0.2\n")
    assert launch("plugin", *flags) == 0
    assert len(steps) == 2 * 60
    Path("shrinking.py").write_text("SMOOTHING = 0.1\n")
    assert launch("plugin", *flags) == 0
    assert len(steps) == 2 * 60
    assert_table("plugin", stored["plugin"]["csv"])


def test_a_plugin_that_was_edited_since_the_release_runs_again(stored, steps):
    Path("mine.py").write_text(Path("mine.py").read_text().replace("return loss", "return 2 * loss"))
    assert launch("plugin", *stored["plugin"]["flags"]) == 0
    assert len(steps) == 2 * 60


@pytest.mark.parametrize(("folder", "expected"), [("plugin-interrupted", [30]), ("failed", [35, 35])])
def test_a_plugins_unfinished_runs_resume_with_their_state(stored, steps, folder, expected):
    assert launch(folder, *stored[folder]["flags"], "--retry_failed") == 0
    assert steps == [step for first in expected for step in range(first, 60)]
    assert_ends_as_it_would_have(folder, stored[folder])
    assert not list(Path(folder).rglob("checkpoint*"))


def test_more_trials_join_the_stored_ones(stored, steps):
    assert launch("finished", *stored["finished"]["flags"], "--n_trials", 3) == 0
    assert len(steps) == 2 * 2 * 60
    assert [row["n"] for row in csv_rows(Path("finished"))] == ["3", "3"]


@pytest.mark.parametrize("selection", ["test_val", "last"])
def test_a_stored_model_loads(stored, selection):
    assert load_model("single", selection).probabilities(torch.rand(2, 3, 8, 8)).shape == (2, 10)


def test_a_class_never_takes_over_the_runs_of_a_built_in_whose_name_it_has(stored, steps):
    class JTT(get_algorithm_class("ERM")):
        pass

    flags = {"datasets": "ColoredDigits", "steps": 2, "n_trials": 1, "output_dir": "out", "command_launcher": "inline"}
    description = Path(run_sweep(**flags, algorithms="JTT").frame().run[0], "run.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 1}))
    steps.clear()
    assert "JTT is a plugin's algorithm here" in str(run_sweep(**flags, algorithms=JTT)) and steps == [0, 1]


def test_a_second_algorithm_in_a_plugins_file_does_not_outdate_the_first(tmp_path, steps):
    plugin = method(
        tmp_path / "two.py", "register_algorithm('Second')(type('Second', (Algorithm,), {'__module__': __name__}))", "1"
    )
    flags = [*SMALL, "--algorithms", "Mine", "--plugin", plugin]
    launch(tmp_path / "new", *flags)
    spec = RunFolder(next(tmp_path.glob("new/*/Mine/*"))).spec()
    spec = dataclasses.replace(spec, sources=[digest(plugin.read_text())], code=None)  # as format 1 hashed it
    Runner(WorkerSettings())(spec, folder := tmp_path / "old" / spec.path)
    description = RunFolder(folder).description()
    del description["files"]
    (folder / "run.json").write_text(json.dumps(description | {"format_version": 1}))
    steps.clear()
    assert launch(tmp_path / "old", *flags) == 0 and steps == []
