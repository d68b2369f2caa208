"""Training runs one after another in the calling process, where `breakpoint()` and a notebook's classes work."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from ...store.spec import RunSpec
from ...training.process import borrowed_process
from ...training.run import Runner
from ...training.settings import WorkerSettings
from ..progress import SweepProgress


def train_here(root: Path, specs: Mapping[str, RunSpec], settings: WorkerSettings, stop: Callable[[], bool]) -> bool:
    """Returns whether every run ended, here or under another launcher."""
    waiting = deque(specs)
    progress = SweepProgress(root, {path: spec.path for path, spec in specs.items()}, settings.save_seconds)

    def report(done: int, total: int) -> None:
        progress.update(path, done, total, runner.stage_end)

    with closing(progress), borrowed_process(settings) as settings:
        runner = Runner(settings, stop, report)
        while waiting and not stop():
            path = waiting.popleft()
            if not progress.has_ended(path, runner(specs[path], root / path)):
                waiting.append(path)  # finding a run busy takes a while, so this is no tight loop
    return not waiting
