"""Submitting runs to Slurm as job arrays, through submitit, and following them until they end."""

import contextlib
import dataclasses
import io
import math
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from ....errors import UserError
from ....messages import say
from ....store.plan import sweep_lock
from ....store.spec import RunSpec
from ... import slurm_queue, status
from ...order import LaunchOrder
from ...progress import MAX_SECONDS_BETWEEN_LINES
from ...slurm_options import SlurmOptions
from ...submissions import LOG_FOLDER, Submission, live_slurm_tasks, read_submissions
from . import environment
from .task import SlurmTask

# A task should train on about this much to be worth its start-up and its turn in the queue.
PIXELS_PER_TASK = 1e9
MAX_PACKED_RUNS = 8
# As in QOSMaxSubmitJobPerUserLimit, AssocGrpSubmitJobsLimit and MaxSubmitJobsPerAccount.
_SUBMIT_LIMIT = re.compile(r"\w*(?:Max|Grp)SubmitJob\w*")
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 30.0


def pack(paths: list[str], pixels: Mapping[str, float], options: SlurmOptions) -> list[list[str]]:
    """Group the runs, in order, into tasks."""
    tasks: list[list[str]] = []
    for path in paths:
        fits = bool(tasks) and len(tasks[-1]) < (options.runs_per_task or MAX_PACKED_RUNS)
        if fits and not options.runs_per_task:
            fits = sum(pixels[one] for one in (*tasks[-1], path)) <= PIXELS_PER_TASK
        if fits:
            tasks[-1].append(path)
        else:
            tasks.append([path])
    return tasks


def _check_output_dir(root: Path) -> None:
    if any(character in str(root) for character in "%\\\n\r"):
        raise UserError(f"Slurm reads %, \\ and line breaks in a log path as patterns; rename {str(root)!r}")


def check_can_submit(root: Path) -> None:
    from submitit import JobEnvironment

    for command in ("sbatch", "srun", "squeue", "scontrol"):
        if not shutil.which(command):
            fix = "launch from a login node, or use --command_launcher local"
            raise UserError(f"Slurm was asked for, but {command} is not on PATH; {fix}")
    _check_output_dir(root)
    if f"SIG{JobEnvironment.USR_SIG}" not in signal.Signals.__members__:
        raise UserError(f"SUBMITIT_PREEMPT_SIGNAL={JobEnvironment.USR_SIG} names no signal; write it as in USR1")


def sbatch_script(order: LaunchOrder, n_tasks: int) -> str:
    """The script of the first array, without needing Slurm."""
    from submitit.slurm.slurm import _make_sbatch_string

    _check_output_dir(order.root)
    folder = order.root / LOG_FOLDER
    command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(folder)])
    parameters = order.slurm.submitit_parameters(order.settings.device, order.settings.threads)
    parameters["map_count"] = n_tasks if n_tasks > 1 else None
    return _make_sbatch_string(command, folder, job_name=order.slurm.name_prefix, **parameters)


class ArraySubmitter:
    """Hands tasks to Slurm as far as its limit on jobs allows. The others are `waiting`, held by the `claim`."""

    def __init__(
        self, order: LaunchOrder, specs: Mapping[str, RunSpec], tasks: list[list[str]], claim: Submission
    ) -> None:
        self.order, self.specs, self.waiting, self.claim = order, specs, tasks, claim
        self.clusters = environment.clusters(order.slurm)
        self.accepted: list[Submission] = []
        self.limit, self.n_live_at_limit = "", 0
        """Slurm's name for the limit that was met, and how many of the sweep's tasks it had then."""

    def live_tasks(self) -> list[tuple[Submission, slurm_queue.SqueueLine]]:
        return live_slurm_tasks(read_submissions(self.order.root))

    def submit(self) -> None:
        """The caller holds the sweep's lock. Only slurmdbd knows the limit, so a refused array is halved."""
        if not self.waiting:
            return
        size = slurm_queue.max_array_size(*(name for name in self.clusters.split(",") if name not in ("", "all")))
        home, least = "" if self.clusters else slurm_queue.cluster_name(), 1
        while self.waiting:
            submission = Submission.new(self.order.root, "slurm", self.waiting[:size], self.order.slurm.name_prefix)
            submission.clusters, submission.home = self.clusters, home
            self._send(submission)
            if submission.rejected is None:
                self.accepted.append(submission)
                self.waiting = self.waiting[size:]
                self.claim.hold([path for task in self.waiting for path in task])
                least = self.order.slurm.array_parallelism or 1  # arrays that take turns should each fill the cap
            elif limit := _SUBMIT_LIMIT.search(submission.rejected):
                submission.file("json").unlink()
                self.limit = limit[0]
                if len(submission.tasks) <= least:
                    self.n_live_at_limit = len(self.live_tasks())
                    return
                size = max(least, math.ceil(len(submission.tasks) / 2))
            else:
                is_limit = "submit limit" in submission.rejected
                hint = "; under a limit on submitted jobs, raise --runs_per_task" if is_limit else ""
                raise UserError(
                    f"Slurm rejected the submission: {submission.rejected}. {self._so_far()}. Mend that and launch "
                    f"again; only what is missing is submitted{hint}"
                )

    def refusal(self) -> UserError:
        """For when tasks are left waiting, and nobody will come back for them."""
        left, live = sum(map(len, self.waiting)), self.live_tasks()
        if live:
            runs = left + sum(len(submission.tasks[task.position]) for submission, task in live)
            fix = (
                "Launch again once some have ended, or with --wait, which submits them as room frees; or cancel, and "
                f"launch with --runs_per_task {math.ceil(runs / len(live))}, which fits all into {len(live)} tasks"
            )
        else:
            fix = "Launch again once your other jobs have ended; a higher --runs_per_task needs fewer tasks"
        return UserError(
            f"Slurm's limit on submitted jobs ({self.limit}) leaves no room for {left} runs. {self._so_far()}. {fix}"
        )

    def _so_far(self) -> str:
        jobs = ", ".join(str(submission.job_id) for submission in self.accepted)
        return f"Accepted before that: job {jobs}" if jobs else "Nothing was submitted"

    def _send(self, submission: Submission) -> None:
        """Sets its `job_id`, or why it was `rejected`."""
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        root, settings = self.order.root, self.order.settings
        options, folder = self._taking_turns(), submission.log_folder(root)
        executor = submitit.SlurmExecutor(folder, max_num_timeout=options.max_requeues)
        executor.update_parameters(
            job_name=submission.name, **options.submitit_parameters(settings.device, settings.threads)
        )
        tasks = [SlurmTask(root, {path: self.specs[path] for path in task}, settings) for task in submission.tasks]
        submission.write()  # first, so that a launcher killed inside sbatch leaves no job unrecorded
        try:
            # submitit prints the reason for a rejection, besides raising it.
            with environment.for_sbatch(options, settings.device), contextlib.redirect_stderr(io.StringIO()):
                submission.job_id = executor.submit_array(tasks)[0].job_id.partition("_")[0]
        except (FailedJobError, FailedSubmissionError) as error:
            submission.rejected = " ".join(str(error).split())
            for leftover in list(folder.glob("[0-9a-f]" * 32 + ".pkl")):
                leftover.unlink()
        submission.write()
        if submission.job_id:
            say(f"submitted job {submission.job_id}: {sum(map(len, submission.tasks))} runs in {len(tasks)} tasks")

    def _taking_turns(self) -> SlurmOptions:
        """Slurm's cap on tasks at once holds for one array, so each waits for the sweep's last, on its cluster."""
        if not self.order.slurm.array_parallelism:
            return self.order.slurm
        live = live_slurm_tasks([item for item in read_submissions(self.order.root) if item.clusters == self.clusters])
        live = [(item, task) for item, task in live if self.clusters or not task.cluster]
        if not live:
            return self.order.slurm
        _, last = max(live, key=lambda pair: pair[0].created)
        sbatch, turn = dict(self.order.slurm.sbatch), f"afterany:{last.job_id.partition('_')[0]}"
        own = str(sbatch.get("dependency") or "")
        # Slurm cannot mix "or" with "and"; the earlier array has waited for the user's.
        sbatch["dependency"] = f"{own},{turn}" if own and "?" not in own else turn
        if self.clusters:
            sbatch["clusters"] = last.cluster
        return dataclasses.replace(self.order.slurm, sbatch=sbatch)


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
            with contextlib.suppress(slurm_queue.SchedulerSilent):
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
