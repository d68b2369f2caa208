"""No command removes or overwrites a file that it did not write, and a passing error costs nothing."""

import builtins
import errno
import os
import shutil

import filelock
import pytest
import torch
from helpers import collect, csv_rows, csv_text, launch

from cagl_bench import load_model, sweep, train
from cagl_bench.launch.status import survey
from cagl_bench.store.plan import StoredPlan
from cagl_bench.store.run_folder import RunFolder, is_locked
from cagl_bench.training import tensor_files
from cagl_bench.training.loop import Trainer
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings

LENGTH = ["--steps", "6", "--checkpoint_freq", "3"]
FLAGS = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "--n_trials", "2", *LENGTH]
RUN_NAMES = [
    "checkpoint.pt",
    "model-last.pt",
    "model-test_val.pt",
    "model-mine.pt",
    "run.json",
    "results.jsonl",
    "done",
]


@pytest.fixture
def runs(tmp_path):
    """The folders of a finished sweep."""
    launch(tmp_path, *FLAGS)
    return [RunFolder(tmp_path / path) for path in StoredPlan.read(tmp_path).run_paths()]


def interrupt(folder):
    spec, done = folder.spec(), []
    folder.clear()
    assert (
        Runner(WorkerSettings(), lambda: len(done) == 4, lambda *step: done.append(step))(spec, folder.path).name
        == "interrupted"
    )


def plant(path, kind="torch"):
    torch.save({"mine": torch.ones(3)}, path) if kind == "torch" and path.suffix == ".pt" else path.write_text(
        '{"notes": "mine"}'
    )
    return path.read_bytes()


def state(root, folder):
    return survey(root, [path := folder.path.relative_to(root).as_posix()])[path].state


@pytest.mark.parametrize("name", [*RUN_NAMES, "failed", "sweep.json"])
def test_train_refuses_a_folder_or_leaves_its_files(tmp_path, name, capsys):
    mine = plant(tmp_path / name)
    code = train.main(["--dataset", "ColoredDigits", *LENGTH, "--device", "cpu", "--output_dir", str(tmp_path)])
    assert (tmp_path / name).read_bytes() == mine
    assert code == (0 if name in ("checkpoint.pt", "model-mine.pt") else 2)
    assert code == 0 or name in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["torch", "text"])
@pytest.mark.parametrize("name", RUN_NAMES)
@pytest.mark.parametrize("command", ["launch", "delete_incomplete"])
@pytest.mark.slow
def test_a_users_file_in_an_unfinished_run_survives(tmp_path, runs, command, name, kind):
    clean = csv_text(tmp_path)
    interrupt(runs[0])
    mine = plant(runs[0].path / name, kind)
    if command == "delete_incomplete":
        assert sweep.main([command, "--output_dir", str(tmp_path)]) == 0
    assert launch(tmp_path, *FLAGS) == 0
    assert csv_text(tmp_path) == clean
    is_needed = name not in ("checkpoint.pt", "model-mine.pt")
    assert (runs[0].path / (f"{name}.kept" if is_needed else name)).read_bytes() == mine


def test_copies_of_our_own_files_survive_the_redoing_of_a_run(tmp_path, runs, steps):
    clean = csv_text(tmp_path)
    interrupt(runs[1])
    copies = [
        shutil.copy(runs[1].checkpoint, runs[0].path / "checkpoint.pt"),
        shutil.copy(runs[0].model("last"), runs[0].path / "model-backup.pt"),
    ]
    before = [path.read_bytes() for path in copies]
    os.truncate(runs[0].path / "results.jsonl", 100)
    steps.clear()
    assert launch(tmp_path, *FLAGS, "--save_seconds", 0) == 0
    assert steps == [0, 1, 2, 3, 4, 5, 4, 5]  # the first run did not take the other's checkpoint for its own
    assert [path.read_bytes() for path in copies] == before and csv_text(tmp_path) == clean
    assert sorted(path.name for path in tmp_path.rglob("checkpoint*")) == ["checkpoint.pt"]


def test_a_run_resumes_beside_a_users_checkpoint(tmp_path, runs, steps):
    mine = plant(runs[0].path / "checkpoint.pt")
    interrupt(runs[0])
    steps.clear()
    assert launch(tmp_path, *FLAGS) == 0
    assert steps == [4, 5] and (runs[0].path / "checkpoint.pt").read_bytes() == mine


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.ESTALE, "Stale file handle"), RuntimeError("CUDA out of memory")]
)
@pytest.mark.parametrize("place", [(tensor_files, "load"), (Trainer, "load_state_dict")])
@pytest.mark.slow
def test_a_passing_error_keeps_the_checkpoint(tmp_path, runs, steps, place, error, capsys):
    def fail(*args):
        raise error

    interrupt(runs[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*place, fail)
        assert launch(tmp_path, *FLAGS) == 1
    assert "It is kept" in capsys.readouterr().err
    steps.clear()
    assert launch(tmp_path, *FLAGS, "--retry_failed") == 0 and steps == [4, 5]


@pytest.mark.parametrize("name", ["run.json", "results.jsonl", "done"])
def test_a_finished_run_that_cannot_be_read_just_now_is_left_alone(tmp_path, runs, steps, name):
    def stale(path, *args, real=open, **keywords):
        if str(path) == str(runs[0].path / name):
            raise OSError(errno.ESTALE, "Stale file handle", str(path))
        return real(path, *args, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "open", stale)
        assert launch(tmp_path, *FLAGS) == 1 and state(tmp_path, runs[0]) == "unreadable"
        sweep.main(["delete_incomplete", "--output_dir", str(tmp_path)])
    assert launch(tmp_path, *FLAGS) == 0 and steps == []


def test_one_changed_digit_damages_a_run(tmp_path, runs):
    clean, records = csv_text(tmp_path), runs[0].path / "results.jsonl"
    records.write_text(records.read_text().replace('"test":{"acc":0.', '"test":{"acc":1.'))
    assert state(tmp_path, runs[0]) == "damaged" and csv_rows(tmp_path)[0]["n"] == "1"
    assert launch(tmp_path, *FLAGS) == 0 and csv_text(tmp_path) == clean


def test_other_line_ends_damage_nothing(tmp_path, runs):
    records = runs[0].path / "results.jsonl"
    records.write_bytes(records.read_bytes().replace(b"\n", b"\r\n"))
    assert runs[0].state().name == "done"


@pytest.mark.parametrize("format_1", [False, True])
def test_a_torn_model_is_redone_but_a_deleted_one_is_not(tmp_path, runs, steps, format_1):
    for run in runs if format_1 else ():
        (run.path / "done").write_text('{"records": 2}')
    os.truncate(runs[0].model("last"), 1000)
    runs[1].model("last").unlink()
    assert [state(tmp_path, run) for run in runs] == ["damaged", "done"]
    assert launch(tmp_path, *FLAGS) == 0 and len(steps) == 6
    assert load_model(runs[0].path, "last").step == 6


def test_a_lock_on_a_read_only_mount_is_not_held(tmp_path, monkeypatch):
    def read_only(*args, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    (tmp_path / ".lock").touch()
    monkeypatch.setattr(filelock.FileLock, "acquire", read_only)
    assert not is_locked(tmp_path / ".lock")


def test_a_launch_into_an_export_is_refused(tmp_path, runs, capsys):
    collect(tmp_path, "--export", export := tmp_path / "kept")
    before = {path: path.read_bytes() for path in export.iterdir()}
    assert launch(export, *FLAGS) == 2 and "holds an export" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in export.iterdir()} == before


def test_a_users_numbered_copy_of_the_checkpoint_is_not_taken_for_it(tmp_path, runs):
    interrupt(runs[0])
    before = (copy := shutil.copy(runs[0].checkpoint, runs[0].path / "checkpoint-2.pt")).read_bytes()
    sweep.main(["delete_incomplete", "--output_dir", str(tmp_path)])
    assert launch(tmp_path, *FLAGS, "--save_seconds", 0) == 0 and copy.read_bytes() == before


def test_a_users_records_file_makes_no_export(tmp_path):
    mine = plant(tmp_path / "records.jsonl")
    assert launch(tmp_path, *FLAGS) == 0 and csv_rows(tmp_path)[0]["n"] == "2"
    assert (tmp_path / "records.jsonl").read_bytes() == mine
