"""The local launcher with real worker processes, and real signals."""

import contextlib
import os
import random
import signal

import psutil
import pytest
from helpers import Trace, csv_text, start, wait_until

from cagl_bench import sweep
from cagl_bench.launch.launcher import worker_devices
from cagl_bench.launch.order import Execution

FLAGS = [*Trace.FLAGS, "--datasets", "ColoredDigits", "--steps", "60", "--checkpoint_freq", "7", "--device", "cpu"]


@pytest.fixture
def launch_process(tmp_path):
    processes = []

    def begin(*flags):
        words = ["launch", *FLAGS, "--output_dir", tmp_path / "out", "--workers", "1", *flags]
        processes.append(start("sweep", *words, start_new_session=True))
        return processes[-1]

    yield begin
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def after_more_steps(trace, n):
    target = len(trace.steps()) + n
    wait_until(lambda: len(trace.steps()) >= target, "training steps")


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_workers_are_spread_over_all_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert worker_devices(Execution(runs_per_gpu=2)) == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]


@pytest.mark.slow
def test_ten_sigkills_change_nothing(tmp_path, trace, launch_process):
    clean = trace.clean_csv(tmp_path / "clean", *FLAGS)
    for steps in random.Random(0).choices(range(2, 22), k=10):
        process = launch_process("--save_seconds", "0.1")
        after_more_steps(trace, steps)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    trace.slow.unlink()
    assert launch_process().wait() == 0
    assert csv_text(tmp_path / "out") == clean
    assert trace.repeats() <= 10 * 3  # a save follows every second slow step, and one more may be under way


@pytest.mark.slow
def test_two_launchers_run_each_run_once(tmp_path, trace, launch_process):
    clean = trace.clean_csv(tmp_path / "clean", *FLAGS)
    first, second = launch_process(), launch_process()
    assert first.communicate()[0] == second.communicate()[0]
    assert (first.returncode, second.returncode, trace.repeats()) == (0, 0, 0)
    assert csv_text(tmp_path / "out") == clean


@pytest.mark.slow
def test_every_way_of_stopping_saves_and_leaves_no_process(tmp_path, trace, launch_process):
    clean = trace.clean_csv(tmp_path / "clean", *FLAGS)
    ways = [
        (lambda process: os.killpg(process.pid, signal.SIGINT), 130),
        (lambda process: process.terminate(), 143),
        (lambda process: process.kill(), -signal.SIGKILL),
        (lambda process: sweep.main(["cancel", "--output_dir", str(tmp_path / "out")]), 1),
    ]
    for stop, exit_code in ways:
        process = launch_process()
        after_more_steps(trace, 5)
        children = psutil.Process(process.pid).children(recursive=True)
        stop(process)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == exit_code
        wait_until(lambda: all(map(is_gone, children)), "the workers to end")  # noqa: B023
    assert trace.repeats() == 0

    process = launch_process()
    after_more_steps(trace, 5)
    os.kill(int(trace.steps()[-1].pid), signal.SIGKILL)
    trace.slow.unlink()
    assert "a worker ended with signal 9" in process.communicate()[1]
    assert process.returncode == 0
    assert csv_text(tmp_path / "out") == clean
