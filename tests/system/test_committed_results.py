"""The tables in the README, docs/ and results/ are what the committed records give."""

import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2]
refresh = runpy.run_path(ROOT / "results" / "refresh.py")


@pytest.mark.parametrize("page", refresh["PAGES"], ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.slow
def test_every_generated_table_equals_its_records(page):
    text = page.read_text("utf-8")
    assert text.count("<!-- end -->") == len(re.findall(f"<!-- ({refresh['KINDS']})", text))
    assert text.count("<!-- end -->") == len(refresh["BLOCK"].findall(text))
    assert text == refresh["refreshed"](text), "run `make tables`"


@pytest.mark.parametrize("plan", sorted(ROOT.glob("results/**/sweep.json")), ids=lambda path: path.parent.name)
def test_every_result_has_its_sweep_file_and_its_table(plan):
    folder = plan.parent.relative_to(ROOT)
    text = ROOT.joinpath(*folder.parts[:2], "table.md").read_text("utf-8")
    assert re.search(f"<!-- (collect_results --input_dir|context_bias) {folder.as_posix()} ", text)
    assert "sweep launch" in text


def test_a_changed_figure_is_noticed():
    text = (ROOT / "results" / "bar-features" / "table.md").read_text("utf-8")
    assert refresh["refreshed"](text.replace(" ± ", " ± 1")) != text.replace(" ± ", " ± 1")


def test_the_context_bias_stands_beside_its_own_models(tmp_path):
    folder = shutil.copytree(ROOT / "results" / "all-methods", tmp_path / "copy")
    biases = pd.read_csv(folder / "context-bias.csv")
    biases.loc[(biases.algorithm == "LfF") & (biases.contexts == "fresh"), ["K", "risk"]] = 1.75, 1.95
    biases.to_csv(folder / "context-bias.csv", index=False)
    (line,) = [line for line in refresh["scores_with_context_bias"](folder).splitlines() if "1.75" in line]
    assert re.match(r"\| LfF +\|.*\| 1\.75.*\| 1\.95", line)

    biases[biases.algorithm != "LfF"].to_csv(folder / "context-bias.csv", index=False)
    with pytest.raises(SystemExit, match="different trials of LfF"):
        refresh["scores_with_context_bias"](folder)
