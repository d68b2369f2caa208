"""What rows were given, who competes with whom, and metrics where lower is better."""

import csv
import io
from pathlib import Path

from cagl_bench.report.additions import Additions
from cagl_bench.report.printing import report
from cagl_bench.report.sheets import table_notes
from cagl_bench.results.runs import Results, Run
from cagl_bench.results.scores import TableView
from cagl_bench.results.tables import build_tables
from cagl_bench.store.plan import Cell, PlannedRun
from cagl_bench.store.run_folder import RunState

RECIPE = {
    "network": "linear",
    "pretrained": False,
    "steps": 1,
    "batch_size": 8,
    "batches": "pooled",
    "batch_norm": "live",
}


def row(name, value, draws=1, lacking=(), **fields):
    runs = []
    for trial in range(3):
        for draw in range(draws):
            scores = dict.fromkeys(("acc", "worst_group_acc", "ece"), value * (1 + trial / 100))
            if (trial, draw) in lacking:
                del scores["ece"]
            state = RunState("done", records=({"step": 1, "metrics": {"val": scores, "test": scores}},))
            runs.append(Run(PlannedRun(f"{name}/{trial}/{draw}", draw, trial), Path(), (state, {})))
    fields = {"options": {"features": "dinov2"}, "contexts": ["land", "water"], "recipe": RECIPE} | fields
    cell = Cell("Waterbirds", "", name, name, name, [run.plan for run in runs], **fields)
    cell.metric = cell.select_by = "worst_group_acc"
    return cell, runs


def cells(rows, view=None, **additions):
    text = report(Results("", rows), view or TableView(), "csv", Additions(**additions))
    return {line["algorithm"]: line for line in csv.DictReader(io.StringIO(text))}


def test_only_rows_that_were_given_the_same_compete():
    rows = [row("ERM", 0.5), row("JTT", 0.6), row("Searched", 0.7, draws=2)]
    rows += [row("DFR", 0.9, supervision=["validation_context", "validation"])]
    rows += [row("Balanced", 0.8, overrides={"batches": "per_domain"})]
    (table,) = build_tables(Results("", rows), TableView())
    assert table.best("") == {"JTT"} and table.rows[3].marks == "¶‖"
    assert all(
        words in " ".join(table_notes(table)) for words in ("selected with context labels", "per_domain balances")
    )
    found = cells(rows, compare="ERM")
    assert [line["rank_among_equals"] for line in found.values()] == ["2.0", "1.0", "", "", ""]
    given = [found["DFR"][key] for key in ("context_labels", "validation_pictures", "pretrained", "draws")]
    assert given == ["validation selection", "fitted selection", "frozen", "1"]
    assert cells(rows, TableView("last"))["ERM"]["context_labels"] == ""


def test_the_lower_value_wins_where_lower_is_better():
    rows, view = [row("ERM", 0.5), row("JTT", 0.2)], TableView(metric="ece")
    assert build_tables(Results("", rows), view)[0].best("") == {"JTT"}
    found = cells(rows, view, compare="ERM")["JTT"]
    assert (found["verdict"], found["mean_rank"]) == ("better", "1.0")


def test_a_trial_with_a_draw_that_never_recorded_the_metric_does_not_count():
    found = cells([row("ERM", 0.5, draws=2, lacking=[(1, 0)])], TableView(select_by="ece"))["ERM"]
    assert found["n"] == "2" and "never recorded ece" in found["warnings"]


def test_a_published_figure_names_its_metric_and_both_backbones():
    found = cells([row("GroupDRO", 0.9)], published=True)["GroupDRO"]
    assert (found["published_mean"], found["published_metric"]) == ("91.4", "worst_group_acc")
    assert "frozen dinov2, not a fine-tuned ResNet-50" in found["published_differs"]
    assert "selection" not in found["published_differs"] and "metric" not in found["published_differs"]
    demo = cells([row("GroupDRO", 0.9, options={"features": "resnet50"})], published=True)["GroupDRO"]
    assert demo["published_mean"] == "86.0" and "backbone" not in demo["published_differs"]
