"""`make gpu-check` says that it skipped where there is no GPU, and its timings work."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"


def test_without_a_gpu_it_says_that_it_skipped(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", [SCRIPT.name])
    monkeypatch.syspath_prepend(SCRIPT.parent)
    assert runpy.run_path(str(SCRIPT))["main"]() == 0
    assert capsys.readouterr().out == "SKIPPED: torch sees no CUDA device, so nothing was checked or timed.\n"


@pytest.mark.slow
def test_the_rehearsal_takes_every_way_to_the_same_loss():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, SCRIPT, "--rehearse"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    losses = [line.split("|")[-2] for line in done.stdout.splitlines() if line.startswith(("| images", "| prefetched"))]
    assert len(losses) == 3 and len(set(losses)) == 1
    assert done.stdout.endswith("it says nothing about a GPU.\n")
