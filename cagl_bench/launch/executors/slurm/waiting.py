"""Following a sweep's jobs until they end, and submitting those that a limit on jobs held back."""

import time
from collections.abc import Iterator
from pathlib import Path

from ....messages import say
from ....store.plan import sweep_lock
from ... import status
from ...progress import MAX_SECONDS_BETWEEN_LINES
from ...submissions import live_slurm_tasks, local_submission, read_submissions
from . import scheduler
from .arrays import Submitter

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 30.0


def _looks(root: Path, paths: list[str]) -> Iterator[dict[str, status.Standing]]:
    """Polls ever more slowly, to spare the controller, and tells of each change and of the time left."""
    pause, last, said_at = FIRST_PAUSE, "", time.monotonic()
    while True:
        standings = status.survey(root, paths, tolerate_silence=True)
        summary = status.summary(standings.values())
        if summary != last or ("running" in summary and time.monotonic() - said_at > MAX_SECONDS_BETWEEN_LINES):
            say(status.outlook(root, standings))
            last, said_at = summary, time.monotonic()
        yield standings
        time.sleep(pause)
        pause = min(pause * 1.05, LONGEST_PAUSE)


def wait_for(root: Path, paths: list[str]) -> None:
    """Until no run is queued or running."""
    for standings in _looks(root, paths):
        if not any(standing.state in ("queued", "running", "unknown") for standing in standings.values()):
            return


def submit_as_room_frees(submitter: Submitter, paths: list[str]) -> None:
    """The runs that wait are claimed as a local launcher's are: they count as queued, and `cancel` reaches them."""
    root, looks = submitter.root, _looks(submitter.root, paths)
    if submitter.waiting:
        say(f"Slurm's limit on submitted jobs ({submitter.limit}) is reached; the rest follows as tasks end")
    while submitter.waiting:
        with local_submission(root, [path for task in submitter.waiting for path in task]) as claim:
            cancelled = claim.file(root, "cancel").exists
            full, wanted = _count_live(root), min(submitter.options.array_parallelism or 1, len(submitter.waiting))
            for _ in looks:
                live = _count_live(root)
                full = live if full is None else full
                if cancelled() or (live is not None and live <= max(0, (full or 0) - wanted)):
                    break
            n_accepted = len(submitter.accepted)
            if not cancelled():
                _submit_unclaimed(submitter)
            if cancelled():
                if len(submitter.accepted) > n_accepted:  # it came while sbatch ran
                    status.cancel(root)
                return
            if submitter.waiting and not live and len(submitter.accepted) == n_accepted:
                raise submitter.refusal()


def _count_live(root: Path) -> int | None:
    try:
        return len(live_slurm_tasks(read_submissions(root)))
    except scheduler.SchedulerSilent:
        return None


def _submit_unclaimed(submitter: Submitter) -> None:
    """Another launcher may have taken some of the runs meanwhile."""
    with sweep_lock(submitter.root):
        standings = status.survey(submitter.root, [path for task in submitter.waiting for path in task])
        free = {path for path, standing in standings.items() if standing.state == "queued" and not standing.on_slurm}
        submitter.waiting = [own for task in submitter.waiting if (own := [path for path in task if path in free])]
        submitter.submit()
