"""What a long run says of itself, in a log, on a terminal and in `status`. The clock is the tests' own."""

import io
import re
from types import SimpleNamespace

import pytest
from helpers import launch

from cagl_bench import train
from cagl_bench.launch import progress
from cagl_bench.launch.progress import SweepProgress
from cagl_bench.launch.status import status_report
from cagl_bench.training.loop import Trainer
from cagl_bench.training.settings import Outcome


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(time=lambda: 1e9 + clock.now))
    return clock


def of_runs(root, count):
    return SweepProgress(root, {f"path {number}": "run" for number in range(count)})


def test_time_left_goes_by_the_steps_since_the_resume(tmp_path, clock, capsys):
    shown = of_runs(tmp_path, 3)
    for second in range(121):
        clock.now = 1000 + second
        shown.update("path 0", 4000 + 2 * second, 10_000)
    assert capsys.readouterr().err.splitlines() == [
        "run: step 4120/10000 (41%), about 49 min left",
        "0 of 3 runs have ended; about 3 h 36 min left",
        "run: step 4240/10000 (42%), about 48 min left",
        "0 of 3 runs have ended; about 3 h 35 min left",
    ]


def test_a_cheap_early_stage_says_nothing_about_the_last(tmp_path, clock, capsys):
    shown = of_runs(tmp_path, 1)
    for second in range(161):  # 1,000 steps at ten a second, and then 3,000 at one
        clock.now, done = second, min(10 * second, 900 + second)
        shown.update("path 0", done, 4000, stage_end=1000 if done < 1000 else 4000)
    assert capsys.readouterr().err.splitlines() == [
        "run: step 600/4000 (15%), about 40 s left in an early stage",
        "run: step 1020/4000 (25%), about 50 min left",
    ]


def test_a_closing_step_does_not_make_the_training_an_early_stage():
    assert progress.RunPace(2500, 5002, 1, 0, stage_end=5001).time_left == "about 42 min left"


def test_a_run_tells_where_its_stages_end(tmp_path, monkeypatch):
    ends = {}
    monkeypatch.setattr(SweepProgress, "update", lambda *given: ends.update({given[2]: given[4]}))
    flags = ["--dataset", "ColoredDigits", "--algorithm", "IRMCon-IPW", "--output_dir", str(tmp_path)]
    assert train.main([*flags, "--hparams", '{"scorer_steps": 2, "encoder_steps": 2, "steps": 2}']) == 0
    assert ends == {1: 2, 2: 4, 3: 4, 4: 6, 5: 6, 6: 6}


def test_a_sweep_of_short_runs_goes_by_those_that_have_ended(tmp_path, clock, capsys):
    shown = of_runs(tmp_path, 100)
    for number in range(7):  # each takes 8 s to start, and 2 s to train
        for step in (0, 1):
            clock.now = 10 * number + step
            shown.update("path 0", step, 2)
        assert shown.has_ended("path 0", Outcome("done"))
    assert "6 of 100 runs have ended; about 15 min left" in capsys.readouterr().err


def test_a_terminal_gets_one_bar_and_no_lines(tmp_path, clock, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("COLUMNS", "200")
    shown = of_runs(tmp_path, 2)
    for step in (10, 20):
        clock.now += 100
        shown.update("path 0", step, 100)
    shown.close()
    text = terminal.getvalue()
    assert "0 of 2 runs have ended; about 30 min left | step 20/100 (20%), about 13 min left" in text
    assert " 10%|" in text and "\n" not in text


@pytest.mark.parametrize("is_single", [True, False])
def test_the_log_and_status_show_the_step_of_a_running_run(tmp_path, monkeypatch, capsys, is_single):
    reports, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda self: (reports.append(status_report(tmp_path)), advance(self)))
    flags = ["--steps", "3", "--save_seconds", "0"]
    if is_single:
        assert train.main(["--dataset", "ColoredDigits", *flags, "--output_dir", str(tmp_path)]) == 0
    else:
        assert launch(tmp_path, "--datasets", "ColoredDigits", "--algorithms", "ERM", "--n_trials", "2", *flags) == 0
    assert re.search(r"running: \S+: step 2/3 \(66%\), about .* left", reports[2]) and "at this pace" in reports[2]
    assert re.search(r"ERM\S+: step 2/3 \(66%\), about .* left", capsys.readouterr().err)
    assert "left" not in status_report(tmp_path) and not list(tmp_path.rglob("*.pace"))


def test_durations():
    written = [progress.duration(seconds) for seconds in (5, 90, 3590, 200_000)]
    assert written == ["5 s", "2 min", "1 h 0 min", "2 d 7 h"]
