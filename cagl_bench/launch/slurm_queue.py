"""Asking Slurm, with the commands that work without slurmdbd."""

import os
import re
import subprocess
from typing import NamedTuple

from ..errors import UserError

# A job in any other state, also one that a later Slurm adds, may still run.
ENDED_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class SchedulerSilent(UserError):
    """Slurm did not answer, which never means that a job is gone."""


class SqueueLine(NamedTuple):
    job_id: str
    """As Slurm prints it: `12_3`, or `12` outside an array."""
    name: str
    state: str
    cluster: str = ""
    """Empty for the one that we are on."""

    @property
    def position(self) -> int:
        return int(self.job_id.partition("_")[2] or 0)


def _ask(*command: str) -> str:
    # A user's defaults would filter the answer, or take the question to another cluster.
    defaults = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(defaults)}
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, env=environment, timeout=120).stdout
    except (OSError, subprocess.SubprocessError) as error:
        reason = " ".join(str(getattr(error, "stderr", None) or error).split())
        raise SchedulerSilent(
            f"Slurm does not answer ({command[0]}: {reason}); try again where and when it does"
        ) from None


def _on(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def cluster_name() -> str:
    """Of the cluster that we are on."""
    match = re.search(r"^ClusterName\s*=\s*(\S+)", _ask("scontrol", "show", "config"), re.MULTILINE)
    return match[1] if match else ""


def max_array_size(*clusters: str) -> int:
    """What all these clusters allow, or the one that we are on."""
    config = "\n".join(_ask("scontrol", *_on(cluster), "show", "config") for cluster in clusters or [""])
    limits = re.findall(r"^MaxArraySize\s*=\s*(\d+)|max_array_tasks=(\d+)", config, re.MULTILINE)
    return max(1, min((int(size or tasks) for size, tasks in limits), default=1001))


def live_tasks(names: list[str], clusters: str = "") -> list[SqueueLine]:
    """The queued and running tasks of the jobs with these names."""
    # A federation may move a job and leave a REVOKED copy. Asked as a whole it lists the real one; one cluster cannot.
    scope, ended = (_on(clusters), ENDED_STATES) if clusters else (["--federation"], {*ENDED_STATES, "REVOKED"})
    listing = _ask(
        "squeue", *scope, "--array", "--all", "--states=all", "--format=%i|%T|%j", f"--name={','.join(names)}"
    )
    tasks, cluster = [], clusters
    for line in map(str.strip, listing.splitlines()):
        if line.startswith("CLUSTER:"):  # a heading, which --noheader would drop
            cluster = line.partition(":")[2].strip()
        elif line.count("|") >= 2:
            job_id, state, name = line.split("|", 2)
            if name in names and state not in ended:
                tasks.append(SqueueLine(job_id, name, state, cluster))
    return tasks


def cancel_jobs(job_ids: list[str], cluster: str = "") -> None:
    _ask("scancel", *_on(cluster), *job_ids)
