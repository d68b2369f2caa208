"""`--halving` and `--reseed`."""

import csv
import json
import shutil
import statistics
from collections import Counter

import pytest
from helpers import collect, csv_rows, launch
from hypothesis import given, settings
from hypothesis import strategies as st

import cagl_bench
from cagl_bench.launch.search import SearchRounds
from cagl_bench.launch.status import cancel, status_report, survey
from cagl_bench.protocol.halving import rungs, survivors, up_to
from cagl_bench.results.scores import Score, average
from cagl_bench.store.plan import PlannedRun, StoredPlan
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.loop import Trainer

DATA = ["--datasets", "ColoredDigits", "--n_trials", 1, "--steps", 20, "--checkpoint_freq", 2]
SEARCH = [*DATA, "--algorithms", "ERM", "--n_hparams", 8]


def runs(root):
    return {run: RunFolder(root / run.path).state() for cell in StoredPlan.read(root).cells for run in cell.runs}


def outcome(root):
    return {run.slot: (state.name, [r["metrics"] for r in state.records]) for run, state in runs(root).items()}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    root = tmp_path_factory.mktemp("full")
    assert launch(root, *SEARCH) == 0
    return root


@pytest.fixture(scope="module")
def halved_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("halved")
    assert launch(root, *SEARCH, "--halving") == 0
    return root


@pytest.fixture
def halved(halved_once, tmp_path):
    return shutil.copytree(halved_once, tmp_path / "halved")


def test_sixteen_draws_are_cut_to_eight_four_and_two():
    assert rungs(16) == [(0.1, 8), (0.2, 4), (0.4, 2)]
    assert rungs(3) == [(0.4, 2)]
    assert rungs(2) == rungs(1) == []


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.none() | st.integers(0, 9), min_size=1, max_size=20), st.integers(1, 10))
def test_no_draw_is_cut_for_a_worse_one_or_for_having_no_score(scores, kept):
    alive = survivors(dict(enumerate(scores)), kept)
    cut = [scores[draw] for draw in range(len(scores)) if draw not in alive]
    assert 0 in alive and None not in cut
    assert all(scores[draw] >= score for score in cut for draw in alive - {0} if scores[draw] is not None)
    assert sum(scores[draw] is not None for draw in alive) <= kept + 1


def test_a_rung_is_the_first_checkpoint_that_reaches_it():
    records = [{"step": step} for step in (3, 6, 9)]
    assert up_to(records, 0.1, 30) == records[:1]
    assert up_to(records, 0.11, 30) == records[:2]
    assert up_to(records, 0.4, 30) is None


@pytest.mark.slow
def test_halving_keeps_the_best_so_far_and_changes_no_number(full, steps, tmp_path):
    assert launch(tmp_path, *SEARCH, "--halving") == 0
    whole = {run.draw: state.records for run, state in runs(full).items()}

    def best(draws, count, step):
        def score(draw):
            return max(r["metrics"]["val"]["acc"] for r in whole[draw] if r["step"] <= step), draw

        return {0, *sorted(draws, key=score)[-count:]}

    second = best(whole, 4, 4)
    finalists = best(second, 2, 8)
    for run, state in runs(tmp_path).items():
        end = 20 if run.draw in finalists else 8 if run.draw in second else 4
        assert (state.name, state.summary.steps) == ("done" if end == 20 else "stopped", end)
        assert [r["metrics"] for r in state.records] == [r["metrics"] for r in whole[run.draw][: end // 2]]
    assert len(steps) == sum(state.summary.steps for state in runs(tmp_path).values())


@pytest.mark.slow
def test_a_stopped_draw_is_neither_failed_nor_missing(halved, tmp_path, capsys):
    n_stopped = Counter(state.name for state in runs(halved).values())["stopped"]
    assert f"{n_stopped} stopped" in status_report(halved) and "failed" not in status_report(halved)
    assert collect(halved, "--export", tmp_path / "export") == 0
    for folder in (halved, tmp_path / "export"):
        capsys.readouterr()
        assert collect(folder, "--cost") == 0
        text = capsys.readouterr().out
        assert f"Halving stopped {n_stopped}" in text and f"8 ({n_stopped} stopped)" in text
        assert f" {sum(state.summary.steps for state in runs(halved).values())} " in text
        assert "Missing" not in text and "Halving went by" not in text
    assert "Halving went by test_val" in csv_rows(halved, select_by="balanced_acc")[0]["warnings"]
    assert csv_rows(halved, selection="last")[0]["n"] == "1"
    assert collect(halved, "--format", "html") == 0


def test_launching_again_trains_nothing_and_dropping_the_flag_finishes_the_search(halved, full, steps):
    spent = sum(state.summary.steps for state in runs(halved).values())
    assert launch(halved, *SEARCH, "--halving") == 0
    assert not steps
    assert launch(halved, *SEARCH) == 0
    assert len(steps) == 8 * 20 - spent
    assert outcome(halved) == outcome(full)


@pytest.mark.parametrize("after", [10, 37, 60])
@pytest.mark.slow
def test_an_interrupted_search_resumes_to_the_same_end(halved, tmp_path, monkeypatch, after):
    taken, train_step = [], Trainer.train_step

    def dying(self):
        if len(taken) == after:
            raise KeyboardInterrupt
        taken.append(train_step(self))

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", dying)
        assert launch(tmp_path / "cut", *SEARCH, "--halving") == 130
    assert launch(tmp_path / "cut", *SEARCH, "--halving") == 0
    assert outcome(tmp_path / "cut") == outcome(halved)


def test_a_first_stage_is_never_cut(tmp_path):
    assert launch(tmp_path, *DATA, "--algorithms", "Counterweight", "--n_hparams", 4, "--halving") == 0
    stopped = [state for state in runs(tmp_path).values() if state.name == "stopped"]
    assert stopped and all((state.records[-1]["step"], state.summary.steps) == (8, 2 + 8) for state in stopped)


@pytest.mark.slow
def test_a_failed_draw_drops_out_and_can_be_retried(tmp_path, monkeypatch):
    train_step = Trainer.train_step

    def fragile(self):
        if self.algorithm.recipe.lr == 1e-3:
            raise ValueError("no")
        train_step(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", fragile)
        assert launch(tmp_path, *SEARCH, "--halving") == 1
        assert launch(tmp_path, *SEARCH, "--halving", "--retry_failed") == 1
    assert Counter(state.name for state in runs(tmp_path).values()) == {"failed": 1, "done": 2, "stopped": 5}
    assert launch(tmp_path, *SEARCH, "--halving", "--retry_failed") == 0


def test_a_torn_pause_is_made_again(halved):
    before = outcome(halved)
    path = next(run.path for run, state in runs(halved).items() if state.name == "stopped")
    (halved / path / "results.jsonl").write_text('{"step":')
    assert survey(halved, [path])[path].state == "interrupted"
    assert launch(halved, *SEARCH, "--halving") == 0
    assert outcome(halved) == before


def test_halving_needs_a_rule_that_compares_draws(tmp_path, capsys):
    assert launch(tmp_path, *SEARCH, "--halving", "--selection", "last") == 2
    assert "drop --halving" in capsys.readouterr().err


@pytest.mark.slow
def test_workers_make_the_same_cuts(tmp_path):
    flags = [*SEARCH, "--n_hparams", 4, "--halving"]  # one cut, since each round starts its worker anew
    assert launch(tmp_path / "inline", *flags) == 0
    assert launch(tmp_path / "pool", *flags, "--command_launcher", "local", "--workers", 1) == 0
    assert outcome(tmp_path / "pool") == outcome(tmp_path / "inline")
    assert {state for state, _ in outcome(tmp_path / "pool").values()} == {"done", "stopped"}


@pytest.mark.slow
def test_reseeding_reports_the_winners_fresh_runs(tmp_path, steps, capsys):
    flags = [*SEARCH, "--n_trials", 2, "--n_hparams", 3, "--halving"]
    assert launch(tmp_path, *flags) == 0
    winners = cagl_bench.load_results(tmp_path).set_index("trial")
    assert launch(tmp_path, *flags, "--reseed", 2) == 0
    assert "over 4 fresh seeds" in capsys.readouterr().out
    fresh = {run: state for run, state in runs(tmp_path).items() if run.fresh}
    assert {(run.trial, run.fresh) for run in fresh} == {(0, 1), (0, 2), (1, 1), (1, 2)}
    for run in fresh:
        spec, searched = RunFolder(tmp_path / run.path).spec(), RunFolder(tmp_path / winners.run[run.trial]).spec()
        assert (spec.hparams, spec.trial) == (searched.hparams, searched.trial) and spec.seed != searched.seed
    chosen = [max(state.records, key=lambda r: r["metrics"]["val"]["acc"]) for state in fresh.values()]
    (row,) = csv_rows(tmp_path)
    expected = statistics.fmean(100 * record["metrics"]["test"]["acc"] for record in chosen)
    assert (float(row["mean"]), row["n"], row["draws"]) == (pytest.approx(expected, abs=1e-3), "4", "3")
    frame = cagl_bench.load_results(tmp_path)
    assert sorted(frame.fresh_seed) == [1, 1, 2, 2]
    assert cagl_bench.load_model(frame.run[0]).classes
    assert collect(tmp_path, "--export", tmp_path / "export") == collect(tmp_path, "--format", "html") == 0
    assert csv_rows(tmp_path / "export")[0]["n"] == "4"
    steps.clear()
    assert launch(tmp_path, *flags, "--reseed", 2) == 0
    assert not steps


def test_a_winner_without_fresh_runs_is_flagged(tmp_path):
    assert launch(tmp_path, *SEARCH, "--n_hparams", 3, "--reseed", 1) == 0
    plan = json.loads((tmp_path / "sweep.json").read_text())
    (fresh,) = [run for run in plan["cells"][0]["runs"] if len(run) == 5]
    fresh[1] = (fresh[1] + 1) % 3
    (tmp_path / "sweep.json").write_text(json.dumps(plan))
    assert "Not from fresh seeds" in csv_rows(tmp_path)[0]["warnings"]


def test_rows_that_were_searched_in_different_ways_are_flagged(tmp_path):
    assert launch(tmp_path, *DATA, "--n_hparams", 4, "--algorithms", "ERM", "--halving") == 0
    assert launch(tmp_path, *DATA, "--n_hparams", 4, "--algorithms", "SD") == 0
    assert "Unequal searches: halved for ERM, and full for SD" in csv_rows(tmp_path)[0]["warnings"]


@pytest.mark.slow
def test_fresh_seeds_are_paired_by_trial_and_count_once_in_a_test(tmp_path, capsys):
    assert launch(tmp_path, *DATA, "--n_trials", 3, "--algorithms", "ERM") == 0
    assert launch(tmp_path, *DATA, "--n_trials", 3, "--algorithms", "SD", "--reseed", 2) == 0
    means = cagl_bench.load_results(tmp_path).groupby(["algorithm", "trial"]).acc.mean()
    capsys.readouterr()
    assert collect(tmp_path, "--compare", "ERM", "--error", "sem", "--format", "csv") == 0
    _, row = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (row["n"], row["n_pairs"]) == ("6", "3")
    assert float(row["difference"]) == pytest.approx((means["SD"] - means["ERM"]).mean(), abs=1e-3)
    assert float(row["std"]) == pytest.approx(statistics.pstdev(means["SD"]) / 3**0.5, abs=1e-3)


def test_domains_that_were_reseeded_differently_are_averaged_by_trial():
    seeds = {PlannedRun("", 0, trial, fresh=k).sample: 10.0 * trial + k for trial in (0, 1) for k in (1, 2)}
    both = average([Score(seeds, 4, fresh_seeds=2), Score({0: 0.5, 1: 0.5}, 2)])
    assert both.values == {0: 1.0, 1: 6.0} and not both.is_incomplete


def test_every_winner_counts_with_as_many_fresh_seeds(tmp_path):
    flags = [*DATA, "--algorithms", "ERM"]
    assert launch(tmp_path, *flags, "--reseed", 2) == launch(tmp_path, *flags, "--n_trials", 2, "--reseed", 1) == 0
    assert [(row["n"], row["n_expected"]) for row in csv_rows(tmp_path)] == [("2", "2")]


def test_cancel_reaches_a_search_between_two_rounds(tmp_path, monkeypatch):
    halve = SearchRounds._halved

    def cancel_after_a_round(search):
        if search._tried:
            cancel(tmp_path)
        return halve(search)

    monkeypatch.setattr(SearchRounds, "_halved", cancel_after_a_round)
    launch(tmp_path, *SEARCH, "--halving")
    assert {state.name for state in runs(tmp_path).values()} == {"paused", "stopped"}
