import itertools
import json
import random
import re

import numpy as np
import pytest
from domainbed_runs import write_run
from helpers import collect, csv_rows

from cagl_bench.report.printing import report
from cagl_bench.results.loading import export, load_folders
from cagl_bench.results.scores import TableView
from cagl_bench.results.tables import build_tables


@pytest.mark.parametrize("rule", ["train_val", "leave_one_out", "oracle"])
def test_each_rule_gives_the_figures_that_domainbed_defines(tmp_path, capsys, rule):
    envs, trials, draws, steps, chance, logs = range(3), range(3), range(3), range(4), random.Random(0), {}
    held_out = [*itertools.combinations(envs, 1), *itertools.combinations(envs, 2)]
    for number, (test_envs, trial, draw) in enumerate(itertools.product(held_out, trials, draws)):
        args = {"dataset": "Toy", "algorithm": "ERM", "test_envs": test_envs, "hparams_seed": draw, "trial_seed": trial}
        log = [{f"env{env}_{side}_acc": chance.random() for env in envs for side in ("in", "out")} for _ in steps]
        logs[frozenset(test_envs), trial, draw] = log
        lines = [json.dumps({"args": args, "hparams": {"lr": draw}, "step": step, **log[step]}) for step in steps]
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "results.jsonl").write_text("\n".join(lines) + "\n")
        (tmp_path / str(number) / "done").write_text("done")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    def result(env, trial):
        def at(draw, step, name, *also):
            return logs[frozenset([env, *also]), trial, draw][step][f"env{name}_acc"]

        def validation(draw, step):
            if rule == "oracle":
                return at(draw, step, f"{env}_out") if step == steps[-1] else -1
            if rule == "train_val":
                return sum(at(draw, step, f"{other}_out") for other in envs if other != env)
            return sum(at(draw, step, f"{other}_in", other) for other in envs if other != env)

        return 100 * at(*max(itertools.product(draws, steps), key=lambda pair: validation(*pair)), f"{env}_in")

    scores = np.array([[result(env, trial) for trial in trials] for env in envs])
    expected = [*(figure for row in scores for figure in (row.mean(), row.std() / 3**0.5)), scores.mean()]
    assert collect(tmp_path, "--selection", rule, "--error", "sem") == 0
    printed = re.findall(r"\d+\.\d", re.search(r"(?m)^ERM.*", capsys.readouterr().out)[0])
    assert printed[:7] == [f"{figure:.1f}" for figure in expected]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def means(folder, **view):
    return {(row["algorithm"], row["setting"]): row["mean"] for row in csv_rows(folder, **view)}


def test_unfinished_torn_and_restarted_runs(tmp_path):
    write_run(tmp_path / "restarted", [0], [0.1, 0.9], done=False)
    write_run(tmp_path / "restarted", [0], [0.2, 0.5])
    write_run(tmp_path / "killed", [1], [0.9], done=False)
    write_run(tmp_path / "torn", [2], [0.9])
    with (tmp_path / "torn" / "results.jsonl").open("a") as file:
        file.write('{"args": {"alg')
    (tmp_path / "crashed").mkdir()
    for name in ("out.txt", "err.txt"):
        (tmp_path / "crashed" / name).touch()
    assert {setting: mean for (_, setting), mean in means(tmp_path).items() if mean} == {"env0": "50.0"}
    text = report(load_folders([tmp_path]), TableView())
    assert all(words in text for words in ("env1: 1 unfinished", "env2: 1 damaged", "no readable record: 1"))


def test_other_settings_are_other_rows_and_pairs_are_no_columns(tmp_path):
    write_run(tmp_path / "a", [0], [0.5])
    write_run(tmp_path / "b", [0], [0.7], steps=9)
    write_run(tmp_path / "c", [0, 1], [0.9])
    assert means(tmp_path) == {("ERM", "env0"): "50.0", ("ERM (steps=9)", "env0"): "70.0"}


def test_a_trial_that_one_domain_lacks_is_missing(tmp_path):
    for name, env, trial in (("a", 0, 0), ("b", 0, 1), ("c", 1, 0)):
        write_run(tmp_path / name, [env], [0.5], trial_seed=trial)
    assert [(row["n"], row["n_expected"]) for row in csv_rows(tmp_path)] == [("2", "2"), ("1", "2")]


@pytest.mark.parametrize(
    ("test_envs", "flags", "message"),
    [
        ([0], ["--auto_lr"], "--auto_lr is not supported"),
        ([0], ["--best_hparams"], "needs runs that `launch` wrote"),
        ([0], ["--selection", "leave_one_out"], "--leave_one_out"),
        ([0, 1], [], "holds out a single domain"),
        ([7], [], "not as DomainBed writes it"),
    ],
)
def test_what_cannot_be_done_says_so(tmp_path, capsys, test_envs, flags, message):
    write_run(tmp_path / "a", test_envs, [0.5])
    assert collect(tmp_path, *flags) == 2
    assert message in capsys.readouterr().err


def test_pooled_sweeps_of_other_settings_keep_each_score_in_its_cell(tmp_path):
    expected = {}
    for name, steps, tag in (("short", 5, ""), ("long", 50, " [long]")):
        (tmp_path / name).mkdir()
        for algorithm, env in itertools.product(("ERM", "IRM"), range(2)):
            score = expected[algorithm + tag, f"env{env}"] = 10 + len(expected)
            write_run(tmp_path / name / f"{algorithm}{env}", [env], [score / 100], algorithm=algorithm, steps=steps)
    (table,) = build_tables(load_folders([tmp_path / "short", tmp_path / "long"]), TableView())
    assert {(row.label, env): round(row.scores[env].mean) for row in table.rows for env in row.cells} == expected


def test_repeats_that_disagree_are_both_named(tmp_path):
    write_run(tmp_path / "first", [0], [0.5])
    write_run(tmp_path / "second", [0], [0.9])
    (row,) = csv_rows(tmp_path)
    assert row["mean"] == "50.0" and re.search("disagree: first .* second ", row["warnings"])


def test_a_draw_without_its_leave_one_out_runs_is_incomplete(tmp_path):
    for name, envs, draw in (("a", [0], 0), ("b", [0, 1], 0), ("c", [0, 2], 0), ("d", [0], 1)):
        write_run(tmp_path / name, envs, [0.5], hparams_seed=draw)
    (row,) = csv_rows(tmp_path, selection="leave_one_out")
    assert (row["mean"], row["n_runs"], row["n_runs_expected"]) == ("50.0", "4", "6")


def notes(folder, **keywords):
    return " ".join(report(load_folders([folder], **keywords), TableView()).split())


@pytest.mark.parametrize("selection", ["train_val", "oracle"])
@pytest.mark.parametrize("restart", [[0.13], [0.13, 0.99]])
def test_a_restart_after_the_end_leaves_the_finished_score(tmp_path, selection, restart):
    write_run(tmp_path / "run", [0], [0.13, 0.7, 0.8])
    write_run(tmp_path / "run", [0], restart, done=False)
    assert means(tmp_path, selection=selection) == {("ERM", "env0"): "80.0"}
    assert "started more than once" in notes(tmp_path)


def test_a_resumed_run_keeps_its_earlier_records(tmp_path):
    write_run(tmp_path / "run", [0], [0.9, 0.2, 0.3, 0.4])
    lines = (file := tmp_path / "run" / "results.jsonl").read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:3] + lines[1:]))
    assert means(tmp_path) == {("ERM", "env0"): "90.0"}


def test_an_old_done_file_does_not_finish_a_longer_run(tmp_path):
    write_run(tmp_path / "run", [0], [0.1, 0.5], steps=2)
    write_run(tmp_path / "run", [0], [0.1, 0.5, 0.9], steps=9, done=False)
    assert means(tmp_path) == {("ERM (steps=2)", "env0"): "50.0", ("ERM (steps=9)", "env0"): ""}


def test_one_folder_may_hold_several_runs(tmp_path):
    for algorithm, env, accuracy in (("ERM", 0, 0.5), ("ERM", 1, 0.6), ("IRM", 0, 0.7)):
        write_run(tmp_path / "train_output", [env], [0.1, accuracy], algorithm=algorithm)
    write_run(tmp_path / "train_output", [1], [0.1], algorithm="IRM", done=False)
    expected = {("ERM", "env0"): "50.0", ("ERM", "env1"): "60.0", ("IRM", "env0"): "70.0", ("IRM", "env1"): ""}
    assert means(tmp_path) == expected
    assert collect(tmp_path / "train_output", "--export", tmp_path / "export") == 0
    assert means(tmp_path / "export") == expected


def test_a_line_torn_in_another_attempt_does_no_harm(tmp_path):
    for accuracies in ([0.9], [0.6, 0.5, 0.4]):
        write_run(tmp_path / "run", [0], accuracies, steps=3)
        with (tmp_path / "run" / "results.jsonl").open("a") as file:
            file.write('{"args": {"alg')
    assert means(tmp_path) == {("ERM", "env0"): "60.0"}


def test_unfinished_runs_count_on_request_and_never_beat_a_finished_copy(tmp_path, capsys):
    write_run(tmp_path / "a", [0], [0.9], done=False)
    write_run(tmp_path / "b", [0], [0.2, 0.5])
    write_run(tmp_path / "c", [1], [0.3, 0.4], done=False)
    assert "--unfinished would count" in notes(tmp_path)
    assert collect(tmp_path, "--unfinished") == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "ERM 50.0 40.0" in text and "count as far as they got" in text and "disagree" not in text


def test_runs_that_log_some_domains_are_read_by_their_numbers_and_kept_apart(tmp_path):
    write_run(tmp_path / "all", [3], [0.8], envs=range(4), dataset="PACS")
    write_run(tmp_path / "from A", [3], [0.5], envs=(0, 3), dataset="PACS")
    write_run(tmp_path / "from C", [3], [0.6], envs=(1, 3), dataset="PACS")
    expected = {("ERM", "S"): "80.0", ("ERM (sources=A)", "S"): "50.0", ("ERM (sources=C)", "S"): "60.0"}
    assert means(tmp_path, selection="train_val") == expected
    write_run(tmp_path / "from C" / "alone", [2], [0.6], envs=(0, 2), dataset="PACS")
    assert means(tmp_path / "from C" / "alone") == {("ERM", "P"): "60.0"}
    assert "log only some of the training domains" in notes(tmp_path / "from A")


def test_an_odd_run_is_named_and_costs_the_others_nothing(tmp_path):
    write_run(tmp_path / "good", [0], [0.5])
    write_run(tmp_path / "no test score", [1], [0.9], sides=["out"])
    write_run(tmp_path / "no validation", [2], [0.9], sides=["in"])
    write_run(tmp_path / "not a number", [1], [float("nan")])
    assert means(tmp_path, selection="train_val") == {("ERM", "env0"): "50.0", ("ERM", "env2"): ""}
    assert "not as DomainBed writes them: 2, such as no test score" in notes(tmp_path)


def test_a_forks_own_argument_makes_a_row_and_its_bookkeeping_does_not(tmp_path):
    for name, env, accuracy, depth in (("a", 0, 0.3, 2), ("b", 0, 0.4, 8), ("c", 1, 0.5, 8)):
        own = {"seed": ord(name), "output_dir": name, "plots": f"{name}/plots", "gpu": env, "skip_model_save": env}
        write_run(tmp_path / name, [env], [accuracy], depth=depth, data_dir="data" + "/" * env, **own)
    expected = {("ERM (depth=2)", "env0"): "30.0", ("ERM (depth=8)", "env0"): "40.0", ("ERM (depth=8)", "env1"): "50.0"}
    assert means(tmp_path) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"depth": 2}, {"depth": 8}),
        ({}, {"depth": 8}),
        ({"data_dir": "blurred"}, {"data_dir": "sharp"}),
        ({"task": "domain_generalization"}, {"task": "domain_adaptation"}),
        ({"holdout_fraction": 0.2}, {"holdout_fraction": 0.1}),
        ({"drawn": {"lr": 1}}, {"drawn": {"lr": 2}, "trial_seed": 1}),
        ({"drawn": {"resnet18": True}}, {"drawn": {"resnet18": False}, "hparams_seed": 1}),
        ({"drawn": {"lr": 1}}, {"drawn": {"lr": 2, "depth": 8}, "hparams_seed": 1}),
    ],
)
def test_runs_that_differ_in_a_setting_share_no_row_however_they_are_read(tmp_path, first, second):
    (tmp_path / "runs").mkdir()
    folders = [tmp_path / "runs/a", tmp_path / "runs/b"]
    for env, (folder, settings) in enumerate(zip(folders, (first, second), strict=True)):
        write_run(folder, [env], [0.5], **settings)
        export(load_folders([folder]), tmp_path / "exports" / folder.name)
    for inputs in ([tmp_path / "runs"], folders, [tmp_path / "exports"]):
        (table,) = build_tables(load_folders(inputs), TableView())
        assert sorted(list(row.cells) for row in table.rows) == [["env0"], ["env1"]]


def test_random_draws_share_a_row_and_a_restart_with_edited_defaults_does_not(tmp_path):
    for draw, trial in itertools.product(range(2), range(2)):
        drawn = {"lr": 1 + draw * (1 + trial)}
        write_run(
            tmp_path / f"{draw}{trial}", [0], [0.2 + 0.1 * draw], hparams_seed=draw, trial_seed=trial, drawn=drawn
        )
    assert means(tmp_path) == {("ERM", "env0"): "30.0"}
    write_run(tmp_path / "00", [0], [0.9], drawn={"lr": 7})
    assert means(tmp_path / "00") == {("ERM (lr=1)", "env0"): "20.0", ("ERM (lr=7)", "env0"): "90.0"}
