"""What a run's identity holds of code and settings, and what it leaves out."""

import dataclasses
import importlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import csv_rows, launch, start
from small_plugins import SMALL, logged_factors, method, write

from cagl_bench import get_algorithm_class, hparam, log_uniform
from cagl_bench.code import built_ins
from cagl_bench.code.built_ins import is_ours
from cagl_bench.code.module_files import ModuleFile, is_library
from cagl_bench.code.syntax import read_syntax
from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest
from cagl_bench.loading.plugin_files import load_plugin_files
from cagl_bench.plugin.registry import ALGORITHMS, REGISTRIES
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.store.spec import RunSpec
from cagl_bench.training import provenance
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings

ROOT = Path(__file__).resolve().parents[2]
NETWORK = """
from torch import nn
from cagl_bench import register_network

@register_network("mine")
def mine(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, {width}))
"""


def planned(*algorithms, hparams=None, **request):
    request = SweepRequest(datasets=("ColoredDigits",), algorithms=algorithms, **{"n_trials": 1, **request})
    return make_plan(request, hparams or {}, None)


def test_the_record_of_the_built_ins_is_current():
    present = {}
    for package in built_ins.PACKAGES:
        folder = Path(importlib.import_module(package).__path__[0])
        for path in folder.rglob("*.py"):
            name = ".".join((package, *path.relative_to(folder).with_suffix("").parts)).removesuffix(".__init__")
            present[name] = read_syntax(path.read_text("utf-8")).hash
    assert present == built_ins.recorded_hashes(), (
        "A built-in has changed, so its stored runs are trained again. To release it, see CONTRIBUTING.md."
    )


def test_the_identities_of_the_releases_stay():
    expected = json.loads((ROOT / "tests" / "stored" / "identities.json").read_text())
    expected = {name: identity for name, identity in expected.items() if ALGORITHMS.get(name).version == 1}
    found = {spec.algorithm: spec.identity for spec in planned(*expected).specs.values()}
    assert found == expected


def test_a_built_in_that_came_after_the_release_gives_way_to_a_plugin():
    reserved = json.loads((ROOT / "tests" / "stored" / "registered.json").read_text())
    for kind, registry in REGISTRIES.items():
        newer = {name: entry for name, entry in registry.all().items() if name not in reserved.get(kind, [name])}
        assert [
            n for n, entry in newer.items() if is_ours(entry.__module__) and entry not in registry._replaceable
        ] == []


def test_a_table_says_when_a_plugin_has_taken_a_built_ins_name(tmp_path, capsys):
    assert (
        launch(
            tmp_path / "out", *SMALL, "--algorithms", "JTT", "--plugin", method(tmp_path / "m.py", "", "1", name="JTT")
        )
        == 0
    )
    assert "JTT is a plugin's algorithm here" in capsys.readouterr().out


def test_only_what_a_file_does_counts():
    plain = "def f(x):\n    return {'a': x + 1}\n"
    assert (
        read_syntax(plain).hash
        == read_syntax('"""Doc."""\r\ndef f( x ):  # why\n  "Doc."\n  return {\n"a": (x+1),\n}').hash
    )
    edits = [plain.replace(*change) for change in (("1", "2"), ("1", "1.0"), ("+", "-"), ("'a'", "a"), ("(x)", "(*x)"))]
    assert len({read_syntax(text).hash for text in (plain, *edits)}) == 6
    assert read_syntax("{a: b, **c}").hash != read_syntax("{**b, a: c}").hash


@pytest.mark.parametrize(
    ("top", "inner", "factor", "edited"),
    [
        ("import factors", "pass", "factors.FACTOR", "factors.py"),
        ("from middle import FACTOR", "pass", "FACTOR", "factors.py"),
        ("", "from factors import FACTOR", "FACTOR", "factors.py"),
        ("from kit import FACTOR", "pass", "FACTOR", "kit/inner.py"),
        ("from loose import inner", "pass", "inner.FACTOR", "loose/inner.py"),
        ("import importlib", "pass", "importlib.import_module('factors').FACTOR", "factors.py"),
    ],
)
def test_an_edited_import_runs_again_and_is_never_pooled(tmp_path, top, inner, factor, edited):
    write(tmp_path / "middle.py", "from factors import FACTOR")
    write(tmp_path / "kit" / "__init__.py", "from .inner import FACTOR")
    flags = [*SMALL, "--algorithms", "Mine", "--plugin", method(tmp_path / "mine.py", top, factor, inner)]
    for value, trials in ((1, 1), (2, 2)):
        write(tmp_path / edited, f"FACTOR = {value}")
        assert launch(tmp_path / "out", *flags, "--n_trials", trials) == 0
    assert logged_factors(tmp_path / "out") == [2, 2]


def test_comments_and_unrelated_files_outdate_nothing(tmp_path, steps):
    flags = [*SMALL, "--algorithms", "Mine", "--plugin", plugin := method(tmp_path / "mine.py")]
    write(tmp_path / "factors.py", "FACTOR = 1")
    launch(tmp_path / "out", *flags)
    write(tmp_path / "factors.py", "# One.\nFACTOR=1\n")
    write(tmp_path / "unrelated.py", "FACTOR = 2")
    write(plugin, '"""Mine."""\n' + plugin.read_text())
    launch(tmp_path / "out", *flags)
    assert len(steps) == 3


def test_two_plugins_never_get_each_others_helper(tmp_path, capsys):
    plugins = {name: method(tmp_path / name / "method.py", name=name) for name in ("alice", "bob")}
    for factor, name in enumerate(plugins):
        write(tmp_path / name / "factors.py", f"FACTOR = {factor}")
    assert launch(tmp_path / "both", *SMALL, "--algorithms", *plugins, "--plugin", *plugins.values()) == 2
    assert "two modules called 'factors'" in capsys.readouterr().err
    for factor, (name, plugin) in enumerate(plugins.items()):
        assert launch(tmp_path / name / "out", *SMALL, "--algorithms", name, "--plugin", plugin) == 0
        assert logged_factors(tmp_path / name / "out") == [factor]


def test_a_worker_gets_the_helpers_as_they_were_at_launch(tmp_path):
    helper = write(tmp_path / "factors.py", "FACTOR = 1")
    (plugin,) = load_plugin_files([method(tmp_path / "mine.py")])
    ((path, spec),) = planned("Mine", steps=2).specs.items()
    write(helper, "FACTOR = 2")
    load_plugin_files([tmp_path / "mine.py"])
    outcome = Runner(WorkerSettings())(spec, tmp_path / "other")
    assert outcome.name == "failed" and "algorithm Mine has changed since this run was planned" in outcome.cause

    plugin.load()
    assert Runner(WorkerSettings())(spec, tmp_path / path).name == "done"
    assert RunFolder(tmp_path / path).state().records[-1]["losses"]["factor"] == 1


@pytest.mark.parametrize(
    ("algorithm", "name"), [("ERM", "network"), ("IRMCon-IPW", "context_network"), ("Rebias", "weak_network")]
)
def test_a_plugin_network_counts_whichever_hyper_parameter_names_it(tmp_path, algorithm, name):
    paths = set()
    for width in (8, 512):
        load_plugin_files([write(tmp_path / "network.py", NETWORK.format(width=width))])
        paths |= planned(algorithm, hparams={name: "mine"}).specs.keys()
    assert len(paths) == 2


def test_a_network_that_a_plugin_names_in_its_code_counts(tmp_path):
    paths, user = set(), method(tmp_path / "mine.py", "", "1", "self.make_network(network='mine')")
    for width in (8, 512):
        load_plugin_files([write(tmp_path / "network.py", NETWORK.format(width=width)), user])
        paths |= planned("Mine").specs.keys()
    assert len(paths) == 2


def test_a_network_that_only_some_draws_use_outdates_the_whole_cell(tmp_path):
    sweep = write(tmp_path / "s.toml", 'algorithms = ["ERM"]\nn_hparams = 2\nsearch = {network = {choice = ["mine"]}}')
    for width, trials in ((8, 2), (9, 1)):
        network = write(tmp_path / "network.py", NETWORK.format(width=width))
        assert launch(tmp_path / "out", sweep, *SMALL, "--plugin", network, "--n_trials", trials) == 0
    assert csv_rows(tmp_path / "out")[0]["n"] == "1"


def test_an_added_field_counts_only_when_it_departs_from_the_old_behaviour():
    old = RunSpec("Tiny", {"ratio": 95}, "", "", "ERM", {"lr": 0.1})

    def new(option, value):
        added = {"added_options": [("views", 0)], "added_hparams": [("momentum", 0.9)]}
        return dataclasses.replace(
            old, options={"ratio": 95, "views": option}, hparams={"lr": 0.1, "momentum": value}, **added
        )

    assert new(0, 0.9).identity == old.identity
    assert len({old.identity, new(1, 0.9).identity, new(0, 0.5).identity}) == 3


def test_a_later_release_can_add_a_searched_hyper_parameter_to_a_built_in(tmp_path, monkeypatch, steps):
    @dataclasses.dataclass(frozen=True)
    class Later:
        smoothing: float = hparam(0.0, search=log_uniform(0.01, 0.1), added=True)

    launch(tmp_path, *SMALL, "--algorithms", "ERM", "--n_trials", 2)
    monkeypatch.setattr(get_algorithm_class("ERM"), "HParams", Later)
    launch(tmp_path, *SMALL, "--algorithms", "ERM")
    assert len(steps) == 2 * 3 and csv_rows(tmp_path)[0]["n"] == "2"


def test_a_new_version_of_a_built_in_outdates_its_runs_and_its_heirs(monkeypatch):
    before = planned("MMD", "CORAL", "ERM").specs
    monkeypatch.setattr(get_algorithm_class("MMD"), "version", 2)
    kept = before.keys() & planned("MMD", "CORAL", "ERM").specs.keys()
    assert [before[path].algorithm for path in kept] == ["ERM"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("cagl_algorithms/erm.py", "return ", "return -1 * "),
        ("cagl_bench/vision/backbones.py", "nn.ReLU(inplace=True)", "nn.Tanh()"),
    ],
)
def test_an_edited_built_in_runs_again(tmp_path, monkeypatch, file, old, new):
    for package, folder in (("cagl_bench", "cagl_bench"), ("cagl_algorithms", "algorithms")):
        shutil.copytree(ROOT / folder, tmp_path / package)
    flags = [*SMALL, "--algorithms", "ERM", "--steps", 20, "--n_trials", 2]
    launch(tmp_path / "out", *flags)
    before = csv_rows(tmp_path / "out")
    write(tmp_path / file, (tmp_path / file).read_text().replace(old, new))
    process = start("sweep", "launch", *flags, "--command_launcher", "inline", "--output_dir", "out", cwd=tmp_path)
    assert "superseded" in (said := process.communicate()[1]) and "2 to do" in said
    assert csv_rows(tmp_path / "out")[0]["mean"] != before[0]["mean"]


def test_a_run_records_what_made_it(tmp_path):
    launch(tmp_path, *SMALL, "--algorithms", "ERM")
    (made_by,) = RunFolder(next(tmp_path.glob("*/ERM/*"))).state().provenance
    assert made_by["code"].keys() == {
        "algorithm ERM",
        "data set ColoredDigits",
        "network mlp",
        "optimizer adam",
        "engine",
    }
    assert len({made_by["code"][label] for label in ("algorithm ERM", "network mlp", "engine")}) == 3
    assert {"cagl_bench", "python", "torch", "numpy", "pillow"} <= made_by["versions"].keys()
    assert made_by["hardware"]["device"] == "cpu"
    assert len((made_by["commit"] or "").removesuffix("-dirty")) == (40 if (ROOT / ".git").exists() else 0)


@pytest.mark.parametrize("length", ["[hparams]\nsteps = 7", "steps = 7", "[grid]\nsteps = [7, 8]"])
def test_a_length_in_the_flags_wins_over_the_files(tmp_path, steps, length):
    sweep = write(tmp_path / "s.toml", f'datasets = ["ColoredDigits"]\nalgorithms = ["ERM"]\nn_trials = 1\n{length}')
    assert launch(tmp_path / "out", sweep, "--hparams", '{"epochs": 2, "batch_size": 100000}') == 0
    assert steps == [0, 1] and len(csv_rows(tmp_path / "out")) == 1


def test_a_variants_name_hides_neither_its_values_nor_its_algorithm(tmp_path, capsys):
    variant = '[[variants]]\nalgorithm = "LfF"\nname = "{}"\nhparams = {{q = 0.31}}\n'
    assert (
        launch(tmp_path / "out", write(tmp_path / "s.toml", variant.format("LfF") + variant.format("ERM")), *SMALL) == 0
    )
    table = capsys.readouterr().out
    assert "Set by hand (LfF): q=0.31." in table and "Set by hand (ERM): algorithm=LfF, q=0.31." in table


def test_a_plugin_file_that_patches_a_built_in_counts_as_its_code(tmp_path, monkeypatch):
    before = planned("ERM").specs.keys()
    monkeypatch.setattr(erm := get_algorithm_class("ERM"), "loss", erm.loss)
    patch = "import cagl_bench\ncagl_bench.get_algorithm_class('ERM').loss = lambda self, batch: 0"
    load_plugin_files([write(tmp_path / "patch.py", patch)])
    assert before.isdisjoint(planned("ERM").specs)


def test_a_plugin_that_another_imports_is_loaded_once(tmp_path, capsys):
    first = method(tmp_path / "first.py", "print('loading')", "1", name="First")
    second = method(tmp_path / "second.py", "import first", "2", name="Second")
    assert launch(tmp_path / "out", *SMALL, "--algorithms", "First", "Second", "--plugin", first, second) == 0
    assert logged_factors(tmp_path / "out") == [1, 2] and capsys.readouterr().out.count("loading") == 1


def test_only_a_folder_of_installed_packages_makes_a_library():
    assert is_library(pytest.__file__) and is_library("/other/lib/python3.12/site-packages/numpy/__init__.py")
    assert not is_library("/home/me/my-packages/method.py") and not is_library("/home/me/old-site-packages/method.py")


def test_the_engines_hash_sees_its_code_and_none_of_its_prose(monkeypatch):
    def engine_with(old, new):
        file = ModuleFile.read("cagl_bench.sources.decode", str(ROOT / "cagl_bench/sources/decode.py"))
        assert old in file.source
        edited = file._replace(source=file.source.replace(old, new, 1))
        monkeypatch.setattr(provenance, "as_loaded", {file.name: edited}.get)
        return provenance._engine.__wrapped__()

    assert (
        engine_with("", "")
        == engine_with('"""', '"""Reworded,\n\nat length. ')
        != engine_with("import ", "import re, ")
    )


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_edited_checkout_is_not_taken_for_its_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "__file__", str(file := write(tmp_path / "a/b/provenance.py", "")))
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m first"):
        subprocess.run(["git", "-C", tmp_path, *words.split()], check=True, capture_output=True)
    clean = provenance.commit.__wrapped__()
    write(file, "edited = True")
    assert len(clean) == 40 and provenance.commit.__wrapped__() == f"{clean}-dirty"
