"""Where each run of a sweep stands, and the commands that act on that: status, cancel and delete_incomplete."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock
from tabulate import tabulate

from ..errors import unknown_name
from ..messages import say
from ..plugin.fields import as_text
from ..plugin.registry import normal_name
from ..sources.dataset_text import split_dataset
from ..store.plan import Cell, StoredPlan, sweep_lock
from ..store.run_folder import RunFolder
from . import slurm_queue
from .progress import RunPace, duration, read_pace, seconds_for_all
from .submissions import live_launchers, live_slurm_tasks, read_submissions

STATES = (
    *("done", "stopped", "running", "queued", "paused", "interrupted"),
    *("failed", "not launched", "damaged", "unreadable", "unknown"),
)
LIVE_STATES = ("running", "queued", "unknown")
MAX_RUNNING_SHOWN = 20
SECONDS_UNTIL_OLD = 300


class RunStanding(NamedTuple):
    state: str
    cause: str = ""
    log: Path | None = None
    on_slurm: bool = False
    """Whether a live Slurm task holds the run."""


def survey(root: Path, paths: Iterable[str], *, tolerate_silence: bool = False) -> dict[str, RunStanding]:
    """If Slurm does not answer, this raises, or with `tolerate_silence` calls its unfinished runs unknown."""
    submissions = read_submissions(root)
    jobs = [item for item in submissions if item.kind == "slurm" and not item.rejected]
    logs = {path: job.log(root, task) for job in jobs for task, runs in enumerate(job.tasks) for path in runs}
    local = {path for launcher in live_launchers(submissions) for path in launcher.tasks[0]}
    # Slurm is asked before the folders are read, so a run that ends in between is seen as done, not as lost.
    on_slurm: set[str] = set()
    silence: slurm_queue.SchedulerSilent | None = None
    try:
        on_slurm = {path for job, task in live_slurm_tasks(jobs) for path in job.tasks[task.position]}
    except slurm_queue.SchedulerSilent as error:
        silence = error
    standings = {}
    for path in paths:
        folder = RunFolder(root / path)
        state = folder.state(records=False, models=True)
        name, cause, log = str(state.name), state.cause, None
        if name in ("unfinished", "not launched", "damaged", "paused", "stopped"):
            if folder.is_live():
                name = "running"
            elif path in on_slurm or path in local:
                name = "queued"
            elif silence and path in logs:
                if not tolerate_silence:
                    raise silence
                name, cause = "unknown", str(silence)
            else:  # it may have ended just now
                state = folder.state(records=False, models=True)
                name, cause = state.name, state.cause
            name = "interrupted" if name == "unfinished" else name
        cause = "" if state.name == "stopped" else cause
        if name not in ("done", "paused", "stopped") and path in logs and logs[path].exists():
            log = logs[path]
            cause = cause or ("its Slurm job ended first" if name in ("interrupted", "not launched") else "")
        standings[path] = RunStanding(name, cause, log, path in on_slurm)
    return standings


def summary(standings: Iterable[RunStanding]) -> str:
    counts = Counter(standing.state for standing in standings)
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])


def _paces(root: Path, standings: Mapping[str, RunStanding]) -> dict[str, RunPace]:
    noted = {path: read_pace(root, path) for path, standing in standings.items() if standing.state == "running"}
    return {path: note for path, note in noted.items() if note}


def outlook(root: Path, standings: Mapping[str, RunStanding]) -> str:
    """The summary, with the time left if any running run has told its pace."""
    line, paces = summary(standings.values()), list(_paces(root, standings).values())
    if not paces:
        return line
    others = sum(standing.state in ("running", "queued") for standing in standings.values()) - len(paces)
    return f"{line}; about {duration(seconds_for_all(paces, others))} left at this pace"


def _running(root: Path, standings: Mapping[str, RunStanding]) -> list[str]:
    lines = []
    for path, note in _paces(root, standings).items():
        age = time.time() - note.at
        as_of = f", as of {duration(age)} ago" if age > SECONDS_UNTIL_OLD else ""
        lines.append(f"running: {path}: {note}{as_of}")
    if len(lines) > MAX_RUNNING_SHOWN:
        lines[MAX_RUNNING_SHOWN:] = [f"... and {len(lines) - MAX_RUNNING_SHOWN} more that are running"]
    return lines


def status_report(root: Path) -> str:
    manifest = StoredPlan.read(root)
    standings = survey(root, manifest.run_paths(), tolerate_silence=True)
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for cell in manifest.cells:
        counts[cell.title, cell.row].update(standings[run.path].state for run in cell.runs)
    shown = [state for state in STATES if any(count[state] for count in counts.values())]
    rows = [[*key, *(count[state] or "" for state in shown)] for key, count in counts.items()]
    lines = [f"{manifest.name}: {len(standings)} runs: {outlook(root, standings)}", ""]
    lines.append(tabulate(rows, ["data set", "algorithm", *shown], disable_numparse=True))
    details = _running(root, standings)
    details += dict.fromkeys(s.cause for s in standings.values() if s.state == "unknown")
    for path, standing in standings.items():
        if standing.cause and standing.state != "unknown":
            logs = [RunFolder(root / path).failure] if standing.state == "failed" else []
            places = "".join(f"\n  log: {log}" for log in (*logs, standing.log) if log)
            details.append(f"{standing.state}: {path}: {standing.cause}{places}")
    details += [f"skipped: {item.row} on {item.table}: {item.reason}" for item in manifest.skipped]
    return "\n".join([*lines, *([""] if details else []), *details])


def cancel(root: Path) -> None:
    StoredPlan.read(root)
    with sweep_lock(root):  # a launcher holds it while it submits
        submissions = read_submissions(root)
        stopped = []
        for launcher in live_launchers(submissions):
            launcher.file("cancel").touch()
            stopped.append("a launcher")
        jobs = sorted({(task.cluster, task.job_id.partition("_")[0]) for _, task in live_slurm_tasks(submissions)})
    for cluster in dict(jobs):
        slurm_queue.cancel_jobs([job for its_cluster, job in jobs if its_cluster == cluster], cluster)
    stopped += [f"Slurm job {job} on {cluster}" if cluster else f"Slurm job {job}" for cluster, job in jobs]
    say(f"cancelled {', '.join(stopped)}; launch again to resume" if stopped else "nothing is queued or running")


def delete_incomplete(root: Path, datasets: list[str] | None = None, algorithms: list[str] | None = None) -> None:
    """Remove the plan's interrupted, failed and damaged runs; if names are given, only theirs."""
    manifest, deleted = StoredPlan.read(root), 0
    for kind, names in (("dataset", datasets), ("algorithm", algorithms)):
        for name in names or ():
            if not any(_is_named(cell, kind, name) for cell in manifest.cells):
                raise unknown_name(f"{kind} of this sweep", name, {getattr(cell, kind) for cell in manifest.cells})
        manifest.cells = [c for c in manifest.cells if not names or any(_is_named(c, kind, name) for name in names)]
    with sweep_lock(root):
        standings = survey(root, manifest.run_paths())
        for path, standing in standings.items():
            if standing.state in ("interrupted", "failed", "damaged"):
                deleted += _delete(RunFolder(root / path))
    active = sum(standing.state in ("running", "queued") for standing in standings.values())
    say(f"deleted {deleted} incomplete runs" + (f"; left {active} that are running or queued" if active else ""))


def _is_named(cell: Cell, kind: str, text: str) -> bool:
    """Options narrow a data set's name, as at launch. A cell knows only the last part of a path."""
    name, options = split_dataset(text)
    return normal_name(name) == normal_name(getattr(cell, kind)) and all(
        as_text(cell.options.get(key)) in (value, value.removesuffix(".0"), Path(value).name)
        for key, value in options.items()
    )


def _delete(folder: RunFolder) -> bool:
    try:
        with folder.lock():
            if folder.state(models=True).name == "done":
                return False
            folder.clear()
    except filelock.Timeout:
        return False
    with contextlib.suppress(OSError):  # the user may have put files of their own there
        (folder.path / ".lock").unlink(missing_ok=True)  # only now, since Windows keeps a file that is open
        folder.path.rmdir()
    return True
