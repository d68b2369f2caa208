"""How `make` finds a Python, among stand-ins that install nothing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
PYTHON = """#!/bin/sh
case "$1 $2" in
  -c*) exec {real} -ISc "import sys; sys.version_info, sys.version = {version}, '{version}'; $2";;
  "-m venv") mkdir -p .venv/bin; touch .venv/pyvenv.cfg; cp "$0" .venv/bin/python
    {has_venv} && cp "$0" .venv/bin/pip;;
  "-m pip") echo installing for "{version}";;
esac
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "bin").mkdir()
    for tool in ("make", "rm", "mkdir", "touch", "cp"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    for name in ("Makefile", "setup.cfg"):
        shutil.copy(Path(__file__).parents[2] / name, tmp_path)
    return tmp_path


def install(folder, name, version, has_venv="true"):
    (folder / "bin" / name).write_text(PYTHON.format(real=sys.executable, version=version, has_venv=has_venv))
    (folder / "bin" / name).chmod(0o755)


def demo(folder, *words):
    path = {"PATH": str(folder / "bin")}
    done = subprocess.run(["make", "-s", "demo", *words], cwd=folder, env=path, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else done.stderr


def test_an_old_python_gives_way_to_a_newer_one_or_to_advice(folder):
    install(folder, "python3", (3, 9, 6))
    assert "Python 3.11 or later is needed" in demo(folder) and not (folder / ".venv").exists()
    subprocess.run([folder / "bin/python3", "-m", "venv"], cwd=folder, check=True)
    install(folder, "python3.12", (3, 12, 0))
    assert demo(folder) == "installing for (3, 12, 0)"


def test_the_environment_stays_until_another_python_is_named(folder):
    install(folder, "python3", (3, 11, 2))
    install(folder, "other", (3, 13, 0))
    assert [demo(folder), demo(folder)] == ["installing for (3, 11, 2)", ""]
    assert [demo(folder, "PYTHON=other"), demo(folder)] == ["installing for (3, 13, 0)", ""]


def test_a_missing_venv_module_is_named_and_another_python_takes_over(folder):
    install(folder, "python3", (3, 11, 2), has_venv="false")
    assert "apt install python3-venv" in demo(folder)
    install(folder, "other", (3, 13, 0))
    assert demo(folder, "PYTHON=other") == "installing for (3, 13, 0)"
