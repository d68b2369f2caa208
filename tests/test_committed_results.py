"""The tables in the README, docs/ and results/ are what the committed records give."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
refresh = runpy.run_path(ROOT / "results" / "refresh.py")


@pytest.mark.parametrize("page", refresh["PAGES"], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_generated_table_equals_its_records(page):
    text = page.read_text("utf-8")
    assert text.count("<!-- end -->") == text.count("<!-- collect_results")
    assert text.count("<!-- end -->") == len(refresh["BLOCK"].findall(text))
    assert text == refresh["refreshed"](text), "run `make tables`"


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in ROOT.glob("results/*/sweep.json")), ids=lambda p: p.name
)
def test_every_result_has_its_sweep_file_and_its_table(folder):
    text = (folder / "table.md").read_text("utf-8")
    assert f"<!-- collect_results --input_dir results/{folder.name} " in text
    assert "sweep launch" in text


def test_a_changed_figure_is_noticed():
    text = (ROOT / "results" / "cmnist" / "table.md").read_text("utf-8")
    assert refresh["refreshed"](text.replace(" ± ", " ± 1")) != text.replace(" ± ", " ± 1")
