"""Following a sweep's jobs until they end, and submitting those that a limit on jobs held back."""

import contextlib
import time

from ....messages import say
from ....store.plan import sweep_lock
from ... import status
from ...progress import MAX_SECONDS_BETWEEN_LINES
from ...slurm_queue import SchedulerSilent
from .arrays import ArraySubmitter

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 30.0


def follow(submitter: ArraySubmitter) -> bool:
    """With `--wait`, until no run is queued or running. Returns False if the sweep was cancelled meanwhile."""
    if not submitter.order.wait:
        if submitter.waiting:
            raise submitter.refusal()
        return True
    if submitter.waiting:
        say(f"Slurm's limit on submitted jobs ({submitter.limit}) is reached; the rest follows as tasks end")
    root, pause, last, said_at = submitter.order.root, FIRST_PAUSE, "", time.monotonic()
    while not submitter.claim.is_cancelled():
        if submitter.waiting:
            with contextlib.suppress(SchedulerSilent):
                _submit_if_there_is_room(submitter)
        standings = status.survey(root, submitter.specs, tolerate_silence=True)
        summary = status.summary(standings.values())
        if summary != last or ("running" in summary and time.monotonic() - said_at > MAX_SECONDS_BETWEEN_LINES):
            say(status.outlook(root, standings))
            last, said_at = summary, time.monotonic()
        if not any(standing.state in status.LIVE_STATES for standing in standings.values()):
            return True
        time.sleep(pause)
        pause = min(pause * 1.05, LONGEST_PAUSE)  # ever more slowly, to spare the controller
    return False


def _submit_if_there_is_room(submitter: ArraySubmitter) -> None:
    root, n_accepted, n_live = submitter.order.root, len(submitter.accepted), len(submitter.live_tasks())
    wanted = min(submitter.order.slurm.array_parallelism or 1, len(submitter.waiting))
    if n_live > max(0, submitter.n_live_at_limit - wanted):
        return
    with sweep_lock(root):  # `cancel` takes it too, so that it misses no job
        if submitter.claim.is_cancelled():
            return
        # Another launcher may have taken some of the runs meanwhile.
        standings = status.survey(root, submitter.claim.tasks[0])
        free = {path for path, standing in standings.items() if standing.state == "queued" and not standing.on_slurm}
        tasks = ([path for path in task if path in free] for task in submitter.waiting)
        submitter.waiting = list(filter(None, tasks))
        submitter.claim.hold(list(free))
        submitter.submit()
    if submitter.waiting and not n_live and len(submitter.accepted) == n_accepted:
        raise submitter.refusal()
