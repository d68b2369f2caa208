"""Charts from Python and from the command line."""

import json
import re
import statistics
from xml.etree import ElementTree

import pytest
from helpers import collect, csv_rows
from PIL import Image
from simulated_sweep import AWKWARD_NAMES, write_sweep

from cagl_bench import UserError, load_charts, load_results

LEVELS = {"ERM": 0.5, "LfF": 0.8}
GROUPS = {"classes": ["gull", "wren"], "contexts": ["land", "water"], "current": True}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"), LEVELS, draws=3, noise=0.05, **GROUPS)


@pytest.fixture(scope="module")
def charts(sweep):
    return load_charts(sweep)


def data(chart):
    return [row for row in chart.data["values"] if row["method"] == "LfF"]


def test_curves_and_maps_are_of_the_selected_runs(sweep, charts):
    chosen = load_results(sweep).query("algorithm == 'LfF'")
    rows = data(charts.curves())
    marks = [(row["trial"], row["draw"], row["x"], row["mean"]) for row in rows if "trial" in row]
    assert marks == [(run.trial, run.draw, run.step, round(run.acc, 1)) for run in chosen.itertuples()]

    records = [list(map(json.loads, (sweep / run / "results.jsonl").read_text().splitlines())) for run in chosen.run]
    last = [100 * run[-1]["metrics"]["test"]["acc"] for run in records]
    (end,) = (row for row in rows if row["x"] == 400 and "part" in row)
    assert [end["low"], end["mean"], end["high"]] == [round(f(last), 1) for f in (min, statistics.fmean, max)]

    at = [next(r for r in run if r["step"] == step) for run, step in zip(records, chosen.step, strict=True)]
    square = next(r for r in data(charts.groups(methods="LfF")) if (r["class"], r["context"]) == ("gull", "water"))
    assert square["mean"] == round(100 * statistics.fmean(r["metrics"]["test"]["group_acc"][0][1] for r in at), 1)
    assert square["count"] == 110


def test_the_search_is_drawn_as_the_rule_would_have_gone(sweep, charts):
    frame = load_results(sweep, selection=None).query("algorithm == 'LfF'")
    scores = frame.pivot(index=["trial", "draw", "step"], columns="split", values="acc")
    expected = []
    for n in (1, 2, 3):
        within = scores.query(f"draw < {n}")
        expected.append(round(within.test[within.val.groupby("trial").idxmax()].mean(), 1))
    assert [row["mean"] for row in data(charts.budget())] == expected
    assert expected[-1] == round(float(csv_rows(sweep)[1]["mean"]), 1)

    dots = {(row["trial"], row["draw"]): row["mean"] for row in data(charts.hparams(methods="LfF", name="lr"))}
    assert dots == scores.val.groupby(["trial", "draw"]).max().round(1).to_dict()


def texts_of(chart, file):
    chart.save(file)
    return list(ElementTree.parse(file).getroot().itertext())


def test_axes_name_each_draw_once_and_round_no_lone_score(charts, tmp_path):
    texts = texts_of(charts.budget(), tmp_path / "budget.svg")
    assert texts[: texts.index("Draws tried")] == ["1", "2", "3"]
    one_run = load_charts(write_sweep(tmp_path / "one", {"ERM": 0.703}, trials=1, noise=0))
    texts = texts_of(one_run.ranking(), tmp_path / "ranking.svg")
    assert texts[: texts.index("Test acc, %")] == ["70.3"]


def test_charts_keep_their_width_side_by_side(charts, tmp_path):
    charts.hparams(methods="LfF").save(file := tmp_path / "hparams.svg")
    lefts = [float(x) for x in re.findall(r'<path transform="translate\(([^,]+),', file.read_text())]
    assert min(lefts) >= 0 and max(lefts) > 300


def test_a_method_has_one_colour_whether_or_not_it_leads(sweep, charts):
    behind = load_charts(sweep, metric="ece")
    assert {row["slot"] for one in (charts, behind) for row in data(one.curves())} == {1}


def test_a_chart_shows_in_a_notebook_and_names_stay_text(tmp_path):
    names = [*AWKWARD_NAMES[1:], "</script><b>"]
    write_sweep(tmp_path, dict.fromkeys(names, 0.5), trials=1, dataset=names[0], **GROUPS)
    chart = load_charts(tmp_path).ranking()
    assert "</script><b>" not in chart._repr_mimebundle_()["text/html"]
    chart.save(tmp_path / "ranking.svg")
    texts = {
        text.replace("\N{ZERO WIDTH SPACE}", "")
        for text in ElementTree.parse(tmp_path / "ranking.svg").getroot().itertext()
    }
    assert {*names, f"{names[0]} 99: ranking"} <= texts


def test_the_command_writes_each_format(sweep, tmp_path):
    flags = ["--rows", "LfF=Ours", "--charts", tmp_path]
    assert collect(sweep, *flags, "--chart_kinds", "budget", "--chart_format", "svg", "png", "pdf") == 0
    pdf, png, svg = sorted(tmp_path.glob("ColoredMNIST-99-search-budget-test_val-acc.*"))
    assert pdf.read_bytes().startswith(b"%PDF") and "Ours" in ElementTree.parse(svg).getroot().itertext()
    with Image.open(png) as picture:
        assert picture.width > 1000


def test_a_chart_that_cannot_be_drawn_says_why(sweep, charts):
    with pytest.raises(UserError, match="several numeric settings"):
        charts.settings()
    with pytest.raises(UserError, match="LfF"):
        charts.curves(methods=["LfG"])
    with pytest.raises(UserError, match="a rule that chooses among them"):
        load_charts(sweep, selection="last").budget()
