"""Sweeps from scripts and notebooks."""

import importlib
import os
import re
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import launch

from cagl_bench import Algorithm, UserError, get_algorithm_class, load_results, log_uniform, run_sweep
from cagl_bench.code.inspection import value_hash
from cagl_bench.store.run_folder import RunFolder

SMALL = {"datasets": ["ColoredDigits:ratio=95"], "steps": 4, "checkpoint_freq": 2, "n_trials": 1, "device": "cpu"}
CELL = """
import dataclasses, torch, torch.nn.functional as F
from cagl_bench import Algorithm, hparam

FACTOR, SETTINGS, WEIGHTS, HISTORY = 1, {"offset": 0}, torch.zeros(2), []

def scaled(value, by=1):
    return value * by

class Base(Algorithm):
    extra = 0

class Mine(Base):
    @dataclasses.dataclass(frozen=True)
    class HParams:
        weight: float = hparam(0.0)

    def loss(self, batch):
        factor = scaled(FACTOR) + SETTINGS["offset"] + float(WEIGHTS.sum()) + self.extra + self.hparams.weight + 0
        HISTORY.append(factor)
        self.log(factor=factor)
        return F.cross_entropy(self.network(batch.x), batch.y) * factor
"""


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells as a kernel does: in a `__main__` that has no file."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))

    def run_cell(text):
        exec(text, vars(main))
        return main.Mine

    return run_cell


def factors(results):
    return [RunFolder(results.output_dir / run).state().records[-1]["losses"]["factor"] for run in results.frame().run]


def test_it_gives_the_commands_table_and_frame(tmp_path, capsys, steps):
    results = run_sweep(
        **SMALL | {"n_trials": 2}, algorithms=["ERM", "LfF"], output_dir=tmp_path, command_launcher="inline"
    )
    flags = ["--datasets", *SMALL["datasets"], "--steps", 4, "--checkpoint_freq", 2, "--n_trials", 2]
    assert launch(tmp_path, *flags, "--algorithms", "ERM", "LfF") == 0 and len(steps) == 4 * 4
    assert capsys.readouterr().out == f"{results}\n"
    pd.testing.assert_frame_equal(results.frame(), load_results(tmp_path))
    assert len(results.frame(selection=None)) == 4 * 2 * 3
    assert {row["method"].split()[0] for row in results.charts().ranking().data["values"]} == {
        *results.frame().algorithm
    }
    assert "<table" in results._repr_html_() and "LfF" in results._repr_html_()


@pytest.mark.parametrize(
    "edit",
    [
        CELL.replace("weight + 0", "weight + 1"),
        CELL.replace("hparam(0.0)", "hparam(1.0)"),
        "FACTOR = 2",
        "SETTINGS['offset'] = 1",
        "WEIGHTS[0] = 1",
        "Base.extra = 1",
        "def scaled(value, by=2):\n    return value * by",
    ],
    ids=["method", "default", "constant", "dictionary", "tensor", "base", "function"],
)
def test_redefining_a_class_or_what_it_reads_never_shows_the_old_score(tmp_path, notebook, edit):
    assert factors(run_sweep(**SMALL | {"n_trials": 2}, algorithms=[notebook(CELL)], output_dir=tmp_path)) == [1, 1]
    assert factors(run_sweep(**SMALL, algorithms=[notebook(edit)], output_dir=tmp_path)) == [2]


def test_running_the_same_cell_again_trains_nothing(tmp_path, notebook, steps):
    commented = CELL.replace(
        "    def loss(self, batch):\n", '    # Why.\n    def loss(self, batch):\n        """What."""\n'
    )
    for cell in (CELL, "", commented):
        run_sweep(**SMALL, algorithms=[notebook(cell)], output_dir=tmp_path)
    assert len(steps) == 4


def test_a_subclass_never_takes_its_parents_row(tmp_path):
    def flipped(sign):
        class Flipped(get_algorithm_class("ERM")):
            def loss(self, batch):
                self.log(factor=sign)
                return sign * super().loss(batch)

        return Flipped

    results = run_sweep(**SMALL, algorithms=["ERM", flipped(1)], output_dir=tmp_path / "both")
    assert list(results.frame().algorithm) == ["ERM", "Flipped"]
    assert [factors(run_sweep(**SMALL, algorithms=flipped(sign), output_dir=tmp_path / "one")) for sign in (1, -1)] == [
        [1],
        [-1],
    ]
    with pytest.raises(UserError, match="two different classes are called Flipped"):
        run_sweep(**SMALL, algorithms=[flipped(1), flipped(-1)], output_dir=tmp_path / "two")


def test_an_imported_class_runs_as_it_is_hashed(tmp_path, monkeypatch):
    def sweep(algorithm):
        return factors(run_sweep(**SMALL, algorithms=algorithm, output_dir=tmp_path / "out", command_launcher="inline"))

    (file := tmp_path / "imported_method.py").write_text(CELL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("imported_method")
    assert sweep(old := module.Mine) == [1]
    file.write_text(CELL.replace("weight + 0", "weight + 1"))
    with pytest.raises(UserError, match="has changed since it was imported"):
        sweep(old)
    importlib.reload(module)
    assert [sweep(old), sweep(module.Mine)] == [[1], [2]]


def test_the_callers_process_is_left_as_it_was(tmp_path):
    torch.set_num_threads(2)
    random_state = torch.get_rng_state()
    try:
        with torch.no_grad():
            results = run_sweep(**SMALL, algorithms="ERM", output_dir=tmp_path, command_launcher="inline")
        assert torch.get_num_threads() == 2 and torch.equal(torch.get_rng_state(), random_state)
    finally:
        torch.set_num_threads(1)
    assert RunFolder(tmp_path / results.frame().run[0]).description()["hardware"]["threads"] == 1


def test_it_runs_in_a_thread_and_takes_a_sweep_files_keys(tmp_path):
    variant = {
        "algorithm": get_algorithm_class("LfF"),
        "grid": {"q": (0.5, 1)},
        "search": {"lr": log_uniform(0.1, 0.2)},
    }
    flags = SMALL | {"variants": [variant], "n_hparams": 2, "output_dir": tmp_path, "command_launcher": "inline"}
    with ThreadPoolExecutor() as threads:
        frame = threads.submit(run_sweep, **flags).result().frame(selection=None)
    assert set(frame.algorithm) == {"LfF (q=0.5)", "LfF (q=1)"}
    assert frame.query("draw == 1")["hparams.lr"].between(0.1, 0.2).all()


def test_ctrl_c_saves_and_then_interrupts_the_caller(tmp_path, steps, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    class Stopping(Algorithm):
        def loss(self, batch):
            if self.step == 1:
                os.kill(os.getpid(), signal.SIGINT)
            return F.cross_entropy(self.network(batch.x), batch.y)

    with pytest.raises(KeyboardInterrupt):
        run_sweep(**SMALL, algorithms=Stopping, output_dir=tmp_path)
    assert len(run_sweep(**SMALL, algorithms=Stopping, output_dir=tmp_path).frame()) == 1
    assert steps == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"n_trails": 2}, "Did you mean 'n_trials'"),
        ({"command_launcher": "here"}, "one of local"),
        ({"algorithms": [int]}, "subclass of cagl_bench.Algorithm"),
        ({"hparams": "lr=1"}, "must be a dictionary"),
        ({"partition": "gpu"}, "is for Slurm"),
        ({"device": "mps"}, "Apple's GPU"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_mistakes_raise_before_anything_is_written(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        run_sweep(**SMALL | {"algorithms": "ERM"} | flags, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_script_without_a_main_guard_gets_the_same_table_from_workers(tmp_path):
    (tmp_path / "imported_method.py").write_text(CELL.replace("Mine", "Imported"))
    (tmp_path / "script.py").write_text(
        f"""{CELL}
import cagl_bench, imported_method
FACTOR = 3
algorithms = ["ERM", Mine, imported_method.Imported]
for launcher in ("local", None):
    where = dict(output_dir=str(launcher), command_launcher=launcher, workers=2)
    print(cagl_bench.run_sweep(**{SMALL}, algorithms=algorithms, **where))
    print(len(HISTORY))
"""
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    from_workers, inline = done.stdout.removesuffix("\n4\n").split("\n0\n")
    assert from_workers == inline and len(load_results(tmp_path / "local")) == 3


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / "sweeps.md").read_text())
    monkeypatch.chdir(tmp_path)
    exec(example.replace("output_dir=", "steps=2, output_dir="), names := {"__name__": "__main__"})
    assert "Smoothed" in capsys.readouterr().out and len(names["trials"]) == 6 and "toprule" in names["latex"]


OTHER = "class Other(Base): HParams, loss = Mine.HParams, Mine.loss"
READS = """
import collections, logging, types, numpy as np, torch
class Lazy:
    def __init__(self, **values): self.values = values
    def __getattr__(self, name): return self.values[name]
{}
class Mine:
    def loss(self):
        {}
"""


@pytest.mark.parametrize(
    ("above", "body", "old", "new"),
    [
        ("", "return self.x.clamp(min=1)", "min=", "max="),
        ("def ratio(a, b): return a / b", "return ratio(1, 2)", "(a, b)", "(b, a)"),
        ("MIX = torch.distributions.Beta(1.0, 1.0)", "return MIX.sample()", "(1.0", "(9.0"),
        ("RANDOM = np.random.default_rng(0)", "return RANDOM.random()", "(0)", "(1)"),
        ("CONFIG = types.SimpleNamespace(f=lambda x: x + 1)", "return CONFIG.f(1)", "x + 1", "x + 2"),
        ("CONFIG = Lazy(alpha=1)", "return CONFIG.alpha", "alpha=1", "alpha=2"),
        ("QUEUE = collections.deque([1])", "return QUEUE[0]", "[1]", "[2]"),
        ("RATE = 1", "global RATE; RATE *= 0.9; return RATE", "= 1", "= 5"),
        ("OFFSET = torch.ones(1)", "return OFFSET.add(1)", "ones", "zeros"),
        ("TABLE = [1]", "self.table = TABLE", "[1]", "[2]"),
    ],
)
def test_what_a_class_reads_counts(notebook, above, body, old, new):
    cell = READS.format(above, body)
    first, again, edited = (value_hash(notebook(text)) for text in (cell, cell, cell.replace(old, new)))
    assert first == again != edited


@pytest.mark.parametrize(
    ("above", "body"),
    [
        ("LOG = {'loss': []}", "LOG['loss'].append(1)"),
        ("CALLS = 0", "global CALLS; CALLS += 1"),
        ("CALLS = collections.Counter()", "CALLS['n'] += 1"),
        ("LAST = {}", "LAST['loss'] = 1"),
        ("LOG = logging.getLogger('mine')", "LOG.debug('step')"),
    ],
)
def test_what_a_class_only_logs_into_does_not(notebook, above, body):
    before = value_hash(mine := notebook(READS.format(above, body)))
    mine().loss()
    assert value_hash(mine) == before


def test_a_name_follows_its_class_and_a_row_left_behind_says_so(tmp_path, notebook):
    notebook(CELL + OTHER)
    run_sweep(**SMALL, algorithms=[sys.modules["__main__"].Other, notebook("")], output_dir=tmp_path)
    notebook(CELL.replace("weight + 0", "weight + 1") + OTHER)
    results = run_sweep(**SMALL, algorithms="Mine", output_dir=tmp_path)
    assert factors(results) == [1, 2] and "For Other: The algorithm's code has changed" in str(results)
    assert "has changed" not in str(run_sweep(**SMALL, algorithms="Other", output_dir=tmp_path))


def test_a_constant_that_is_set_from_outside_its_module_counts(tmp_path, monkeypatch):
    (file := tmp_path / "configured.py").write_text(CELL.replace("FACTOR, SETTINGS", "FACTOR = 1\n_, SETTINGS"))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("configured")
    flags = SMALL | {"algorithms": module.Mine, "output_dir": tmp_path / "out", "command_launcher": "inline"}
    file.write_text((text := file.read_text()) + "EDITED = 1")
    with pytest.raises(UserError, match="has changed since it was imported"):
        run_sweep(**flags)
    file.write_text(text)
    assert factors(run_sweep(**flags)) == [1]
    module.FACTOR = 2
    assert factors(run_sweep(**flags)) == [2]
    module.Base.extra = 1
    assert factors(run_sweep(**flags | {"command_launcher": None})) == [3]
