"""How far the runs have come and how long they still need: a bar, lines for a log, and notes for `status`."""

import contextlib
import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..atomic import write_json
from ..hashing import digest
from ..training.settings import Outcome
from .submissions import FOLDER

MIN_SECONDS_BETWEEN_LINES, MAX_SECONDS_BETWEEN_LINES = 1.0, 60.0
SECONDS_BETWEEN_NOTES = 5.0


class RunPace(NamedTuple):
    done: int
    total: int
    steps_a_second: float
    """Since the stage began or the run was resumed, evaluations and saves included."""
    at: float
    """When this was so, in seconds since the epoch."""
    stage_end: int | None = None

    @property
    def seconds_left(self) -> float:
        return (self.total - self.done) / self.steps_a_second

    @property
    def time_left(self) -> str:
        """A later stage may train another network, so this one's speed says nothing about it."""
        end = self.stage_end or self.total
        left = f"about {duration((end - self.done) / self.steps_a_second)} left"
        # A last stage of one step only finishes the model off, for example by averaging its weights.
        return left if self.total - end <= 1 else f"{left} in an early stage"

    def __str__(self) -> str:
        return f"step {self.done}/{self.total} ({100 * self.done // self.total}%), {self.time_left}"


def seconds_for_all(running: Sequence[RunPace], others: int) -> float:
    """If the `others`, which have not begun, are like the running ones, and as many run at once as now."""
    runs_left = others + sum(1 - pace.done / pace.total for pace in running)
    runs_a_second = sum(pace.steps_a_second / pace.total for pace in running)
    longest = max(pace.seconds_left for pace in running)
    return max(longest, runs_left / runs_a_second)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _note_file(root: Path, path: str) -> Path:
    return root / FOLDER / f"{digest(path)}.pace"


def write_pace(root: Path, path: str, pace: RunPace) -> None:
    with contextlib.suppress(OSError):  # a full disk is for the run to report
        write_json(_note_file(root, path), pace._asdict(), indent=None)


def forget_pace(root: Path, path: str) -> None:
    with contextlib.suppress(OSError):
        _note_file(root, path).unlink()


def read_pace(root: Path, path: str) -> RunPace | None:
    try:
        return RunPace(**json.loads(_note_file(root, path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


class SweepProgress:
    """It also leaves notes in `root` for `status`. A log gets its lines every `seconds`, within limits."""

    def __init__(self, root: Path, names: Mapping[str, str], seconds: float = MAX_SECONDS_BETWEEN_LINES) -> None:
        """`names` has the name of each run, by its path within `root`."""
        self.root, self.names, self.ended = root, names, 0
        self.bar = tqdm(total=len(names), bar_format="{percentage:3.0f}%|{bar:10}| {desc}", leave=False, disable=None)
        self._seconds = min(seconds, MAX_SECONDS_BETWEEN_LINES)
        self._firsts: dict[str, RunPace] = {}
        """Each run's first report in its present stage, so that neither loading nor earlier steps count as speed."""
        self._paces: dict[str, RunPace] = {}
        self._started = self._line_due = self._note_due = 0.0

    def update(self, path: str, done: int, total: int, stage_end: int | None = None) -> None:
        now, first = time.time(), self._firsts.get(path)
        if not self._started:
            self._started, self._line_due = now, now + self._seconds
        if first is None or first.stage_end != stage_end:
            self._forget(path)  # an earlier stage's note, or one that a killed process left behind
            self._firsts[path] = RunPace(done, total, 0, now, stage_end)
        elif done > first.done and now > first.at:
            self._paces[path] = RunPace(done, total, (done - first.done) / (now - first.at), now, stage_end)
            if now >= min(self._note_due, self._line_due):
                self._tell(now)

    def _tell(self, now: float) -> None:
        self._note_due = now + SECONDS_BETWEEN_NOTES
        for path, run in self._paces.items():
            write_pace(self.root, path, run)
        running, total = list(self._paces.values()), len(self.names)
        done = self.ended + sum(run.done / run.total for run in running)
        left = seconds_for_all(running, total - self.ended - len(running))
        if self.ended > len(running):  # their time is the better guide, since it includes starting them
            left = max((total - done) / done * (now - self._started), *(run.seconds_left for run in running))
        overall = [f"{self.ended} of {total} runs have ended; about {duration(left)} left"] if total > 1 else []
        self.bar.n = done
        self.bar.set_description_str(" | ".join(map(str, [*overall, *running])))
        if now >= self._line_due:
            self._line_due = now + max(self._seconds, MIN_SECONDS_BETWEEN_LINES)
            if self.bar.disable:
                self.write("\n".join([*(f"{self.names[path]}: {run}" for path, run in self._paces.items()), *overall]))

    def _forget(self, path: str) -> None:
        self._firsts.pop(path, None)
        self._paces.pop(path, None)
        forget_pace(self.root, path)

    def has_ended(self, path: str, outcome: Outcome) -> bool:
        """Takes note of an attempt at a run, and says whether it was the last."""
        if path in self._firsts:
            self._forget(path)
        if outcome.name in ("busy", "interrupted"):
            return False
        self.ended += 1
        self.bar.n = max(self.bar.n, self.ended)
        cause = f": {outcome.cause}" if outcome.cause else ""
        self.write(f"[{self.ended}/{len(self.names)}] {outcome.name}: {self.names[path]}{cause}")
        return True

    def write(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()

    def close(self) -> None:
        for path in list(self._firsts):
            self._forget(path)
        self.bar.close()
