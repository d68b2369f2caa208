"""Rewrites every generated table in the README, docs/ and results/ from the committed records.

A table stands between `<!-- collect_results FLAGS -->` and `<!-- end -->`. With ` | table N` after the flags, it is the
Nth table alone, without its title and notes. `<!-- context_bias FOLDER -->` gives a folder's scores beside the K of
its `context-bias.csv`, which `analyze context` wrote.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

import pandas as pd

from cagl_bench import collect_results
from cagl_bench.results.formats import as_markdown
from cagl_bench.results.loading import load_folders
from cagl_bench.results.scores import View
from cagl_bench.results.sheets import Entry, score_sheet
from cagl_bench.results.tables import build_tables

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("results/*/*.md")])
BLOCK = re.compile(r"(?m)^(<!-- (collect_results|context_bias) (.+?)(?: \| table (\d+))? -->\n)(?s:.*?)^(<!-- end -->)")


def collected(flags: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if collect_results.main([*shlex.split(flags), "--format", "markdown"]):
            raise SystemExit(f"collect_results {flags} failed")
    return output.getvalue()


def scores_with_context_bias(folder: Path) -> str:
    (table,) = build_tables(load_folders([folder]), View())
    biases = pd.read_csv(folder / "context-bias.csv").query("contexts == 'fresh'")
    sheet = score_sheet(table)
    sheet.header += ["K", "Hinge risk"]
    for row, entries in zip(table.rows, sheet.rows, strict=True):
        (score,) = row.scores.values()
        trials = biases[biases.algorithm == row.label]
        if sorted(trials.trial) != sorted(score.values):
            raise SystemExit(f"{folder}/context-bias.csv and the records hold different trials of {row.label}")
        entries += [Entry(mean_and_spread(values)) for values in (trials.K, trials.risk)]
    return as_markdown(sheet) + "\n"


def mean_and_spread(values: pd.Series) -> str:
    return f"{values.mean():.2f}" + (f" ± {values.std(ddof=0):.2f}" if len(values) > 1 else "")


def filled(block: re.Match[str]) -> str:
    opening, kind, arguments, table, closing = block.groups()
    with contextlib.chdir(ROOT):
        text = collected(arguments) if kind == "collect_results" else scores_with_context_bias(Path(arguments))
    text = re.findall(r"(?m)(?:^\|.*\n)+", text)[int(table) - 1] if table else text
    return f"{opening}\n{text.strip()}\n\n{closing}"


def refreshed(text: str) -> str:
    return BLOCK.sub(filled, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
