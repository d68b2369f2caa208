"""Rewrites every generated table in the README, docs/ and results/ from the committed records.

A table stands between `<!-- collect_results FLAGS -->` and `<!-- end -->`. With ` | table N` after the flags, it is the
Nth table alone, without its title and notes. In place of `collect_results` may stand the name of one of SUMMARIES.
"""

import contextlib
import io
import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from cagl_bench import collect_results
from cagl_bench.report.formats import as_markdown
from cagl_bench.report.sheets import SheetEntry, score_sheet
from cagl_bench.results.loading import load_folders
from cagl_bench.results.score_table import ScoreRow
from cagl_bench.results.scores import Score, TableView
from cagl_bench.results.supervision import MARKS
from cagl_bench.results.tables import build_tables

ROOT = Path(__file__).resolve().parents[1]
RULES = ("last", "blind", "test_val")
OF_A_CELL = MARKS["scene"][0] + "§"
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("results/*/*.md")])


def collected(flags: str, form: str = "markdown") -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if collect_results.main([*shlex.split(flags), "--format", form]):
            raise SystemExit(f"collect_results {flags} failed")
    return output.getvalue()


def scores_with_context_bias(folder: str | Path) -> str:
    """A folder's scores beside the K of its `context-bias.csv`, which `analyze context` wrote."""
    (table,) = build_tables(load_folders([Path(folder)]), TableView())
    biases = pd.read_csv(Path(folder, "context-bias.csv")).query("contexts == 'fresh'")
    sheet = score_sheet(table)
    sheet.header += ["K", "Hinge risk"]
    for row, entries in zip(table.rows, sheet.rows, strict=True):
        (score,) = row.scores.values()
        trials = biases[biases.algorithm == row.label]
        if sorted(trials.trial) != sorted(score.values):
            raise SystemExit(f"{folder}/context-bias.csv and the records hold different trials of {row.label}")
        for values in (trials.K, trials.risk):
            entries.append(SheetEntry(Score(dict(enumerate(values)), len(values), digits=2).text("std")))
    return as_markdown(sheet) + "\n"


def scores(folder: str, rule: str) -> dict[tuple[str, str], Score]:
    """By data set and row."""
    tables = build_tables(load_folders([Path(folder)]), TableView(rule))
    return {
        (f"{table.title} {setting}".strip(), row.label): row.scores[setting]
        for table in tables
        for row in table.rows
        for setting in row.cells
    }


def markdown(columns: dict[str, dict[str, str]], corner: str) -> str:
    frame = pd.DataFrame(columns).fillna("").rename_axis(corner)
    return frame.to_markdown(tablefmt="github", disable_numparse=True) + "\n"


def marked(row: ScoreRow, score: Score) -> tuple[str, str]:
    """The row's name and the cell's text. The marks that can differ between data sets go with the cell."""
    own = "".join(mark for mark in row.marks if mark in OF_A_CELL)
    shared = "".join(mark for mark in row.marks if mark not in f"*{OF_A_CELL}")
    return f"{row.label} {shared}".strip(), f"{score.counted_text('std')} {own}".strip()


def by_rule(*words: str) -> str:
    """Folders under several rules, side by side, with held-out domains averaged.

    The words are the folders, the rules and any rows to show.
    """
    folders = [word for word in words if word.startswith("results/")]
    rules = [word for word in words if word in RULES] or RULES
    shown, columns = set(words) - {*folders, *rules}, defaultdict[str, dict[str, str]](dict)
    for folder, rule in itertools.product(folders, rules):
        for table in build_tables(load_folders([Path(folder)]), TableView(rule)):
            for row, setting in itertools.product(table.rows, [table.average] if table.average else table.columns):
                if setting in row.scores and (row.label in shown or not shown):
                    title = f"{table.title} {'' if table.average else setting}".strip() + f", `{rule}`" * (
                        len(rules) > 1
                    )
                    columns[title].update([marked(row, row.scores[setting])])
    if unknown := shown - {row.split()[0] for column in columns.values() for row in column}:
        raise SystemExit(f"{folders} have no row {unknown}")
    return markdown(columns, "Algorithm")


def by_dataset(folder: str) -> str:
    columns = defaultdict[str, dict[str, str]](dict)
    for (data, row), score in scores(folder, "blind").items():
        columns[row][data] = score.counted_text("std")
    return markdown(columns, "Data set")


def halving(halved_folder: str, full_folder: str) -> str:
    halved, full = scores(halved_folder, "test_val"), scores(full_folder, "test_val")
    columns = defaultdict[str, dict[str, str]](dict)
    for pair, score in halved.items():
        columns["Points gained by halving"][", ".join(pair)] = f"{score.mean - full[pair].mean:+.1f}"
        columns["Steps spent"][", ".join(pair)] = f"{score.cost.steps / full[pair].cost.steps:.1%}"
    return markdown(columns, "Data set and algorithm")


def reruns(*folders_and_rules: str) -> str:
    """How near each row's cells come to their published figures."""
    flags = zip(folders_and_rules[::2], folders_and_rules[1::2], strict=True)
    texts = (collected(f"--input_dir {folder} --selection {rule} --published", "csv") for folder, rule in flags)
    cells = pd.concat(pd.read_csv(io.StringIO(text)) for text in texts).dropna(subset=["mean", "published_mean"])
    columns = defaultdict[str, dict[str, str]](dict)
    for names, row in cells.groupby(["dataset", "algorithm"], sort=False):
        name, gaps = ", ".join(map(str, names)), row["mean"] - row.published_mean
        columns["Cells"][name] = str(len(row))
        columns["Trials"][name] = " or ".join(map(str, sorted(set(row.n))))
        columns["Gap"][name] = " to ".join(dict.fromkeys(f"{gap:+.1f}" for gap in (gaps.min(), gaps.max())))
    return markdown(columns, "Data set and row")


SUMMARIES: dict[str, Callable[..., str]] = {
    "context_bias": scores_with_context_bias,
    **{summary.__name__: summary for summary in (by_rule, by_dataset, halving, reruns)},
}
KINDS = "|".join(["collect_results", *SUMMARIES])
BLOCK = re.compile(rf"(?m)^(<!-- ({KINDS}) (.+?)(?: \| table (\d+))? -->\n)(?s:.*?)^(<!-- end -->)")


def filled(block: re.Match[str]) -> str:
    opening, kind, arguments, table, closing = block.groups()
    with contextlib.chdir(ROOT):
        text = collected(arguments) if kind == "collect_results" else SUMMARIES[kind](*arguments.split())
    text = re.findall(r"(?m)(?:^\|.*\n)+", text)[int(table) - 1] if table else text
    return f"{opening}\n{text.strip()}\n\n{closing}"


def refreshed(text: str) -> str:
    return BLOCK.sub(filled, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
