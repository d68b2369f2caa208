"""Damage costs one run at most, and is named."""

import errno
import json
import os

import numpy as np
import pytest
import torch
from helpers import csv_rows, csv_text, launch

from cagl_bench import sweep
from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest
from cagl_bench.launch.status import survey
from cagl_bench.launch.submissions import local_submission
from cagl_bench.sources.cache import cached
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings

FLAGS = ["--datasets", "ColoredDigits", "--algorithms", "LfF", "--steps", "9", "--checkpoint_freq", "3"]


@pytest.fixture
def swept(tmp_path, capsys):
    """A finished sweep of three trials: its specs by path, and its CSV."""
    launch(tmp_path, *FLAGS)
    capsys.readouterr()
    request = SweepRequest(datasets=("ColoredDigits",), algorithms=("LfF",), steps=9, checkpoint_freq=3)
    return make_plan(request, {}, None).specs, csv_text(tmp_path)


def interrupt(root, specs, path, after=4):
    """Turn a finished run into one that was stopped after some steps."""
    (folder := RunFolder(root / path)).clear()
    steps = []
    runner = Runner(WorkerSettings(), lambda: len(steps) == after, lambda done, total: steps.append(done))
    assert runner(specs[path], folder.path).name == "interrupted"
    return folder


def states(root, specs):
    return [standing.state for standing in survey(root, specs).values()]


def test_an_interrupted_run_resumes_past_a_torn_line_with_no_record_lost_or_repeated(tmp_path, swept):
    specs, clean = swept
    path = next(iter(specs))
    weights = torch.load(tmp_path / path / "model-test_val.pt", weights_only=True)["weights"]
    folder = interrupt(tmp_path, specs, path)
    with (folder.path / "results.jsonl").open("a") as file:
        file.write('{"step": 6, "metrics": {}}\n{"step": 9, "met')
    assert states(tmp_path, specs) == ["interrupted", "done", "done"]
    assert csv_rows(tmp_path)[0]["n"] == "2"

    steps = []
    Runner(WorkerSettings(), on_progress=lambda done, total: steps.append(done))(specs[path], folder.path)
    assert steps == [5, 6, 7, 8, 9]
    assert [record["step"] for record in folder.state().records] == [3, 6, 9]
    assert csv_text(tmp_path) == clean
    resumed = torch.load(folder.model("test_val"), weights_only=True)["weights"]
    torch.testing.assert_close(resumed, weights, rtol=0, atol=0)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:50_000] + b"\xff" * 64 + b[50_064:]])
def test_a_corrupt_checkpoint_restarts_that_run(tmp_path, swept, capsys, damage):
    specs, clean = swept
    checkpoint = interrupt(tmp_path, specs, next(iter(specs))).checkpoint
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert launch(tmp_path, *FLAGS) == 0
    assert f"cannot resume from {checkpoint}" in capsys.readouterr().err
    assert csv_text(tmp_path) == clean


@pytest.mark.parametrize("name", ["results.jsonl", "run.json", "done"])
def test_a_finished_run_with_a_torn_file_does_not_count_until_it_is_redone(tmp_path, swept, capsys, name):
    specs, clean = swept
    torn = tmp_path / (path := next(iter(specs))) / name
    torn.write_bytes(torn.read_bytes()[:-10])
    sweep.main(["status", "--output_dir", str(tmp_path)])
    assert f"damaged: {path}" in capsys.readouterr().out
    assert csv_rows(tmp_path)[0]["n"] == "2"
    assert launch(tmp_path, *FLAGS) == 0
    assert csv_text(tmp_path) == clean


def test_a_newer_format_is_named_and_never_touched(tmp_path, swept, capsys):
    description = tmp_path / next(iter(swept[0])) / "run.json"
    description.write_text(newer := json.dumps({"format_version": 99}))
    assert launch(tmp_path, *FLAGS) == 1
    assert "newer format 99" in capsys.readouterr().out
    sweep.main(["delete_incomplete", "--output_dir", str(tmp_path)])
    assert description.read_text() == newer
    (tmp_path / "sweep.json").write_text(newer)
    assert launch(tmp_path, *FLAGS) == 2
    assert "upgrade cagl-bench" in capsys.readouterr().err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_fails_one_run_and_keeps_its_last_save(tmp_path, swept, capsys):
    specs, clean = swept
    folder = interrupt(tmp_path, specs, next(iter(specs)))
    saved = folder.checkpoint.read_bytes()
    (folder.path / ".checkpoint.pt.tmp").symlink_to("/dev/full")
    assert launch(tmp_path, *FLAGS, "--save_seconds", "0") == 1
    assert os.strerror(errno.ENOSPC) in capsys.readouterr().out
    assert folder.checkpoint.read_bytes() == saved
    assert launch(tmp_path, *FLAGS, "--retry_failed") == 0
    assert csv_text(tmp_path) == clean


def test_a_half_written_cache_is_rebuilt(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CAGL_CACHE_DIR", str(tmp_path))
    for damaged in ("values.npy", "index.json"):
        cached("numbers", 1, lambda _: {"values": np.arange(1000)})
        (file,) = tmp_path.glob(f"*/{damaged}")
        os.truncate(file, file.stat().st_size // 2)
        assert cached("numbers", 1, lambda _: {"values": np.arange(1000)})["values"][-1] == 999
        assert "rebuilding the incomplete cache" in capsys.readouterr().err


def test_delete_incomplete_spares_live_and_queued_runs(tmp_path, swept):
    specs, _ = swept
    live, queued, dead = (interrupt(tmp_path, specs, path) for path in specs)
    with live.lock(), local_submission(tmp_path, [list(specs)[1]]):
        assert states(tmp_path, specs) == ["running", "queued", "interrupted"]
        assert Runner(WorkerSettings())(next(iter(specs.values())), live.path).name == "busy"
        assert sweep.main(["delete_incomplete", "--output_dir", str(tmp_path)]) == 0
    assert [folder.checkpoint.exists() for folder in (live, queued)] == [True, True]
    assert not dead.path.exists()
    assert states(tmp_path, specs) == ["interrupted", "interrupted", "not launched"]


def test_delete_incomplete_deletes_no_lock_that_it_holds(tmp_path, swept, monkeypatch):
    specs, _ = swept
    dead, unlink = interrupt(tmp_path, specs, next(iter(specs))), os.unlink

    def as_on_windows(path):
        if os.fspath(path) == str(dead.path / ".lock") and dead.is_live():
            raise PermissionError(13, "The file is being used by another process", path)
        unlink(path)

    monkeypatch.setattr("pathlib.Path.unlink", lambda path, missing_ok=False: path.exists() and as_on_windows(path))
    assert sweep.main(["delete_incomplete", "--output_dir", str(tmp_path)]) == 0
    assert not dead.path.exists()
