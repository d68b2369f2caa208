"""The local launcher with real worker processes, and real signals."""

import contextlib
import os
import random
import signal

import psutil
import pytest
from helpers import Trace, csv_text, launch, wait_until
from warm_process import WarmProcess

from cagl_bench import sweep
from cagl_bench.launch.executors.local import worker_devices
from cagl_bench.launch.order import make_order
from cagl_bench.launch.status import status_report

FLAGS = [*Trace.FLAGS, "--datasets", "ColoredDigits", "--steps", "60", "--checkpoint_freq", "7", "--device", "cpu"]
FRAGILE = """
import multiprocessing, os
if multiprocessing.parent_process():
    with open(os.environ["TRACE"], "a") as starts:
        starts.write("x")
    {}
"""


@pytest.fixture
def launch_process(tmp_path):
    processes = []

    def begin(*flags):
        words = ["sweep", "launch", *FLAGS, "--output_dir", tmp_path / "out", "--workers", "1", *flags]
        processes.append(WarmProcess(tmp_path / f"launch-{len(processes)}", words))
        return processes[-1]

    yield begin
    for process in processes:
        process.signal_all(signal.SIGKILL)
        process.wait()


def after_more_steps(trace, n):
    target = len(trace.steps()) + n
    wait_until(lambda: len(trace.steps()) >= target, "training steps")


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_workers_are_spread_over_all_gpus(monkeypatch):
    monkeypatch.setattr("cagl_bench.plugin.devices._gpus", lambda: (["cuda:0", "cuda:1"], ""))
    assert worker_devices(make_order(None, {"runs_per_gpu": 2})) == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]


@pytest.mark.slow
def test_ten_sigkills_change_nothing(tmp_path, trace, launch_process):
    clean = trace.clean_csv(tmp_path / "clean", *FLAGS)
    for steps in random.Random(0).choices(range(2, 22), k=10):
        process = launch_process("--save_seconds", "0.1", "--command_launcher", "inline")
        after_more_steps(trace, steps)
        process.signal_all(signal.SIGKILL)
        process.wait()
    trace.slow.unlink()
    assert launch(tmp_path / "out", *FLAGS) == 0
    assert csv_text(tmp_path / "out") == clean
    assert trace.repeats() <= 10 * 3  # a save follows every second slow step, and one more may be under way


@pytest.mark.slow
def test_two_launchers_run_each_run_once(tmp_path, trace, launch_process):
    clean = trace.clean_csv(tmp_path / "clean", *FLAGS)
    first = launch_process()
    after_more_steps(trace, 1)
    second = launch_process("--command_launcher", "inline")
    assert (first.wait(), second.wait(), trace.repeats()) == (0, 0, 0)
    assert first.stdout == second.stdout
    assert csv_text(tmp_path / "out") == clean


@pytest.mark.slow
def test_every_way_of_stopping_saves_and_leaves_no_process(tmp_path, trace, launch_process):
    clean = trace.clean_csv(tmp_path / "clean", *FLAGS)
    ways = [
        (lambda process: process.signal_all(signal.SIGINT), 130),
        (lambda process: os.kill(process.pid, signal.SIGTERM), 143),
        (lambda process: os.kill(process.pid, signal.SIGKILL), -signal.SIGKILL),
        (lambda process: sweep.main(["cancel", "--output_dir", str(tmp_path / "out")]), 1),
    ]
    for stop, exit_code in ways:
        process = launch_process()
        after_more_steps(trace, 5)
        children = psutil.Process(process.pid).children(recursive=True)
        stop(process)
        assert process.wait() == exit_code
        wait_until(lambda: all(map(is_gone, children)), "the workers to end")  # noqa: B023
        assert "Traceback" not in process.stderr
    assert trace.repeats() == 0

    process = launch_process()
    after_more_steps(trace, 5)
    os.kill(int(trace.steps()[-1].pid), signal.SIGKILL)
    trace.slow.unlink()
    assert process.wait() == 0 and "a worker ended with signal 9" in process.stderr
    assert csv_text(tmp_path / "out") == clean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "starts", "message"),
    [
        ("raise ImportError('no driver')", 1, "ImportError: no driver"),
        ("os.kill(os.getpid(), 9)", 3, "fewer --workers"),
    ],
)
def test_a_worker_that_cannot_start_fails_no_run(tmp_path, trace, capfd, ending, starts, message):
    (tmp_path / "fragile.py").write_text(FRAGILE.format(ending))
    flags = ["--plugin", tmp_path / "fragile.py", "--datasets", "ColoredDigits", "--algorithms", "ERM", "--steps", 2]
    assert launch(tmp_path / "out", *flags, "--command_launcher", "local", "--workers", 1) == 2
    said = capfd.readouterr().err
    assert message in said and "error: no worker could start" in said
    assert len(trace.path.read_text()) == starts
    assert "3 not launched" in status_report(tmp_path / "out")
    assert launch(tmp_path / "out", *flags) == 0
