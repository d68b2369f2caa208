"""Asking Slurm, with the commands that work without slurmdbd."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

from ...errors import UserError

ENDED_STATES = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}


class SchedulerSilent(UserError):
    """Slurm did not answer, which never means that a job is gone."""


class Task(NamedTuple):
    job_id: str
    """As Slurm prints it: `12_3`, or `12` outside an array."""
    name: str
    state: str

    @property
    def position(self) -> int:
        return int(self.job_id.partition("_")[2] or 0)


def require_slurm() -> None:
    if missing := [command for command in ("sbatch", "srun", "squeue", "scontrol") if not shutil.which(command)]:
        raise UserError(
            f"Slurm was asked for, but {missing[0]} is not on PATH; launch from a login node, or use "
            "--command_launcher local"
        )


def _ask(*command: str) -> str:
    # A user's SQUEUE_* and SCANCEL_* defaults would filter the answer.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, env=environment, timeout=120).stdout
    except (OSError, subprocess.SubprocessError) as error:
        reason = " ".join(str(getattr(error, "stderr", None) or error).split())
        raise SchedulerSilent(
            f"Slurm does not answer ({command[0]}: {reason}); try again where and when it does"
        ) from None


def max_array_size() -> int:
    config = _ask("scontrol", "show", "config")
    limits = re.findall(r"^MaxArraySize\s*=\s*(\d+)|max_array_tasks=(\d+)", config, re.MULTILINE)
    return max(1, min((int(size or tasks) for size, tasks in limits), default=1001))


def live_tasks(names: list[str]) -> list[Task]:
    """The queued and running tasks of the jobs with these names."""
    listing = _ask(
        "squeue", "--noheader", "--array", "--all", "--states=all", "--format=%i|%T|%j", f"--name={','.join(names)}"
    )
    rows = (line.strip().split("|", 2) for line in listing.splitlines() if line.strip())
    return [Task(job_id, name, state) for job_id, state, name in rows if state not in ENDED_STATES and name in names]


def cancel_jobs(job_ids: list[str]) -> None:
    _ask("scancel", *job_ids)
