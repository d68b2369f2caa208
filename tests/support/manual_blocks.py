"""The manual's code blocks, and running its commands."""

import re
import shlex
from pathlib import Path

from cagl_bench.commands import cagl

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"))


def run_line(line, capsys, run_flags=()):
    """In this process, in any of a command's spellings. Returns what it printed."""
    command, _, target = line.partition(" > ")
    words = shlex.split(re.sub(r"^(cagl |python -m cagl_bench\.)", "", command))
    if run_flags and words[0] in ("sweep", "train"):
        words += [*run_flags, *(["--command_launcher", "inline"] if words[0] == "sweep" else [])]
    capsys.readouterr()
    code, printed = cagl.main(words), capsys.readouterr()
    assert code == 0, f"{line}: {printed.err}"
    if target:
        Path(target).write_text(printed.out, "utf-8")
    return printed.out


def run_commands(page, capsys, having=""):
    """Those of its shell blocks' lines that match `having`, with shorter runs."""
    for line in "".join(blocks(page, "sh")).splitlines():
        if re.search(having, line):
            short = [] if "best.toml" in line else ["--steps", "2", "--checkpoint_freq", "2"]
            run_line(line, capsys, ["--device", "cpu", *short])
