"""Ways to run the product from a test."""

import collections
import csv
import io
import subprocess
import sys
import time
from pathlib import Path

from cagl_bench import collect_results, sweep, testing
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.report.printing import report
from cagl_bench.results.loading import load_folders
from cagl_bench.results.scores import TableView

# For tests of every built-in: the same code, with fewer turns of its inner loops.
FEWER_REPEATS = {
    "DFR": {"solver_steps": 10},
    "FG-CCDB": {"rounds": 1},
    "LP-FT": {"solver_steps": 10},
    "StableNet": {"epochb": 2},
}


def make_trainer(algorithm, dataset="context", **hparams):
    """`dataset` is a Dataset, a kind of tiny data (see `testing.KINDS`), or a name with options."""
    if isinstance(dataset, str):
        dataset = testing.TinyData({"kind": dataset}) if dataset in testing.KINDS else expand_dataset(dataset)[0]
    return testing.make_trainer(algorithm, dataset, hparams)


def finish(trainer):
    while not trainer.finished:
        trainer.advance()
    return trainer


def launch(output_dir, *flags):
    """`sweep launch` in this process, which saves starting workers. Returns the exit code."""
    words = ["launch", "--command_launcher", "inline", *flags, "--output_dir", output_dir, "--device", "cpu"]
    return sweep.main(list(map(str, words)))


def collect(input_dir, *flags):
    return collect_results.main(["--input_dir", str(input_dir), *map(str, flags)])


def csv_text(input_dir, **view):
    return report(load_folders([input_dir]), TableView(**view), "csv")


def csv_rows(input_dir, **view):
    return list(csv.DictReader(io.StringIO(csv_text(input_dir, **view))))


def start(module, *words, **keywords):
    """A command as its own process."""
    command = [sys.executable, "-m", f"cagl_bench.{module}", *map(str, words)]
    return subprocess.Popen(command, text=True, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **keywords})


def wait_until(condition, what, seconds=300):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


class Trace:
    """The steps that traced_plugin.py has taken."""

    FLAGS = ["--plugin", Path(__file__).with_name("traced_plugin.py"), "--algorithms", "Traced"]
    Step = collections.namedtuple("Step", "pid task run step")

    def __init__(self, path):
        self.path, self.slow = path, path.with_suffix(".slow")
        self.path.touch()

    def steps(self):
        return [self.Step(*line.split()) for line in self.path.read_text().split("\n")[:-1]]

    def repeats(self):
        return len(steps := self.steps()) - len({(step.run, step.step) for step in steps})

    def clean_csv(self, output_dir, *flags):
        """The result of an undisturbed sweep, after which the trace starts afresh and steps are slow."""
        assert launch(output_dir, *flags) == 0
        self.path.write_text("")
        self.slow.touch()
        return csv_text(output_dir)
