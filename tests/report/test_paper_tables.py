"""Who leads, whether by more than the noise, and the tables for a paper that show it."""

import csv
import io

import pytest
from helpers import collect, csv_rows
from scipy import stats
from simulated_sweep import fail_run, write_sweep

from cagl_bench import load_results
from cagl_bench.report.comparison import comparison_sheet
from cagl_bench.report.leads import find_leads
from cagl_bench.report.page.answer import answer
from cagl_bench.results.loading import load_folders
from cagl_bench.results.scores import TableView
from cagl_bench.results.tables import build_tables

LEVELS = {"ERM": 0.6, "LfF": 0.8, "LfF (q=0.5)": 0.795, "EnD": 0.9}
LABELLED = {"supervision": lambda row: ["context"] * (row == "EnD"), "classes": ["a"], "contexts": ["b"]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    write_sweep(root / "a", LEVELS, ("99", "95"), current=True, **LABELLED)
    write_sweep(root / "b", {"ERM": 0.7, "LfF": 0.5}, ("",), dataset="Birds", **LABELLED)
    return root


def tables(folder, **view):
    return build_tables(load_folders([folder]), TableView(**view))


def test_rows_and_columns_come_in_order_under_their_display_names(sweep, capsys):
    rows = ["--rows", "LfF (q=0.5)=Ours", "lff=Rival", "ERM"]
    columns = ["--columns", "Birds=B", "ColoredMNIST/99=1%"]
    assert collect(sweep, *rows, *columns, "--published", "--format", "markdown") == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    header, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    plain = {(row["algorithm"], row["setting"]): row for row in csv_rows(sweep)}
    text = {key: f"{float(row['mean']):.1f} ± {float(row['std']):.1f}" for key, row in plain.items()}
    assert header == ["Algorithm", "B", "1%", "average", "mean rank"]
    assert [row[4] for row in body] == ["", "1.50", "1.50"]
    assert [row[:3] for row in body] == [
        ["Ours", "not run", f"{text['LfF (q=0.5)', '99']} ≈"],
        ["Rival", text["LfF", ""], rf"**{text['LfF', '99']}** \[82.5 ± 1.7\]"],
        ["ERM", f"**{text['ERM', '']}**", rf"{text['ERM', '99']} \[59.2 ± 0.5\]"],
    ]


def test_latex_names_a_data_set_once_above_its_settings(sweep, capsys):
    assert collect(sweep, "--columns", "Birds", "ColoredMNIST", "--latex") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\midrule")] == [
        r"\multicolumn{2}{c}{} & \multicolumn{2}{c}{ColoredMNIST} & \multicolumn{2}{c}{} \\",
        r"\cmidrule(lr){3-4}",
        r"Algorithm & Birds & 99 & 95 & average & mean rank \\",
    ]


def test_the_main_table(sweep, capsys):
    flags = ["--columns", "Birds=B", "ColoredMNIST/99=M", "--metric", "acc", "worst_group_acc", "--compare", "ERM"]
    assert collect(sweep, *flags, "--latex") == 0
    text, means = capsys.readouterr().out, {(r["algorithm"], r["setting"]): float(r["mean"]) for r in csv_rows(sweep)}
    row = next(line for line in text.splitlines() if line.startswith("LfF &"))
    assert row.index("downarrow") < row.index("uparrow") and "Birds" not in text and r"\label{tab:" in text
    assert f"& {(means['LfF', ''] + means['LfF', '99']) / 2:.1f} &" in text
    assert "\\midrule\nEnD" in text and r"\multicolumn{2}{c}{" in text and " against ERM" not in text
    assert collect(sweep, *flags, "--format", "tabular") == 0
    assert capsys.readouterr().out.startswith(r"\begin{tabular}")
    assert collect(sweep, "--metric", "acc", "--metric", "worst_group_acc", "--format", "csv") == 0
    assert {row["metric"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))} == {"acc", "worst_group_acc"}


@pytest.mark.parametrize("baseline", ["m0", "m5", "m9"])
def test_a_lead_and_the_comparison_give_one_verdict(tmp_path, baseline):
    write_sweep(tmp_path, {f"m{k}": 0.6 + 0.02 * k for k in range(10)}, ("99", "95"))
    (table,) = tables(tmp_path)
    sheet = comparison_sheet(table, baseline)
    for lead in find_leads(table, baseline):
        assert lead.level == lead.rows[1 : len(lead.level) + 1], "no tie beneath a row that is beaten"
        for row in lead.rows[1:]:
            if baseline not in (row.label, lead.leader.label):
                continue
            (other,) = {row.label, lead.leader.label} - {baseline}
            assert (row in lead.tied) == (sheet.csv[other, lead.column]["verdict"] == "undecided")


def test_ties_are_those_of_a_paired_test(sweep, capsys):
    assert collect(sweep / "a", "--paper", "--format", "csv") == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    trials = load_results(sweep / "a").sort_values("trial").groupby(["setting", "algorithm"]).acc.apply(list)
    for setting in ("99", "95"):
        rivals = [row for row in rows if row["setting"] == setting and row["algorithm"] != "EnD"]
        best, *others = sorted(rivals, key=lambda row: -float(row["mean"]))
        assert best["best"] == "true"
        for row in others:
            p = stats.ttest_rel(trials[setting, row["algorithm"]], trials[setting, best["algorithm"]]).pvalue
            assert (row["best"], row["tied"]) == ("false", str(p > 0.05).lower())


def test_a_lead_is_not_clear_if_the_shared_trials_reverse_it(sweep):
    (table,) = tables(sweep / "b")
    table.rows[0].scores[""].values, table.rows[1].scores[""].values = (
        {0: 50, 1: 51, 2: 52, 3: 99},
        {0: 55, 1: 56.1, 2: 57},
    )
    (lead,) = find_leads(table)
    assert (lead.leader.label, lead.is_clear) == ("ERM", False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rows", "EMR"], "ERM"),
        (["--rows", "ERM", "erm"], "name it once"),
        (["--rows", "ERM=A", "LfF=A"], "give each row its own"),
        (["--columns", "ColoredMNIST=C"], "names 2 columns"),
        (["--rows", "EnD"], "leave it out with --columns"),
        (["--paper", "--format", "html"], "choose another --format"),
        (["--chart_format", "png"], "add --charts DIR"),
    ],
)
def test_a_mistake_is_named(sweep, capsys, flags, message):
    assert collect(sweep, *flags) != 0
    output = capsys.readouterr()
    assert message in output.err and not output.out


def test_cost_is_summed_and_never_guessed(sweep, capsys):
    assert collect(sweep, "--cost", "--format", "csv", "--algorithms", "ERM") == 0
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(row["steps"], row["cpu_seconds"]) for row in rows] == [("1800", "7.5"), ("1800", "7.5"), ("", "")]
    assert collect(sweep / "b", "--cost") == 0
    assert "≥ 1,200" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("levels", "trials", "metric", "headline"),
    [
        ({"ERM": 0.5, "LfF": 0.8}, 3, "acc", "LfF is best on Birds, and its lead is larger than the noise."),
        ({"ERM": 0.5, "LfF": 0.8}, 3, "ece", "ERM is best on Birds, and its lead is larger than the noise."),
        ({"ERM": 0.5, "LfF": 0.8}, 2, "acc", "LfF is best on Birds, but its lead cannot be tested."),
        ({"ERM": 0.5, "LfF": 0.5}, 3, "acc", "is best on Birds, but its lead is within the noise."),
        ({"ERM": 0.5, "LfF": 0.8, "EnD": 0.9}, 3, "acc", "LfF is best on Birds among 2 comparable algorithms, and"),
        ({"ERM": 0.5, "EnD": 0.9}, 3, "acc", "no two algorithms were given the same"),
    ],
)
def test_the_answer(tmp_path, levels, trials, metric, headline):
    write_sweep(tmp_path, levels, ("",), trials, current=True, dataset="Birds", **LABELLED)
    assert headline in answer(tables(tmp_path, metric=metric)).headline


def test_a_data_set_counts_once_however_many_settings_it_has(tmp_path):
    write_sweep(tmp_path / "a", {"ERM": 0.5, "LfF": 0.8}, ("99", "95"), **LABELLED)
    write_sweep(tmp_path / "b", {"ERM": 0.8, "LfF": 0.5}, ("",), trials=2, dataset="Birds", **LABELLED)
    found = answer(tables(tmp_path))
    assert [found.headline, *found.evidence] == [
        "No one algorithm is best on most of the 2 data sets.",
        "Of the 3 leads, 2 are larger than the noise and 1 is not testable.",
    ]
    assert answer(tables(tmp_path / "a")).headline == "LfF is best on both settings of ColoredMNIST."


def test_the_answer_says_why_there_is_no_ranking(tmp_path):
    write_sweep(tmp_path / "alone", {"ERM": 0.5}, ("99", "95"), **LABELLED)
    assert answer(tables(tmp_path / "alone")).headline == "There is no ranking, as ERM is the only algorithm."
    fail_run(write_sweep(tmp_path / "early", {"ERM": 0.5, "LfF": 0.8}, **LABELLED), 0, "out of memory")
    assert "too few algorithms have finished" in answer(tables(tmp_path / "early")).headline


def test_a_better_row_with_a_caveat_is_named(tmp_path):
    levels = {"ERM": 0.5, "LfF": 0.7, "StatSwap": 0.8, "EnD": 0.9}
    write_sweep(tmp_path, levels, caveat=lambda row: "fits the bias" * (row == "StatSwap"), **LABELLED)
    _, apart, caveat = answer(tables(tmp_path)).evidence
    assert apart == "EnD scored better in at least one case, but had been given something else."
    assert caveat.startswith("StatSwap scored better") and "caveat" in caveat


def test_an_incomplete_row_is_named_but_does_not_win(tmp_path):
    fail_run(write_sweep(tmp_path, {"JTT": 0.9, "ERM": 0.5, "LfF": 0.8}, **LABELLED), 0, "out of memory")
    found = answer(tables(tmp_path))
    (card,) = found.cards
    assert found.headline.startswith("LfF is best") and found.tone == "caution"
    assert card.lines["ratio 99"][-1].method == "JTT" and any("out of memory" in text for text in card.warnings)
