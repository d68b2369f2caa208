"""The manual's code blocks, and running its commands."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import launch

from cagl_bench import collect_results, data, train

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"))


def run_commands(page, capsys):
    for line in "".join(blocks(page, "sh")).splitlines():
        command, _, target = line.partition(" > ")
        short = [] if "best.toml" in command else ["--steps", "2", "--checkpoint_freq", "2"]
        capsys.readouterr()
        match shlex.split(command):
            case ["python", "-m", "cagl_bench.sweep", "launch", *flags, "--output_dir", output_dir]:
                code = launch(output_dir, *flags, *short)
            case ["python", "-m", "cagl_bench.train", *flags]:
                code = train.main([*flags, *short])
            case ["python", "-m", "cagl_bench.data", *flags]:
                code = data.main(flags)
            case ["collect_results", *flags]:
                code = collect_results.main(flags)
            case _:
                pytest.fail(f"cannot run {line}")
        assert code == 0, line
        if target:
            Path(target).write_text(capsys.readouterr().out)
