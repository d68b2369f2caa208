"""Running a sweep on this machine, with one long-lived worker for each slot."""

import contextlib
import dataclasses
import multiprocessing
import signal
import sys
import threading
import time
import types
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from ...store.run_folder import RunFolder
from ...store.spec import RunSpec
from ...training.settings import Outcome, WorkerSettings
from ..progress import Progress
from .worker import SECONDS_TO_SAVE, serve

MAX_WORKER_DEATHS_PER_RUN = 3
SECONDS_BETWEEN_LOCK_CHECKS = 1.0


@contextlib.contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """It is for the launcher alone, which passes it on; an ignored signal stays ignored in the child."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def _without_main_module() -> Iterator[None]:
    """A new process would run the user's script again, and its `run_sweep` too. Its classes travel in the settings."""
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


class _Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, settings))
        with _ignoring_ctrl_c(), _without_main_module():
            self.process.start()
        theirs.close()
        self.path: str | None = None

    def close(self) -> None:
        self.connection.close()
        self.process.join(SECONDS_TO_SAVE)
        self.process.kill()
        self.process.join()


class Pool:
    """`devices` has one entry for each worker."""

    def __init__(
        self, root: Path, specs: Mapping[str, RunSpec], settings: WorkerSettings, devices: Sequence[str]
    ) -> None:
        self.root, self.specs = root, specs
        self.settings = [dataclasses.replace(settings, device=device) for device in devices]
        self.workers: dict[int, _Worker] = {}
        self.waiting = deque(specs)
        self.held_elsewhere: list[str] = []
        self.deaths: Counter[str] = Counter()
        self.outcomes: dict[str, Outcome] = {}
        self.progress = Progress(len(specs), root, settings.save_seconds)

    def run(self, should_stop: Callable[[], bool]) -> dict[str, Outcome]:
        """The outcome of every run that ended, here or under another launcher."""
        checked_at = time.monotonic()
        try:
            while len(self.outcomes) < len(self.specs) and not should_stop():
                self._hand_out()
                slots: dict[Any, int] = {worker.connection: slot for slot, worker in self.workers.items()}
                for connection in wait(list(slots), timeout=0.2):
                    self._listen(slots[connection])
                if time.monotonic() - checked_at > SECONDS_BETWEEN_LOCK_CHECKS:
                    free = [path for path in self.held_elsewhere if not RunFolder(self.root / path).is_live()]
                    self.held_elsewhere = [path for path in self.held_elsewhere if path not in free]
                    self.waiting.extend(free)
                    checked_at = time.monotonic()
        finally:
            for worker in self.workers.values():
                worker.process.terminate()  # one that is training saves first
                worker.connection.close()
            for worker in self.workers.values():
                worker.close()
            self.progress.close()
        return self.outcomes

    def _hand_out(self) -> None:
        for slot, settings in enumerate(self.settings):
            if self.waiting and (slot not in self.workers or self.workers[slot].path is None):
                if slot not in self.workers:
                    self.workers[slot] = _Worker(settings)
                worker = self.workers[slot]
                worker.path = path = self.waiting.popleft()
                with contextlib.suppress(OSError):  # a dead worker is noticed when listening
                    worker.connection.send((self.specs[path], self.root / path))

    def _listen(self, slot: int) -> None:
        worker = self.workers[slot]
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            self.workers.pop(slot).close()
            if worker.path:
                self._settle(slot, worker.path, self._after_death(worker.path, worker.process.exitcode or 0))
            return
        assert worker.path is not None
        if isinstance(message, Outcome):
            self._settle(slot, worker.path, message)
            worker.path = None
        else:
            done, total, stage_end = message
            self.progress.update(slot, worker.path, done, total, stage_end=stage_end)

    def _after_death(self, path: str, exit_code: int) -> Outcome:
        how = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        self.deaths[path] += 1
        if self.deaths[path] < MAX_WORKER_DEATHS_PER_RUN:
            self.progress.write(f"a worker ended with {how}; resuming {path} in a new one")
            return Outcome("interrupted")
        cause = f"its worker died {self.deaths[path]} times, last with {how}"
        cause += "; if memory ran out, use fewer --workers" if exit_code < 0 else "; see what it printed"
        with contextlib.suppress(OSError):
            (self.root / path).mkdir(parents=True, exist_ok=True)
            RunFolder(self.root / path).mark_failed(cause)
        return Outcome("failed", cause)

    def _settle(self, slot: int, path: str, outcome: Outcome) -> None:
        self.progress.clear(slot)
        if outcome.name == "interrupted":
            self.waiting.appendleft(path)
        elif outcome.name == "busy":
            self.held_elsewhere.append(path)
        else:
            self.outcomes[path] = outcome
            self.progress.finish(path, outcome)
