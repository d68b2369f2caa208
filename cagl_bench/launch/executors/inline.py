"""Running a sweep in the calling process, where `breakpoint()` and a notebook's classes work."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from ...store.spec import RunSpec
from ...training.process import borrowed_process
from ...training.run import Runner
from ...training.settings import Outcome, WorkerSettings
from ..progress import Progress


class Inline:
    def __init__(self, root: Path, specs: Mapping[str, RunSpec], settings: WorkerSettings) -> None:
        self.root, self.specs, self.settings = root, specs, settings

    def run(self, should_stop: Callable[[], bool]) -> dict[str, Outcome]:
        """The outcome of every run that ended, here or under another launcher."""
        outcomes, waiting = dict[str, Outcome](), deque(self.specs)
        progress = Progress(len(self.specs), self.root, self.settings.save_seconds)

        def report(done: int, total: int) -> None:
            progress.update(0, self.specs[waiting[0]].path, done, total, waiting[0], runner.stage_end)

        with closing(progress), borrowed_process(self.settings) as settings:
            runner = Runner(settings, should_stop, report)
            while waiting and not should_stop():
                outcome = runner(self.specs[waiting[0]], self.root / waiting[0])
                progress.clear(0)
                if outcome.name == "busy":  # finding that out took a while, so this is no tight loop
                    waiting.rotate(-1)
                elif outcome.name != "interrupted":
                    outcomes[path := waiting.popleft()] = outcome
                    progress.finish(self.specs[path].path, outcome)
        return outcomes
