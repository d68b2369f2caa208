"""Progress on stderr: bars on a terminal, a line now and then in a log, and a line for each run that ends."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ..training.settings import Outcome
from . import pace
from .pace import Pace

MAX_RUN_BARS = 8
MIN_SECONDS_BETWEEN_LINES, MAX_SECONDS_BETWEEN_LINES = 1.0, 60.0
SECONDS_BETWEEN_NOTES = 5.0
# The name comes last, since a narrow terminal cuts the end off.
_RUN_BAR = "{percentage:3.0f}%|{bar:10}| step {n}/{total}{postfix}  {desc}"
_SWEEP_BAR = "{percentage:3.0f}%|{bar:10}| runs {n}/{total}{postfix}"


@dataclass
class _Attempt:
    """A run since its first report in this stage, so that neither loading nor earlier steps count towards its speed."""

    path: str
    folder: str
    total: int
    first_step: int
    started: float
    stage_end: int | None
    done: int = 0
    reported: float = 0.0

    @property
    def pace(self) -> Pace | None:
        if self.done <= self.first_step or self.reported <= self.started:
            return None
        speed = (self.done - self.first_step) / (self.reported - self.started)
        return Pace(self.done, self.total, speed, time.time() - (time.monotonic() - self.reported), self.stage_end)


class Progress:
    """With `root`, it also leaves notes there for `status`. A log gets its lines every `seconds`, within limits."""

    def __init__(self, total: int, root: Path | None = None, seconds: float = MAX_SECONDS_BETWEEN_LINES) -> None:
        self.total, self.ended, self.root = total, 0, root
        self.overall = tqdm(total=total, bar_format=_SWEEP_BAR, leave=False, disable=None)
        self.bars: dict[int, tqdm] = {}
        self._seconds = min(seconds, MAX_SECONDS_BETWEEN_LINES)
        self._attempts: dict[int, _Attempt] = {}
        self._started: float | None = None
        self._line_due = self._note_due = 0.0

    def update(
        self, slot: int, path: str, done: int, total: int, folder: str | None = None, stage_end: int | None = None
    ) -> None:
        """`folder` is the run's, within `root`, if that is not `path`."""
        now = time.monotonic()
        if self._started is None:
            self._started, self._line_due = now, now + self._seconds
        if slot not in self._attempts:
            self._attempts[slot] = _Attempt(path, folder or path, total, done, now, stage_end)
            self._forget_note(slot)  # a killed process leaves its own behind
            if slot < MAX_RUN_BARS:
                self.bars[slot] = tqdm(
                    desc=path.rpartition("-")[0],
                    total=total,
                    initial=done,
                    position=slot + 1,
                    bar_format=_RUN_BAR,
                    leave=False,
                    disable=None,
                )
        attempt = self._attempts[slot]
        if stage_end != attempt.stage_end:
            attempt.first_step, attempt.started, attempt.stage_end = done, now, stage_end
        attempt.done, attempt.reported = done, now
        if slot in self.bars:
            self.bars[slot].set_postfix_str(its_pace.time_left if (its_pace := attempt.pace) else "", refresh=False)
            self.bars[slot].update(done - self.bars[slot].n)
        if done > attempt.first_step and now >= min(self._note_due, self._line_due):
            self._tell(now)

    def _tell(self, now: float) -> None:
        running = [(attempt, its_pace) for attempt in self._attempts.values() if (its_pace := attempt.pace)]
        if not running:
            return
        self._note_due = now + SECONDS_BETWEEN_NOTES
        if self.root:
            for attempt, its_pace in running:
                pace.write(self.root, attempt.folder, its_pace)
        left = f"about {pace.duration(self._seconds_left([its_pace for _, its_pace in running], now))} left"
        self.overall.set_postfix_str(left)
        if now >= self._line_due:
            self._line_due = now + max(self._seconds, MIN_SECONDS_BETWEEN_LINES)
            if self.overall.disable:
                for attempt, its_pace in running:
                    self.write(f"{attempt.path}: {its_pace}")
                if self.total > 1:
                    self.write(f"{self.ended} of {self.total} runs have ended; {left}")

    def _seconds_left(self, running: list[Pace], now: float) -> float:
        """Once several runs have ended, their time is the better guide: it includes starting them."""
        assert self._started is not None
        if self.ended <= len(running):
            return pace.seconds_for_all(running, self.total - self.ended - len(running))
        done = self.ended + sum(its_pace.done / its_pace.total for its_pace in running)
        return max((self.total - done) / done * (now - self._started), *(item.seconds_left for item in running))

    def _forget_note(self, slot: int) -> None:
        if self.root:
            pace.forget(self.root, self._attempts[slot].folder)

    def clear(self, slot: int) -> None:
        if slot in self._attempts:
            self._forget_note(slot)
            del self._attempts[slot]
        if slot in self.bars:
            self.bars.pop(slot).close()

    def finish(self, path: str, outcome: Outcome) -> None:
        self.ended += 1
        self.overall.update()
        self.write(
            f"[{self.ended}/{self.total}] {outcome.name}: {path}" + (f": {outcome.cause}" if outcome.cause else "")
        )

    def write(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()

    def close(self) -> None:
        for slot in list(self._attempts):
            self.clear(slot)
        self.overall.close()
