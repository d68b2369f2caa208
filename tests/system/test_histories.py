"""Whatever is done to a sweep, in whatever order, its table is that of the runs which belong in it."""

import contextlib
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import pytest
from helpers import collect, csv_rows, launch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cagl_bench import sweep

STEPS = 6
# Its code logs what it is, so that a run's folder shows which code made it.
PLUGIN = """{comment}
import os, signal
import torch.nn.functional as F
from cagl_bench import Algorithm, register_algorithm
import history_helper

@register_algorithm("Mine")
class Mine(Algorithm):
    def setup(self):
        self.count = 0

    def loss(self, batch):
        if (left := int(os.environ["STEPS_LEFT"])) == 0:
            if os.environ["ENDING"] == "kill":
                raise GeneratorExit  # nothing of ours catches it, so nothing is saved
            os.kill(os.getpid(), signal.SIGTERM) if os.environ["ENDING"] == "stop" else 1 / 0
        os.environ["STEPS_LEFT"] = str(left - 1)
        self.count += 1
        self.log(sign={sign}, smoothing=history_helper.SMOOTHING, count=self.count)
        return {sign} * F.cross_entropy(self.network(batch.x), batch.y, label_smoothing=history_helper.SMOOTHING)
"""
FOREIGN_NAMES = ["checkpoint.pt", "checkpoint-2.pt", "model-mine.pt", "notes.txt", ".notes.tmp"]


class History(RuleBasedStateMachine):
    first_records = {}
    """By all that a run depends on, the records that it gave the first time, in any history."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=os.environ["HISTORIES"]))
        self.out, self.foreign = self.folder / "out", {}
        self.code = {"sign": 1, "smoothing": 0.0}
        self.cells = {}
        """By row: what its runs must have in common, and the (trial, draw) pairs that were asked for since."""
        self.write_plugin()

    def write_plugin(self, comment=""):
        (self.folder.parent / "mine.py").write_text(PLUGIN.format(comment=comment, **self.code))
        (self.folder.parent / "history_helper.py").write_text(f"SMOOTHING = {self.code['smoothing']}")

    @initialize()
    def begin(self):
        self.launch(["Mine", "ERM"], 2, 1, 64, None)

    @rule(
        rows=st.sampled_from([["Mine"], ["ERM"], ["ERM", "Mine"]]),
        trials=st.integers(1, 3),
        draws=st.integers(1, 2),
        batch_size=st.sampled_from([64, 64, 32]),
        ending=st.none() | st.tuples(st.sampled_from(["kill", "stop", "fail"]), st.integers(0, 2 * STEPS)),
    )
    def launch(self, rows, trials, draws, batch_size, ending):
        self.last_launch = rows, trials, draws, batch_size
        os.environ["ENDING"], os.environ["STEPS_LEFT"] = map(str, ending or ("", -1))
        flags = ["--datasets", "ColoredDigits", "--plugin", self.folder.parent / "mine.py", "--algorithms", *rows]
        flags += [
            "--steps",
            STEPS,
            "--checkpoint_freq",
            3,
            "--n_trials",
            trials,
            "--n_hparams",
            draws,
            "--retry_failed",
        ]
        flags += ["--hparams", json.dumps({"batch_size": batch_size}), "--save_seconds", 0 if ending else 60]
        with contextlib.suppress(GeneratorExit):
            assert launch(self.out, *flags) == 0 or ending
        for row in rows:
            common = (row, batch_size, *(self.code.values() if row == "Mine" else ()))
            earlier = self.cells[row][1] if row in self.cells and self.cells[row][0] == common else set()
            self.cells[row] = common, earlier | {(trial, draw) for trial in range(trials) for draw in range(draws)}

    @rule()
    def resume(self):
        self.launch(*self.last_launch, None)
        rows, trials, draws, _ = self.last_launch
        assert all((self.cells[row][0], trials - 1, draws - 1) in self.finished() for row in rows)

    @rule(
        change=st.sampled_from([{"sign": 1}, {"sign": -1}, {"smoothing": 0.0}, {"smoothing": 0.5}]),
        comment=st.booleans(),
    )
    def edit(self, change, comment):
        self.code |= change
        self.write_plugin("# A comment." * comment)

    @rule()
    def delete_incomplete(self):
        before = self.finished()
        assert sweep.main(["delete_incomplete", "--output_dir", str(self.out)]) == 0
        assert self.finished() == before

    @precondition(lambda self: self.run_folders())
    @rule(which=st.integers(0, 30))
    def delete_a_run(self, which):
        shutil.rmtree(folder := self.run_folders()[which % len(self.run_folders())])
        self.foreign = {path: text for path, text in self.foreign.items() if path.parent != folder}

    @rule(which=st.integers(0, 30), name=st.sampled_from(FOREIGN_NAMES))
    def leave_a_file(self, which, name):
        unfinished = [folder for folder in self.run_folders() if not (folder / "done").exists()]
        folders = unfinished or [self.out, *self.run_folders()]
        (path := folders[which % len(folders)] / name).write_text(f"mine {which}")
        self.foreign[path] = f"mine {which}"

    @rule()
    def export(self):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        assert collect(self.out, "--export", folder) == 0
        self.check_table(folder)

    def run_folders(self):
        return sorted(self.out.glob("*/*/draw*"))

    def finished(self):
        """The records of every finished run on disk, by what it ran with, its trial and its draw."""
        runs = {}
        for folder in (folder for folder in self.run_folders() if (folder / "done").exists()):
            spec = json.loads((folder / "run.json").read_text())["spec"]
            records = [
                json.loads(line) | {"seconds": 0} for line in (folder / "results.jsonl").read_text().splitlines()
            ]
            code = [records[0]["losses"][name] for name in self.code if spec["algorithm"] == "Mine"]
            key = ((spec["algorithm"], spec["hparams"]["batch_size"], *code), spec["trial"], spec["draw"])
            assert key not in runs and records == self.first_records.setdefault(key, records)
            runs[key] = records
        return runs

    def check_table(self, folder):
        runs, printed = self.finished(), {row["algorithm"]: row for row in csv_rows(folder)}
        assert printed.keys() == self.cells.keys()
        for row, (common, slots) in self.cells.items():
            candidates = {}
            for trial, draw in slots:
                for record in runs.get((common, trial, draw), ()):
                    val, test = (record["metrics"][split]["acc"] for split in ("val", "test"))
                    candidates.setdefault(trial, []).append((val, draw, -record["step"], 100 * test))
            scores = [max(options)[-1] for options in candidates.values()]
            assert int(printed[row]["n"]) == len(scores)
            assert not scores or float(printed[row]["mean"]) == pytest.approx(statistics.fmean(scores), abs=1e-3)
            if any((common, *slot) not in runs for slot in slots):
                assert "Missing" in printed[row]["warnings"]

    @invariant()
    def the_table_is_right_and_foreign_files_are_untouched(self):
        self.check_table(self.out)
        assert {path: path.read_text() for path in self.foreign} == self.foreign


@pytest.mark.slow
def test_any_history_of_a_sweep(tmp_path, monkeypatch):
    for name in ("HISTORIES", "ENDING", "STEPS_LEFT"):
        monkeypatch.setenv(name, str(tmp_path))
    limits = settings(
        max_examples=12,
        stateful_step_count=20,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(History, settings=limits)
