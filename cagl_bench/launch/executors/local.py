"""Running a sweep on this machine, with one long-lived worker for each slot."""

import contextlib
import dataclasses
import multiprocessing
import signal
import sys
import types
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import wait
from typing import Any

from joblib import cpu_count

from ...errors import UserError
from ...plugin.devices import available_devices
from ...store.run_folder import RunFolder
from ...store.spec import RunSpec
from ...training.settings import Outcome, WorkerSettings
from ..order import LaunchOrder
from ..progress import SweepProgress
from ..stopping import handling
from .worker import READY, SECONDS_TO_SAVE, serve

MAX_DEATHS = 3


def worker_devices(order: LaunchOrder) -> list[str]:
    """One for each worker."""
    devices = available_devices("cuda" if order.command_launcher == "multi_gpu" else order.settings.device)
    usual = max(1, cpu_count() // order.settings.threads) if devices == ["cpu"] else len(devices) * order.runs_per_gpu
    return [devices[slot % len(devices)] for slot in range(order.workers or usual)]


@contextlib.contextmanager
def _without_main_module() -> Iterator[None]:
    """A new process would run the user's script again, and its `run_sweep` too. Its classes travel in the settings."""
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


class _WorkerProcess:
    def __init__(self, settings: WorkerSettings) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, settings))
        # Ctrl-C is for the launcher alone, which passes it on; an ignored signal stays ignored in the child.
        with handling(signal.SIG_IGN, signal.SIGINT), _without_main_module():
            self.process.start()
        theirs.close()
        self.path: str | None = None
        self.has_started = False

    def close(self) -> None:
        self.connection.close()
        self.process.join(SECONDS_TO_SAVE)
        self.process.kill()
        self.process.join()


class WorkerPool:
    def __init__(self, order: LaunchOrder, specs: Mapping[str, RunSpec]) -> None:
        self.root, self.specs, self.settings = order.root, specs, order.settings
        self.devices = dict(enumerate(worker_devices(order)))
        """By slot. A slot whose worker cannot start is taken out."""
        self.workers: dict[int, _WorkerProcess] = {}
        self.waiting = deque(specs)
        self.deaths: Counter[str | int] = Counter()
        """By run, or by slot for a worker that had not started."""
        self.progress = SweepProgress(self.root, {path: path for path in specs}, self.settings.save_seconds)

    def run(self, should_stop: Callable[[], bool]) -> bool:
        """Returns whether every run ended, here or under another launcher."""
        try:
            while self.progress.ended < len(self.specs) and not should_stop():
                self._hand_out()
                slots: dict[Any, int] = {worker.connection: slot for slot, worker in self.workers.items()}
                for connection in wait(list(slots), timeout=0.2):
                    self._listen(slots[connection])
        finally:
            for worker in self.workers.values():
                worker.process.terminate()  # one that is training saves first
                worker.connection.close()
            for worker in self.workers.values():
                worker.close()
            self.progress.close()
        return self.progress.ended == len(self.specs)

    def _hand_out(self) -> None:
        for slot, device in self.devices.items():
            if self.waiting and (slot not in self.workers or self.workers[slot].path is None):
                if slot not in self.workers:
                    self.workers[slot] = _WorkerProcess(dataclasses.replace(self.settings, device=device))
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
            if worker.path is None:
                return
            message = self._after_death(slot, worker.path, worker)
        assert worker.path is not None
        if message == READY:
            worker.has_started = True
        elif isinstance(message, Outcome):
            if not self.progress.has_ended(worker.path, message):
                # Finding a run busy takes a while, so this is no tight loop.
                self.waiting.insert(len(self.waiting) if message.name == "busy" else 0, worker.path)
            worker.path = None
        else:
            self.progress.update(worker.path, *message)

    def _after_death(self, slot: int, path: str, worker: _WorkerProcess) -> Outcome:
        exit_code = worker.process.exitcode or 0
        how = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        fix = "if memory ran out, use fewer --workers" if exit_code < 0 else "see what it printed"
        self.deaths[path if worker.has_started else slot] += 1
        # A death before the start is no fault of the run's. Only a signal may have spared the next worker.
        if not worker.has_started and (exit_code >= 0 or self.deaths[slot] == MAX_DEATHS):
            del self.devices[slot]
            if not self.devices:
                raise UserError(f"no worker could start; the last ended with {how}: {fix}. Then launch again")
        if self.deaths[path] < MAX_DEATHS:
            self.progress.write(f"a worker ended with {how}; {path} goes to another")
            return Outcome("interrupted")
        cause = f"its worker died {MAX_DEATHS} times, last with {how}; {fix}"
        with contextlib.suppress(OSError):
            (self.root / path).mkdir(parents=True, exist_ok=True)
            RunFolder(self.root / path).mark_failed(cause)
        return Outcome("failed", cause)
