"""How far a running run has come and how long it still needs, and the note by which `status` learns of that."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..atomic import write_json
from ..hashing import digest
from .submissions import FOLDER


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


def _file(root: Path, path: str) -> Path:
    return root / FOLDER / f"{digest(path)}.pace"


def write(root: Path, path: str, pace: RunPace) -> None:
    with contextlib.suppress(OSError):  # a full disk is for the run to report
        write_json(_file(root, path), pace._asdict(), indent=None)


def forget(root: Path, path: str) -> None:
    with contextlib.suppress(OSError):
        _file(root, path).unlink()


def read(root: Path, path: str) -> RunPace | None:
    try:
        return RunPace(**json.loads(_file(root, path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
