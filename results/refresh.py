"""Rewrites every generated table in the README, docs/ and results/ from the committed records.

A table stands between `<!-- collect_results FLAGS -->` and `<!-- end -->`. With ` | table N` after the flags, it is the
Nth table alone, without its title and notes.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

from cagl_bench import collect_results

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("results/*/*.md")])
BLOCK = re.compile(r"(?m)^(<!-- collect_results (.+?)(?: \| table (\d+))? -->\n)(?s:.*?)^(<!-- end -->)")


def generated(flags: str, table: str | None) -> str:
    with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()) as output:
        if collect_results.main([*shlex.split(flags), "--format", "markdown"]):
            raise SystemExit(f"collect_results {flags} failed")
    return re.findall(r"(?m)(?:^\|.*\n)+", output.getvalue())[int(table) - 1] if table else output.getvalue()


def refreshed(text: str) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{generated(block[2], block[3]).strip()}\n\n{block[4]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
