"""What collect_results adds to a table, its formats, and load_results."""

import csv
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import collect, launch
from scipy import stats
from simulated_sweep import AWKWARD_NAMES, fail_run, write_sweep

from cagl_bench import UserError, get_algorithm_class, get_dataset_class, load_results
from cagl_bench.plugin.fields import field_types
from cagl_bench.report import published
from cagl_bench.report.formats import escape_markdown
from cagl_bench.report.latex import escape_latex

LEVELS = {"ERM": 0.6, "LfF": 0.8, "EnD": 0.9, "LfF (q=0.5)": 0.601}
EVERYTHING = ["--published", "--selection_effect", "--test_bias", "10", "99"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return write_sweep(folder, LEVELS, ("99", "95"), supervision=lambda row: ["context"] * (row == "EnD"))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("awkward"), AWKWARD_NAMES
    write_sweep(folder, dict.fromkeys(names, 0.5), names, trials=4, dataset=names[1], contexts=names, domains=True)
    fail_run(folder, 0, " ".join(names))
    return folder


@pytest.fixture
def printed(capsys):
    def run(folder, *flags):
        assert collect(folder, *flags) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def cells(printed):
    def run(folder, *flags):
        rows = csv.DictReader(io.StringIO(printed(folder, "--format", "csv", *flags)))
        return {(row["algorithm"], row["setting"]): row for row in rows}

    return run


def test_published_figures_stand_beside_ours_but_not_beside_an_ablation(sweep, printed, cells):
    found = cells(sweep, "--published")
    assert [found["LfF", "99"][f"published_{name}"] for name in ("mean", "std", "differs")] == ["82.5", "1.7", ""]
    assert found["LfF (q=0.5)", "99"]["published_mean"] == cells(sweep)["LfF", "99"]["published_mean"] == ""
    text = printed(sweep, "--published")
    assert "[82.5 ± 1.7]" in text and "Qi et al." in text and "quoted from earlier work" in text
    assert "Unlike the paper" not in text


@pytest.mark.parametrize(
    ("about", "flags", "difference"),
    [
        ({"official": False}, [], "not the official release"),
        ({"variant": "split=dev", "options": {"split": "dev"}}, [], "split=dev"),
        ({"dataset": "BAR", "options": {"recipe": "fast"}}, [], "recipe=fast, not paper"),
        ({"overrides": {"steps": 5}}, [], "steps=5"),
        ({"tuned": {"q": 0.1}}, [], "q=0.1"),
        ({"trials": 1}, [], "1 trial, not 3"),
        ({"draws": 2}, [], "2 hyper-parameter draws"),
        ({}, ["--selection", "last"], "last, not test_val"),
    ],
)
def test_each_departure_from_the_paper_is_named(tmp_path, printed, cells, about, flags, difference):
    write_sweep(tmp_path, {"ERM": 0.5}, **about)
    row = cells(tmp_path, "--published", *flags)["ERM", "99"]
    assert row["published_mean"] and row["published_std"] and difference in row["published_differs"]
    assert re.search(f"Unlike the paper: .*{difference}", printed(tmp_path, "--published", *flags))


def test_published_names_are_the_registered_ones():
    for (dataset, _, row, _), figure in published._figures().items():
        assert get_dataset_class(dataset).name == dataset
        options = published._protocols()["datasets"][dataset].get("options", {})
        assert options.keys() <= field_types(get_dataset_class(dataset).Options).keys()
        if figure.source.startswith("qi"):
            assert published.normal_name(get_algorithm_class(row).name) == row


def test_compare_matches_scipy_on_the_trials(sweep, cells):
    found, frame = cells(sweep, "--compare", "erm"), load_results(sweep).query("setting == '99'")
    expected = stats.ttest_rel(*(frame[frame.algorithm == name].acc for name in ("LfF", "ERM")))
    row = found["LfF", "99"]
    numbers = [float(row[name]) for name in ("p", "ci_low", "ci_high")]
    assert numbers == pytest.approx([expected.pvalue, *expected.confidence_interval()], abs=1e-6)
    assert float(row["p"]) < float(row["p_holm"]) and row["verdict"] == "better" and row["mean_rank"] == "2.0"
    assert found["LfF (q=0.5)", "99"]["verdict"] == "undecided"
    assert cells(sweep, "--compare", "EnD")["ERM", "99"]["verdict"] == "worse"


def test_compare_declines_what_it_cannot_test(tmp_path, printed):
    write_sweep(tmp_path / "few", LEVELS, trials=2)
    write_sweep(tmp_path / "without", {"LfF": 0.5}, dataset="PACS")
    text = printed(tmp_path, "--compare", "ERM")
    assert all(words in text for words in ("Too few trials", "has no row ERM")) and "p =" not in text


def test_bold_is_only_among_equal_supervision(sweep, printed):
    lines = printed(sweep, "--format", "markdown").splitlines()
    assert [line.split("|")[1].strip() for line in lines if line.startswith("|") and "**" in line] == ["LfF"]


def test_selection_effect_and_test_bias(sweep, cells):
    row = cells(sweep, *EVERYTHING)["LfF", "99"]
    assert float(row["test_val_gain"]) == float(row["train_val_gain"]) == pytest.approx(2)
    assert row["last_mean"] == cells(sweep, "--selection", "last")["LfF", "99"]["mean"]
    assert float(row["acc_at_bias_10"]) == pytest.approx(float(row["mean"]))
    assert float(row["acc_at_bias_99"]) == pytest.approx(99 + (float(row["mean"]) - 10) / 90)


def test_balanced_control_prints_every_test_bias(tmp_path, capsys):
    flags = ["--datasets", "ColoredDigits:ratio=10", "--algorithms", "ERM", "--steps", 5, "--n_trials", 1]
    assert launch(tmp_path, "balanced-control", *flags) == 0
    assert re.search(r"trained at +10 +50 .* 99.9\n", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("flags", "message"), [(["--compare", "EMR"], "Did you mean 'ERM'"), (["--test_bias", "101"], "from 0 to 100")]
)
def test_mistakes_are_named(sweep, capsys, flags, message):
    assert collect(sweep, *flags) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("output_format", ["text", "csv", "html"])
def test_an_empty_folder_gets_a_plain_message(tmp_path, capsys, output_format):
    assert collect(tmp_path, "--format", output_format) == 2
    assert capsys.readouterr().err.startswith("error: no results in")


def test_csv_is_deterministic_and_runs_no_formula(awkward, printed):
    flags = ["--format", "csv", "--compare", "=1+1", *EVERYTHING]
    text = printed(awkward, *flags)
    assert text == printed(awkward, *flags)
    values = {value for row in csv.reader(io.StringIO(text)) for value in row}
    assert {"'=1+1", *AWKWARD_NAMES} - values == {"=1+1"}


def test_markdown_keeps_names_as_text(awkward, printed):
    text = printed(awkward, "--format", "markdown")
    assert "<" not in text and "[x](y)" not in text
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines() if line.startswith("|")} == {7}
    assert escape_markdown("_a_b\n*c*") == r"\_a_b \*c\*"


def test_a_published_figure_stands_only_beside_its_own_metric(sweep, cells):
    assert not any(row["published_mean"] for row in cells(sweep, "--published", "--metric", "worst_group_acc").values())


def test_latex_escapes():
    assert escape_latex(r"a_b 5% \x --y <") == r"a\_b 5\% \textbackslash{}x -{}-y \textless{}"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(sweep, awkward, printed, tmp_path):
    body = printed(sweep, "--latex", "--compare", "ERM", *EVERYTHING)
    body += printed(awkward, "--latex", "--compare", "=1+1", *EVERYTHING)
    body += printed(awkward, "--latex", "--cost", "--rows", AWKWARD_NAMES[1], "=1+1=R&D_2 at 5%")
    body += printed(sweep, "--latex", "--published", "--rows", "LfF (q=0.5)", "ERM", "--columns", "99=1% & a_b")
    body += printed(awkward, sweep, "--latex", "--paper")
    stored = Path(__file__).parents[2] / "results" / "leaderboard"
    flags = ["--selection", "blind", "--compare", "ERM", "--latex"]
    body += printed(stored, *flags, "--paper") + printed(
        stored, *flags, "--paper", "--metric", "worst_group_acc", "acc"
    )
    body += printed(stored, *flags, "--datasets", "HeartDisease", "--cost", "--selection_effect")
    assert r"R\&D\_2 at 5\%" in body and r"1\% \& a\_b" in body and r"$\approx$" in body
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + f"\n{body}" + r"\end{document}"
    (tmp_path / "tables.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout and "too large" not in done.stdout, done.stdout


def test_load_results_is_tidy_and_pools_folders(sweep, tmp_path, cells):
    frame = load_results(str(sweep), write_sweep(tmp_path, {"Mine": 0.7}))
    assert len(frame) == 27 and not frame.duplicated(["algorithm", "setting", "trial"]).any()
    assert {"worst_group_acc", "hparams.lr", "run"} <= set(frame) and set(frame.step) == {200}
    means = frame.groupby(["algorithm", "setting"]).acc.mean()
    assert means["LfF", "95"] == pytest.approx(float(cells(sweep)["LfF", "95"]["mean"]))
    fail_run(tmp_path, 0, "diverged")
    assert len(load_results(tmp_path, selection=None)) == 2 * 4 * 4  # runs, checkpoints, splits
    with pytest.raises(UserError, match="Did you mean 'last'"):
        load_results(sweep, selection="lats")


def test_a_plain_table_imports_nothing_heavy(sweep):
    script = (
        "import sys; from cagl_bench.collect_results import main\n"
        f"main(['--input_dir', {str(sweep)!r}, '--published'])\n"
        "assert not {'scipy', 'pandas', 'matplotlib', 'jinja2', 'torch'} & set(sys.modules)"
    )
    assert "ERM" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_filters_keep_only_the_named_cells_with_their_scores(sweep, cells, tmp_path):
    everything = cells(sweep)
    kept = cells(sweep, "--algorithms", "erm", "EnD", "--settings", "95", "--export", tmp_path)
    assert kept == {key: everything[key] for key in (("ERM", "95"), ("EnD", "95"))}
    assert cells(tmp_path).keys() == kept.keys()


@pytest.mark.parametrize("flag", ["--datasets", "--algorithms", "--settings"])
def test_a_filter_that_matches_nothing_is_named(sweep, flag, capsys):
    assert collect(sweep, flag, "absent") == 2
    assert "absent" in capsys.readouterr().err
