"""State on a class, in a module or in a function starts afresh in each run, and is restored when a run resumes."""

import pytest
from helpers import launch
from small_plugins import SMALL, logged_factors, method, write

from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest
from cagl_bench.loading.plugin_files import load_plugin_files
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings

COUNTER = "COUNT = 0\ndef tick():\n    global COUNT\n    COUNT += 1\n    return COUNT\n"
CLOSURE = "def make(n=0):\n    def tick():\n        nonlocal n\n        n += 1\n        return n\n    return tick\n"
METER = "class Meter:\n    n = 0\n    def tick(self):\n        self.n += 1\n        return self.n\n"
COUNTS = {
    "class's dictionary": {"member": "tally = {'n': 0}", "inner": "self.tally['n'] += 1", "factor": "self.tally['n']"},
    "class's number": {"member": "n = 0", "inner": "type(self).n += 1", "factor": "self.n"},
    "new attribute": {"inner": "Method.n = (n := getattr(Method, 'n', 0) + 1)", "factor": "n"},
    "base class": {"inner": "Algorithm.n = (n := getattr(Algorithm, 'n', 0) + 1)", "factor": "n"},
    "bound method": {"top": "SEEN = []\nadd = SEEN.append", "inner": "add(0)", "factor": "len(SEEN)"},
    "global": {"top": COUNTER, "factor": "tick()"},
    "tensor": {"top": "import torch\nN = torch.zeros(())", "factor": "N.add_(1).item()"},
    "object": {"top": METER + "METER = Meter()", "factor": "METER.tick()"},
    "helper": {"top": "import counting", "factor": "counting.tick()"},
    "late import": {"inner": "from counting import tick", "factor": "tick()"},
    "closure": {"top": CLOSURE + "tick = make()", "factor": "tick()"},
    "default": {"top": "def tick(seen=[]):\n    seen.append(0)\n    return len(seen)", "factor": "tick()"},
    "function's attribute": {"top": "def f(): ...\nf.n = 0", "inner": "f.n += 1", "factor": "f.n"},
}


def counting(folder, way):
    write(folder / "counting.py", COUNTER)
    return method(folder / "mine.py", **{"top": ""} | way)


def spec_of(plugin):
    load_plugin_files([plugin])
    request = SweepRequest(datasets=("ColoredDigits",), algorithms=("Mine",), n_trials=1, steps=4, checkpoint_freq=4)
    return next(iter(make_plan(request, {}, None).specs.values()))


def after(steps):
    return iter([False] * steps + [True]).__next__


@pytest.mark.parametrize("way", COUNTS)
def test_a_count_starts_afresh_in_each_run_and_goes_on_when_one_resumes(tmp_path, steps, way):
    spec = spec_of(counting(tmp_path, COUNTS[way]))
    assert Runner(WorkerSettings(), after(2))(spec, tmp_path / "resumed").name == "interrupted"
    runner = Runner(WorkerSettings())
    for name in ("straight", "resumed"):
        assert runner(spec, tmp_path / name).name == "done"
        assert RunFolder(tmp_path / name).state().records[-1]["losses"]["factor"] == (1 + 2 + 3 + 4) / 4
    assert steps == [0, 1, 0, 1, 2, 3, 2, 3]


def test_a_cached_function_forgets_between_runs(tmp_path):
    top = "import functools\n@functools.cache\ndef seen():\n    return []"
    plugin = method(tmp_path / "mine.py", top, "len(seen())", "seen().append(0)")
    assert launch(tmp_path / "out", *SMALL, "--n_trials", 2, "--algorithms", "Mine", "--plugin", plugin) == 0
    assert logged_factors(tmp_path / "out") == [2, 2]


@pytest.mark.parametrize(("value", "taken"), [("torch.rand(())", [0, 1, 0, 1, 2, 3]), ("torch.ones(())", [0, 1, 2, 3])])
def test_a_run_that_has_cached_a_random_draw_starts_afresh(tmp_path, steps, value, taken):
    top = f"import functools, torch\n@functools.cache\ndef noise():\n    return {value}"
    spec = spec_of(method(tmp_path / "mine.py", top, "noise()"))
    assert Runner(WorkerSettings(), after(2))(spec, tmp_path / "run").name == "interrupted"
    assert Runner(WorkerSettings())(spec, tmp_path / "run").name == "done" and steps == taken


def test_what_a_run_puts_into_the_environment_ends_with_it(tmp_path):
    plugin = method(
        tmp_path / "mine.py",
        "import os",
        "len(os.environ['TALLY'])",
        "os.environ['TALLY'] = os.getenv('TALLY', '') + 'x'",
    )
    assert launch(tmp_path / "out", *SMALL, "--n_trials", 2, "--algorithms", "Mine", "--plugin", plugin) == 0
    assert logged_factors(tmp_path / "out") == [2, 2]


def test_a_function_of_the_global_generator_still_follows_the_trials_seed(tmp_path):
    top = "from random import randint\nfrom numpy.random import randint as other"
    plugin = method(tmp_path / "mine.py", top, "randint(0, 9999) + other(9999)")
    for out, trials in (("a", 2), ("b", 1)):
        launch(tmp_path / out, *SMALL, "--n_trials", trials, "--algorithms", "Mine", "--plugin", plugin)
    first, second = logged_factors(tmp_path / "a")
    assert logged_factors(tmp_path / "b") == [first] and first != second


def test_what_cannot_be_copied_is_refused_by_name_unless_it_is_only_written_to(tmp_path):
    top = "import sys, threading\nNUMBERS, OUT = (k for k in range(99)), {'file': sys.stderr, 'lock': threading.Lock()}"
    writer = spec_of(method(tmp_path / "mine.py", top, "len(OUT)"))
    assert Runner(WorkerSettings())(writer, tmp_path / "a").name == "done"
    outcome = Runner(WorkerSettings())(spec_of(method(tmp_path / "mine.py", top, "next(NUMBERS)")), tmp_path / "b")
    assert outcome.name == "failed" and "variable NUMBERS cannot be copied" in outcome.cause


def test_saving_goes_on_after_a_moment_at_which_it_could_not(tmp_path, capsys):
    inner = "self.rest = iter([1, 2]) if self.step == 0 else None; assert self.step < 3"
    spec = spec_of(method(tmp_path / "mine.py", "", "1", inner))
    assert Runner(WorkerSettings(save_seconds=0))(spec, tmp_path / "run").name == "failed"
    assert RunFolder(tmp_path / "run").checkpoint.exists() and capsys.readouterr().err.count("cannot be resumed") == 1


def test_a_run_that_is_stopped_where_it_cannot_be_saved_starts_afresh(tmp_path, steps):
    spec = spec_of(method(tmp_path / "mine.py", "", "1", "self.rest = iter([1, 2])"))
    assert Runner(WorkerSettings(), after(2))(spec, tmp_path / "run").name == "interrupted"
    assert Runner(WorkerSettings())(spec, tmp_path / "run").name == "done" and steps == [0, 1, 0, 1, 2, 3]
