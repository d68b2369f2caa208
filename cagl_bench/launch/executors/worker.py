"""A long-lived process of the local pool."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

from ...errors import describe
from ...training.settings import WorkerSettings
from ..stopping import StopFlag, handling

READY = "ready"
SECONDS_TO_SAVE = 30
SECONDS_BETWEEN_REPORTS = 0.25


def serve(connection: Connection, settings: WorkerSettings) -> None:
    """Say READY, then take (spec, path) pairs until the launcher hangs up; answer with progress, then an outcome."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # where it is not inherited: on Windows, or from a thread
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a plugin's prints must not land among the tables
    stop, working, reported_at = StopFlag(), threading.Event(), 0.0
    threading.Thread(target=_leave_with_launcher, args=(stop, working), daemon=True).start()

    def report(done: int, total: int) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > SECONDS_BETWEEN_REPORTS:
            reported_at = time.monotonic()
            with contextlib.suppress(OSError):
                connection.send((done, total, runner.stage_end))

    from ...training.process import prepare_process
    from ...training.run import Runner

    try:
        settings = prepare_process(settings)
    except Exception as error:
        sys.exit(f"a worker cannot start: {describe(error)}")
    with handling(stop.set, signal.SIGTERM), contextlib.suppress(EOFError, OSError):
        runner = Runner(settings, stop, report)
        connection.send(READY)
        while not stop():
            job = connection.recv()
            working.set()
            outcome = runner(*job)
            working.clear()
            connection.send(outcome)


def _leave_with_launcher(stop: StopFlag, working: threading.Event) -> None:
    """However the launcher ends, save the run if there is one, and go."""
    launcher = multiprocessing.parent_process()
    assert launcher is not None
    launcher.join()
    stop.set()
    deadline = time.monotonic() + SECONDS_TO_SAVE
    while working.is_set() and time.monotonic() < deadline:
        time.sleep(0.05)
    os._exit(1)
