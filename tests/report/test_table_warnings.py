"""A table says what it is, with the same words in every format."""

import csv
import html
import io
import json
import shutil
import tomllib

import pytest
from helpers import collect, csv_rows
from simulated_sweep import fail_run, write_sweep

from cagl_bench import UserError, load_results
from cagl_bench.report.additions import Additions
from cagl_bench.report.best_hparams import best_hparams
from cagl_bench.report.formats import as_html, escape_markdown
from cagl_bench.report.latex import escape_latex
from cagl_bench.report.printing import report
from cagl_bench.report.sheets import score_sheet
from cagl_bench.results.loading import export, load_folders
from cagl_bench.results.scores import TableView
from cagl_bench.results.tables import build_tables
from cagl_bench.sources.dataset_text import split_dataset
from cagl_bench.store.plan import StoredPlan

TWO = {"ERM": 0.5, "LfF": 0.7}


def table(*folders, **view):
    (found,) = build_tables(load_folders(folders), TableView(**view))
    return found


def warned(folder, kind, **view):
    return {(w.row, w.setting): w.text for w in table(folder, **view).warnings if w.kind == kind}


def edit_runs(root, edit, which=slice(None)):
    for path in StoredPlan.read(root).run_paths()[which]:
        description = json.loads((root / path / "run.json").read_text())
        edit(description)
        (root / path / "run.json").write_text(json.dumps(description))


def record_code(root, which=slice(None), **code):
    edit_runs(root, lambda run: run.update(commit="c0ffee", code={"engine": "e", "data set X": "d", **code}), which)


def keep_runs(root, wanted):
    plan = StoredPlan.read(root)
    for cell in plan.cells:
        cell.runs = [run for run in cell.runs if wanted(cell, run)]
    plan.write(root)


def test_every_format_and_sheet_has_the_same_warnings(tmp_path):
    levels, notes = {**TWO, "Stuck": 0.1, "Dead": 0.5}, lambda row: ["Duplicate pictures: 3 <a_b>."] * (row == "LfF")
    write_sweep(tmp_path, levels, trials=2, data_notes=notes)
    record_code(tmp_path)
    record_code(tmp_path, slice(1), engine="other")
    fail_run(tmp_path, -1, "diverged: not finite")
    fail_run(tmp_path, -2, "out of memory")
    frame, results = load_results(tmp_path), load_folders([tmp_path])
    warnings = frame.attrs["warnings"]
    kinds = {"data", "mixed_code", "single_draw", "missing", "not_converged", "diverged", "failed"}
    assert {warning.kind for warning in warnings} == kinds and "Dead" not in set(frame.algorithm)
    texts, more = {warning.text for warning in warnings}, Additions(compare="ERM", selection_effect=True, test_bias=[5])
    for name, escape in (("text", str), ("markdown", escape_markdown), ("latex", escape_latex)):
        printed = report(results, TableView(), name, more)
        assert {printed.count(escape(text)) for text in texts} == {4}, name
    for page in (report(results, TableView(), "html"), as_html(score_sheet(table(tmp_path)))):
        assert "<a_b>" not in page and all(text in html.unescape(page) for text in texts)
    rows = list(csv.DictReader(io.StringIO(report(results, TableView(), "csv"))))
    assert ",".join(rows[0]) == (
        "dataset,setting,algorithm,selection,metric,mean,std,n,n_expected,published_mean,published_std,error,select_by,"
        "options,supervision,overrides,official_data,n_runs,n_runs_expected,warnings,context_labels,"
        "validation_pictures,pretrained,draws"
    )
    for row in rows:
        own = {warning.text for warning in warnings if warning.row in ("", row["algorithm"])}
        assert {text for text in texts if text in row["warnings"]} == own
        assert set(frame[frame.algorithm == row["algorithm"]].warnings) <= {row["warnings"]}
    assert "Duplicate" in rows[1]["warnings"] and "Duplicate" not in rows[0]["warnings"]


def test_a_complete_search_has_no_warning(tmp_path):
    found = table(write_sweep(tmp_path, TWO, draws=2))
    assert found.warnings == [] and "checkpoint and draw chosen" in found.protocol()


@pytest.mark.parametrize(("draws", "mark"), [(1, "(2/3)"), (2, "(5/6 runs)")])
def test_an_incomplete_cell_is_marked_and_neither_bold_nor_ranked(tmp_path, draws, mark):
    fail_run(write_sweep(tmp_path, {**TWO, "Lucky": 0.9}, draws=draws), -1, "diverged")
    assert table(tmp_path).best("99") == {"LfF"} and score_sheet(table(tmp_path)).rows[2][1].text.endswith(mark)
    rows = list(
        csv.DictReader(io.StringIO(report(load_folders([tmp_path]), TableView(), "csv", Additions(compare="ERM"))))
    )
    assert [row["mean_rank"] for row in rows] == ["2.0", "1.0", ""]
    assert (int(rows[2]["n_runs"]), int(rows[2]["n_runs_expected"])) == (3 * draws - 1, 3 * draws)
    assert load_results(tmp_path).n_runs.iloc[-1] == 3 * draws - 1
    assert table(tmp_path, selection="last").best("99") == {"Lucky" if draws == 2 else "LfF"}  # it needs draw 0 alone


@pytest.mark.parametrize(
    ("dropped", "kind", "words"),
    [
        (lambda cell, run: cell.row == "LfF" and run.trial and run.draw, "unequal_draws", "1 to 2 by trial for LfF"),
        (lambda cell, run: run.trial and run.draw, "unequal_draws", "1 to 2 by trial for"),
        (lambda cell, run: cell.key[-2:] == ("95", "LfF") and run.draw, "unequal_draws", "1 for LfF at 95"),
        (lambda cell, run: cell.row == "LfF" and run.trial, "unequal_trials", "1 for LfF"),
        (lambda cell, run: run.draw, "single_draw", "no search"),
        (lambda cell, run: cell.row == "LfF" and not run.draw, "random_draw", "LfF: only random draw 1"),
    ],
)
def test_budgets_are_told(tmp_path, dropped, kind, words):
    keep_runs(write_sweep(tmp_path, TWO, ("99", "95"), trials=2, draws=2), lambda cell, run: not dropped(cell, run))
    (text,) = set(warned(tmp_path, kind).values())
    assert words in text


def test_a_caption_claims_only_what_the_rule_did(tmp_path):
    write_sweep(tmp_path, TWO)
    assert "draw" not in table(tmp_path).protocol()
    for rule, claims in (("test_val", True), ("last", False), ("oracle", False)):
        assert ("by aligned_acc" in table(tmp_path, selection=rule, select_by="aligned_acc").protocol()) == claims
    with pytest.raises(UserError, match="only select by acc"):
        table(tmp_path, selection="leave_one_out", select_by="aligned_acc")
    with pytest.raises(UserError, match="only select by acc"):
        load_results(tmp_path, selection="leave_one_out", select_by="aligned_acc")


def test_a_searched_network_is_named(tmp_path):
    write_sweep(tmp_path, TWO, draws=2, searched=lambda row: ["network"] * (row == "LfF"))
    edit_runs(tmp_path, lambda run: run["spec"]["hparams"].update(network="cnn"))
    assert "network=cnn" in warned(tmp_path, "searched_recipe")["LfF", "99"]
    assert [row.marked_label for row in table(tmp_path).rows] == ["ERM", "LfF *"]


@pytest.mark.parametrize(
    ("edited", "words"),
    [
        (slice(1), "2 versions, pooled within ERM at 99"),
        (slice(2), "one version for ERM at 99, and one version for ERM at 95; LfF"),
        (slice(4), "one version for ERM, and one version for LfF"),
    ],
)
def test_mixed_code_is_named_and_survives_an_export(tmp_path, edited, words):
    runs = write_sweep(tmp_path / "runs", TWO, ("99", "95"), trials=2)
    assert not warned(runs, "mixed_code")
    record_code(runs)
    assert not warned(runs, "mixed_code")
    record_code(runs, edited, engine="edited")
    export(load_folders([runs]), tmp_path / "kept")
    for folder in (runs, tmp_path / "kept"):
        assert set(warned(folder, "mixed_code").values()) == {f"Mixed code of engine: {words}."}
        assert list(load_results(folder)[["commit", "code"]].iloc[0]) == ["c0ffee", "data set X=d, engine=edited"]
    assert (tmp_path / "kept/records.jsonl").read_text().count("c0ffee") == 2


def test_code_that_is_partly_unknown_or_changed_on_resuming(tmp_path):
    record_code(write_sweep(tmp_path, TWO, trials=2), slice(1, None))
    assert list(warned(tmp_path, "mixed_code")) == [("ERM", "99")]
    record_code(tmp_path)
    edit_runs(tmp_path, lambda run: run.update(earlier=[{"code": {"engine": "before"}}]), slice(-1, None))
    assert "pooled within LfF" in warned(tmp_path, "mixed_code")["LfF", "99"]


def test_a_domain_called_average_keeps_its_column(tmp_path):
    domains = ["average", "good", "poor"]
    write_sweep(tmp_path, TWO, domains, noise=0, domains=True, contexts=domains)
    means = {row["setting"]: float(row["mean"]) for row in csv_rows(tmp_path) if row["algorithm"] == "ERM"}
    assert means == {"average": 50, "good": 53, "poor": 56, "average of all": 53}
    assert collect(tmp_path, "--compare", "ERM") == 0


def test_a_deleted_domain_is_not_averaged_in(tmp_path):
    write_sweep(tmp_path / "old", {"ERM": 0.2}, ["bad"], noise=0, domains=True, contexts=["bad", "day", "night"])
    write_sweep(tmp_path / "recent", {"ERM": 0.6}, ["day", "night"], noise=0, domains=True, contexts=["day", "night"])
    rows = {row["setting"]: row for row in csv_rows(tmp_path)}
    assert float(rows["average"]["mean"]) == 61.5
    assert rows["bad"]["options"] != rows["day"]["options"] == rows["average"]["options"]


def test_copies_that_disagree_are_both_named_in_either_order(tmp_path):
    first, second = (write_sweep(tmp_path / name, {"ERM": level}, trials=1) for name, level in (("a", 0.5), ("b", 0.9)))
    printed = report(load_folders([first, second]), TableView())
    assert printed == report(load_folders([second, first]), TableView())
    assert "disagree" in printed and str(first) in printed and str(second) in printed
    export(load_folders([first, second]), tmp_path / "both")
    assert report(load_folders([tmp_path / "both"]), TableView()) == printed
    export(load_folders([first]), tmp_path / "kept")
    shutil.copytree(first, second, dirs_exist_ok=True)
    for file in second.rglob("results.jsonl"):
        file.write_text(file.read_text().replace('"seconds": 0', '"seconds": 9'))
    assert "disagree" not in report(load_folders([tmp_path / "kept", second, first]), TableView())


def test_a_row_of_another_experiment_stays_apart_as_a_whole(tmp_path):
    short = write_sweep(tmp_path / "short", {"ERM": 0.5}, ["99"], noise=0, overrides={"steps": 5})
    long = write_sweep(tmp_path / "long", {"ERM": 0.8}, ["99", "95"], noise=0)
    means = {row.label: {s: round(score.mean) for s, score in row.scores.items()} for row in table(short, long).rows}
    assert means == {"ERM": {"99": 50}, "ERM [long]": {"99": 80, "95": 83}}
    export(load_folders([short, long]), tmp_path / "kept")
    assert [row.label for row in table(short, long, tmp_path / "kept").rows] == ["ERM", "ERM [long]"]


def test_best_hparams_keeps_any_path(tmp_path):
    path = '/data/lr=1,size=8/"x" '
    edit_runs(
        write_sweep(tmp_path, TWO), lambda run: (run.update(plugins=[]), run["spec"].update(options={"root": path}))
    )
    (text,) = tomllib.loads(best_hparams(load_folders([tmp_path]), TableView()))["variants"][0]["datasets"]
    assert split_dataset(text) == ("ColoredMNIST", {"root": path})
