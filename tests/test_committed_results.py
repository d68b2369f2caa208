"""The tables in results/ say what their records give."""

import re
from pathlib import Path

import pytest

from cagl_bench.results.loading import load_folders
from cagl_bench.results.scores import View
from cagl_bench.results.tables import build_tables

RESULTS = Path(__file__).resolve().parents[1] / "results"


@pytest.mark.parametrize("folder", sorted(path.parent for path in RESULTS.glob("*/sweep.json")), ids=lambda p: p.name)
def test_every_score_stands_in_its_row(folder):
    text = (folder / "table.md").read_text(encoding="utf-8")
    tables = build_tables(load_folders([folder]), View(re.search(r"Selection: (\w+)", text)[1]))
    scores = [(row.label, score.text("std")) for table in tables for row in table.rows for score in row.scores.values()]
    assert any(score for _, score in scores)
    for label, score in scores:
        assert any(line.startswith(f"| {label}") and score in line for line in text.splitlines()), (label, score)
