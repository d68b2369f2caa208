"""Submitting runs to Slurm as job arrays, through submitit."""

import os
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...errors import UserError
from ...messages import say
from ...store.spec import RunSpec
from ...training.settings import WorkerSettings
from ..status import summary, survey
from ..submissions import LOG_FOLDER, Submission
from . import scheduler
from .options import SlurmOptions
from .task import SlurmTask

# A task should train on about this much to be worth its start-up and its turn in the queue.
PIXELS_PER_TASK = 1e9
MAX_PACKED_RUNS = 8


def pack(pixels: Mapping[str, float], options: SlurmOptions) -> list[list[str]]:
    """Group the runs, in order, into tasks."""
    tasks: list[list[str]] = []
    for path, size in pixels.items():
        if options.runs_per_task:
            fits = bool(tasks) and len(tasks[-1]) < options.runs_per_task
        else:
            fits = bool(tasks) and len(tasks[-1]) < MAX_PACKED_RUNS
            fits = fits and size + sum(pixels[other] for other in tasks[-1]) <= PIXELS_PER_TASK
        if fits:
            tasks[-1].append(path)
        else:
            tasks.append([path])
    return tasks


def check_output_dir(root: Path) -> None:
    if any(character in str(root) for character in "%\\\n\r"):
        raise UserError(f"Slurm reads %, \\ and line breaks in a log path as patterns; rename {str(root)!r}")


def sbatch_script(root: Path, n_tasks: int, options: SlurmOptions, device: str) -> str:
    """The script of the first array, without needing Slurm."""
    from submitit.slurm.slurm import _make_sbatch_string

    command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(root / LOG_FOLDER)])
    parameters = {**options.submitit_parameters(device), "map_count": n_tasks if n_tasks > 1 else None}
    return _make_sbatch_string(command, root / LOG_FOLDER, job_name=options.name_prefix, **parameters)


def submit(
    root: Path, specs: Mapping[str, RunSpec], tasks: list[list[str]], options: SlurmOptions, settings: WorkerSettings
) -> None:
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    size, accepted = scheduler.max_array_size(), list[str]()
    for start in range(0, len(tasks), size):
        submission = Submission.new(root, "slurm", tasks[start : start + size], options.name_prefix)
        parameters = options.submitit_parameters(settings.device)
        if accepted and options.array_parallelism:  # Slurm's cap holds for one array, so the arrays take turns
            parameters["additional_parameters"]["dependency"] = f"afterany:{accepted[-1]}"
        executor = submitit.SlurmExecutor(root / LOG_FOLDER, max_num_timeout=options.max_requeues)
        executor.update_parameters(job_name=submission.name, **parameters)
        submission.write(root)  # first, so that a launcher killed inside sbatch leaves no job unrecorded
        try:
            with _outside_any_job():
                jobs = executor.submit_array(
                    [SlurmTask(root, [specs[p] for p in task], settings) for task in submission.tasks]
                )
        except (FailedJobError, FailedSubmissionError) as error:
            submission.rejected = " ".join(str(error).split())
            submission.write(root)
            for leftover in (*(root / LOG_FOLDER).glob("[0-9a-f]" * 32 + ".pkl"),):
                leftover.unlink()
            before = f"Accepted before that: job {', '.join(accepted)}" if accepted else "Nothing was submitted"
            raise UserError(
                f"Slurm rejected the submission: {submission.rejected}. {before}. Mend that and launch again; "
                "only what is missing is submitted"
            ) from None
        submission.job_id = jobs[0].job_id.partition("_")[0]
        submission.write(root)
        accepted.append(submission.job_id)
        say(f"submitted job {submission.job_id}: {sum(map(len, submission.tasks))} runs in {len(jobs)} tasks")


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide the variables of a job that we may be running in, but not the site's and the user's own settings."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name == "SLURM_CONF" or name.startswith("SBATCH_")}
    kept.pop("SBATCH_JOB_NAME", None)  # it would replace the name by which the jobs are found
    with clean_env():
        os.environ.update(kept)
        yield


def wait_for(root: Path, paths: list[str]) -> None:
    """Until no run is queued or running. Polls ever more slowly, to spare the controller."""
    pause, last = 1.0, ""
    while True:
        standings = survey(root, paths, tolerate_silence=True)
        if (line := summary(standings.values())) != last:
            say(last := line)
        if not any(standing.state in ("queued", "running", "unknown") for standing in standings.values()):
            return
        time.sleep(pause)
        pause = min(pause * 1.05, 30)
