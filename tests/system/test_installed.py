"""The package as users get it: the docs' plugins in real sweeps, and installs from a wheel and from git."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import csv_rows, launch
from shortcut_pictures import FLAGS, write_set

from cagl_bench.testing import check_algorithm

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {"cagl_bench": "cagl_bench", **{name: f"cagl_{name}" for name in ("algorithms", "datasets", "sweeps")}}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The code blocks of docs/plugins.md, as files."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "plugins.md").read_text(), re.DOTALL)
    folder = tmp_path_factory.mktemp("examples")
    for name, block in zip(("smoothed", "second_look", "test_mine", "stripes", "wide"), blocks, strict=True):
        (folder / f"{name}.py").write_text(block)
    return folder


@pytest.mark.slow
def test_the_documented_plugins_keep_the_contract(examples, monkeypatch):
    assert len(check_algorithm("Smoothed", [examples / "smoothed.py"])) == 4
    monkeypatch.chdir(examples)
    exec((examples / "test_mine.py").read_text() + "test_my_plugin()", {})


def test_the_documented_data_set_and_network_train(examples, tmp_path):
    flags = ["--plugin", examples / "stripes.py", examples / "wide.py", "--hparams", '{"network": "wide"}']
    assert launch(tmp_path, *flags, "--datasets", "Stripes", "--algorithms", "ERM", "--n_trials", "1") == 0
    rows = csv_rows(tmp_path, metric="aligned_acc")
    assert [row["setting"] for row in rows] == ["99", "95"]
    assert all(float(row["mean"]) > 90 for row in rows)


def files_in(folder):
    return {file.relative_to(folder) for file in folder.rglob("*.*") if file.suffix not in (".pyc", ".md")}


def run(*command, **keywords):
    result = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_an_install_from_git_works_outside_the_checkout(tmp_path):
    """pip builds a wheel on the way."""
    copy, environment = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "runs", "build", "*.jsonl")
    )
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *words)
    package, offline = f"git+{copy.as_uri()}", ["--no-deps", "--no-index", "--no-build-isolation"]
    # A new environment that borrows the dependencies, but not the hook of the editable install.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    installed = next(environment.glob("lib/*/site-packages"))
    (installed / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    python = environment / "bin" / "python"
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, package, cwd=tmp_path)
    shutil.rmtree(copy)

    clean = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    assert str(environment) in run(python, "-c", "import cagl_algorithms as a; print(a.__file__)", **clean)
    cagl = environment / "bin" / "cagl"
    assert "IRMCon-IPW" in run(cagl, "sweep", "launch", "--workers", "1", "--n_trials", "1", **clean)
    erm, lff, irmcon = (float(row["mean"]) for row in csv_rows(tmp_path / "runs" / "quick"))
    assert min(lff, irmcon) >= erm + 4
    page = run(environment / "bin" / "collect_results", "--input_dir", "runs/quick", "--format", "html", **clean)
    assert "IRMCon-IPW" in page and "<script" in page
    write_set(tmp_path / "pictures")
    audit = ["pictures", "--output_dir", "audit", "--plugin", ROOT / "tests/support/shortcut_pictures.py", *FLAGS]
    assert "A shortcut was found." in run(python, "-m", "cagl_bench.audit", *audit, **clean)
    for folder, name in PACKAGES.items():
        assert files_in(ROOT / folder) == files_in(installed / name)
