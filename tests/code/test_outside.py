"""What a plugin reads from outside its text is part of its runs' identity."""

import importlib
import json
import shutil
import sys

import numpy
import pytest
import torch
from helpers import launch
from safetensors.torch import save_file
from small_plugins import SMALL, logged_factors, method, write

from cagl_bench import run_sweep
from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest
from cagl_bench.loading.plugin_files import load_plugin_files
from cagl_bench.plugin.registry import ALGORITHMS
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings

TOP = "import os, numpy, pathlib\nFILE = pathlib.Path(__file__).with_name('factor.txt')\n"
WAYS = {
    "as it loads": {"top": TOP + "FACTOR = int(FILE.read_text())", "factor": "FACTOR"},
    "in a helper": {"top": "from reading import FACTOR", "factor": "FACTOR"},
    "in setup": {"top": TOP, "member": "def setup(self): self.k = int(FILE.read_text())", "factor": "self.k"},
    "through a library": {"top": TOP, "factor": "float(numpy.loadtxt(FILE))"},
    "from the working folder": {"top": "", "factor": "int(open('factor.txt').read())"},
}
STORED = """
import dataclasses, numpy, pathlib
from cagl_bench import Data, Dataset, Recipe, Split, register_dataset
@register_dataset("Stored")
class Stored(Dataset):
    @dataclasses.dataclass(frozen=True)
    class Options:
        file: pathlib.Path = pathlib.Path()
    recipe = Recipe(network="mlp")
    def load(self):
        split = Split(numpy.load(self.options.file), numpy.arange(40) % 2)
        return Data(split, split, classes=["a", "b"])
"""


def sweep(folder, trials=1, *flags):
    plugin = ["--algorithms", "Mine", "--plugin", folder / "mine.py"]
    assert launch(folder / "out", *SMALL, *plugin, "--n_trials", trials, *flags) == 0
    return logged_factors(folder / "out")


@pytest.mark.parametrize("way", WAYS)
def test_an_edited_file_runs_again_and_undoing_the_edit_brings_the_runs_back(tmp_path, monkeypatch, steps, way):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "reading.py", WAYS["as it loads"]["top"])
    method(tmp_path / "mine.py", **WAYS[way])
    found = []
    for factor, trials in ((1, 2), (2, 1), (2, 1), (3, 1), (1, 2)):
        write(tmp_path / "factor.txt", str(factor))
        found.append(sweep(tmp_path, trials))
    assert found == [[1, 1], [2], [2], [3], [1, 1]] and len(steps) == 4 * 3


@pytest.mark.parametrize("way", ["as it loads", "in setup"])
def test_a_plugin_can_move_with_its_files(tmp_path, steps, way):
    method(tmp_path / "a/mine.py", **WAYS[way])
    write(tmp_path / "a/factor.txt", "1")
    sweep(tmp_path / "a")
    shutil.move(tmp_path / "a", tmp_path / "b")
    ALGORITHMS.forget("Mine")
    assert sweep(tmp_path / "b") == [1] and len(steps) == 3
    write(tmp_path / "b/factor.txt", "2")
    assert sweep(tmp_path / "b") == [2]


def test_a_file_that_a_run_writes_is_no_input(tmp_path, steps):
    method(tmp_path / "mine.py", TOP, "1", "FILE.write_text(FILE.read_text() + 'step')")
    write(tmp_path / "factor.txt", "")
    assert sweep(tmp_path, 2) == sweep(tmp_path, 2) and len(steps) == 2 * 3


PARTS = "import glob, os, pathlib\nHERE = pathlib.Path(__file__).parent\n"
LISTINGS = {
    "glob": "len(glob.glob('parts/*.txt'))",
    "pathlib": "len(list(HERE.rglob('?.txt')))",
    "listdir": "len(os.listdir(HERE / 'parts'))",
    "optional file": "1 + (HERE / 'parts/2.txt').exists()",
}


@pytest.mark.parametrize(("way", "as_it_loads"), [*((way, False) for way in LISTINGS), ("glob", True)])
def test_a_file_that_appears_runs_again(tmp_path, monkeypatch, steps, way, as_it_loads):
    monkeypatch.chdir(tmp_path)
    method(tmp_path / "mine.py", *((f"{PARTS}N = {LISTINGS[way]}", "N") if as_it_loads else (PARTS, LISTINGS[way])))
    write(tmp_path / "parts/1.txt", "")
    assert sweep(tmp_path) == sweep(tmp_path) == [1]
    write(tmp_path / "parts/2.txt", "")
    assert sweep(tmp_path) == [2] and len(steps) == 2 * 3


def test_a_safetensors_file_counts(tmp_path):
    top = PARTS + "from safetensors.torch import load_file"
    method(tmp_path / "mine.py", top, "load_file(HERE / 'k.safetensors')['k']")
    for factor in (1.0, 2.0):
        save_file({"k": torch.tensor(factor)}, tmp_path / "k.safetensors")
        assert sweep(tmp_path) == [factor]


@pytest.mark.parametrize(
    ("top", "inner"),
    [
        ("import torch", "torch.save(0, HERE / f'{len(os.listdir(HERE))}.pt')"),
        ("import warnings", "warnings.formatwarning('', UserWarning, __file__, 1)"),
        ("(HERE / 'k').read_text() if (HERE / 'k').exists() else (HERE / 'k').write_text('1')", "pass"),
    ],
    ids=["numbered outputs", "a warning", "a cache that loading fills"],
)
def test_what_is_no_input_runs_nothing_again(tmp_path, steps, top, inner):
    plugin = method(tmp_path / "mine.py", PARTS + top, "1", inner)
    sweep(tmp_path)
    write(plugin, plugin.read_text() + "# a comment")
    assert sweep(tmp_path) == [1] and len(steps) == 3


def test_a_data_sets_file_can_move(tmp_path, steps):
    plugin = write(tmp_path / "stored.py", STORED)
    numpy.save(tmp_path / "a.npy", numpy.arange(40 * 16, dtype="uint8").reshape(40, 1, 4, 4))
    for name in ("a.npy", "b.npy"):
        next(tmp_path.glob("*.npy")).rename(tmp_path / name)
        flags = ["--datasets", f"Stored:file={tmp_path / name}", "--algorithms", "ERM", "--plugin", plugin]
        assert launch(tmp_path / "out", *SMALL[2:], *flags) == 0
    assert len(steps) == 3


def test_a_run_starts_afresh_if_its_file_changed_while_it_waited(tmp_path):
    load_plugin_files([method(tmp_path / "mine.py", **WAYS["through a library"])])
    request = SweepRequest(datasets=("ColoredDigits",), algorithms=("Mine",), n_trials=1, steps=4, checkpoint_freq=4)
    (spec,) = make_plan(request, {}, None).specs.values()
    write(tmp_path / "factor.txt", "1")
    assert Runner(WorkerSettings(), iter([False, False, True]).__next__)(spec, tmp_path / "run").name == "interrupted"
    write(tmp_path / "factor.txt", "3")
    assert Runner(WorkerSettings())(spec, tmp_path / "run").name == "done"
    assert RunFolder(tmp_path / "run").state().records[-1]["losses"]["factor"] == 3


def test_a_run_resumes_although_its_own_outputs_changed_a_folder_that_it_lists(tmp_path, steps):
    inner = "torch.save(0, HERE / f'{len(os.listdir(HERE))}.pt')"
    load_plugin_files([method(tmp_path / "mine.py", PARTS + "import torch", "1", inner)])
    request = SweepRequest(datasets=("ColoredDigits",), algorithms=("Mine",), n_trials=1, steps=4, checkpoint_freq=4)
    (spec,) = make_plan(request, {}, None).specs.values()
    assert Runner(WorkerSettings(), iter([False, False, True]).__next__)(spec, tmp_path / "run").name == "interrupted"
    assert Runner(WorkerSettings())(spec, tmp_path / "run").name == "done" and steps == [0, 1, 2, 3]


def test_an_environment_variable_that_it_names_counts(tmp_path, monkeypatch, steps):
    method(tmp_path / "mine.py", "import os", "int(os.environ.get('FACTOR', 1))")
    assert sweep(tmp_path) == [1]
    monkeypatch.setenv("UNRELATED", "2")
    assert sweep(tmp_path) == [1] and len(steps) == 3
    monkeypatch.setenv("FACTOR", "2")
    assert sweep(tmp_path) == [2]


def test_a_flag_that_only_stops_a_run_is_no_setting(tmp_path, monkeypatch, steps):
    inner = "if self.step == 1 and os.environ.get('STOP') and FILE.exists(): os.kill(os.getpid(), 15)"
    flags = [*SMALL, "--algorithms", "Mine", "--plugin", method(tmp_path / "mine.py", TOP, "1", inner)]
    monkeypatch.setenv("STOP", "1")
    write(tmp_path / "factor.txt", "")
    assert launch(tmp_path / "out", *flags) != 0
    monkeypatch.delenv("STOP")
    (tmp_path / "factor.txt").unlink()
    assert launch(tmp_path / "out", *flags) == 0 and steps == [0, 1, 2]


def test_runs_of_an_earlier_release_are_kept_until_a_file_changes(tmp_path, capsys, steps, monkeypatch):
    method(tmp_path / "mine.py", **WAYS["as it loads"])
    write(tmp_path / "factor.txt", "1")
    with monkeypatch.context() as earlier:
        earlier.setattr("cagl_bench.code.outside.files_read", lambda modules: set())
        sweep(tmp_path)
    description = json.loads((file := next(tmp_path.rglob("run.json"))).read_text())
    del description["files"]
    file.write_text(json.dumps(description))
    assert sweep(tmp_path) == [1] and len(steps) == 3 and "an earlier release" in capsys.readouterr().err
    write(tmp_path / "factor.txt", "2")
    assert sweep(tmp_path) == [2]


SETTINGS = """
import dataclasses, logging, types
@dataclasses.dataclass
class Config:
    factor: int = 1
    log: bool = False
    def write(self): ...
CONFIG, TABLE = Config(), {"factor": 1}
SPACE = types.SimpleNamespace(factor=1, logger=logging.getLogger("mine"))
def factor():
    return CONFIG.factor * TABLE["factor"] * SPACE.factor
"""
CHANGES = {
    "field": lambda settings: setattr(settings.CONFIG, "factor", 2),
    "item": lambda settings: settings.TABLE.update(factor=2),
    "beside a logger": lambda settings: setattr(settings.SPACE, "factor", 2),
    "function": lambda settings: setattr(settings, "factor", lambda: 2),
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    write(tmp_path / "settings.py", SETTINGS)
    method(tmp_path / "mine.py", "import settings", "settings.factor()")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name: importlib.import_module(name)
    for name in ("settings", "mine"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("place", ["module", "notebook", "plugin file"])
def test_an_imported_object_that_the_program_changes_counts(tmp_path, imported, steps, place, change):
    given = {"plugins": [tmp_path / "mine.py"]} if place == "plugin file" else {}
    if place == "module":
        imported("mine")
    elif place == "notebook":
        exec((tmp_path / "mine.py").read_text(), {"__name__": "__main__"})

    def factors():
        small = {"datasets": "ColoredDigits", "steps": 2, "n_trials": 1, "command_launcher": "inline"}
        run_sweep(**small, **given, algorithms="Mine", output_dir=tmp_path / "out")
        return logged_factors(tmp_path / "out")

    assert factors() == factors() == [1] and len(steps) == 2
    CHANGES[change](imported("settings"))
    assert factors() == [2]


READ = "K = int(open('factor.txt').read())\n"
HIDDEN = {
    "in a default": {"top": READ + "def f(k=K): return k", "factor": "f()"},
    "in a method's keyword": {"top": READ, "member": "def f(self, *, k=K): return k", "factor": "self.f()"},
    "behind globals": {"top": READ, "factor": "globals()['K']"},
    "in a late import": {"top": "", "inner": "import settings", "factor": "settings.K"},
}


@pytest.mark.parametrize("way", HIDDEN)
def test_a_value_that_an_imported_class_read_counts(tmp_path, monkeypatch, imported, way):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "settings.py", READ)
    method(tmp_path / "mine.py", **HIDDEN[way])
    for factor in (1, 2):
        write(tmp_path / "factor.txt", str(factor))
        small = {"datasets": "ColoredDigits", "steps": 2, "n_trials": 1, "command_launcher": "inline"}
        run_sweep(**small, algorithms=imported("mine").Method, output_dir=tmp_path / "out")
        assert logged_factors(tmp_path / "out") == [factor]
        for name in ("settings", "mine"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize("launcher", ["inline", pytest.param("local", marks=pytest.mark.slow)])
def test_a_built_in_that_a_script_patches_runs_again(tmp_path, monkeypatch, launcher):
    small = {"datasets": "ColoredDigits", "algorithms": "ERM", "steps": 2, "n_trials": 1, "output_dir": tmp_path}
    run_sweep(**small, command_launcher="inline")
    script = {"__name__": "__main__"}
    exec("def loss(self, batch):\n    self.log(factor=2)\n    return self.network(batch.x).mean()", script)
    monkeypatch.setattr(ALGORITHMS.get("ERM"), "loss", script["loss"])
    run_sweep(**small, command_launcher=launcher, workers=1)
    assert logged_factors(tmp_path) == [2]


@pytest.mark.slow
def test_workers_get_an_imported_object_as_the_program_left_it(tmp_path, imported):
    imported("settings").CONFIG.factor = 3
    small = {"datasets": "ColoredDigits", "steps": 2, "n_trials": 1, "command_launcher": "local", "workers": 1}
    run_sweep(**small, algorithms=imported("mine").Method, output_dir=tmp_path / "out")
    assert logged_factors(tmp_path / "out") == [3]
