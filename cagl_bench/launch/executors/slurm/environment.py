"""The environment that sbatch sees, and hands on to the job. To sbatch, a variable beats a line of the script."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ...order import LaunchOrder
from ...slurm_options import SlurmOptions, names_a_gpu

# Every other SLURM_ variable describes a job that we may be running in, or would reshape the task's srun.
_SITE_SETTINGS = (
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_DEBUG_FLAGS",
    "SLURM_HINT",
    "SLURM_JWT",
    "SLURM_MPI_TYPE",
    "SLURM_UMASK",
    "SUBMITIT_PREEMPT_SIGNAL",
)
# What Slurm or the site gives one job, and takes back when it ends.
_OF_ONE_JOB = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR", "SBATCH_MEM_BIND")
# The variables that are not named after their options.
_OPTION_OF = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_WAIT4SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
}


def _options_in_variables() -> dict[str, str]:
    return {
        name: _OPTION_OF.get(name, name.removeprefix("SBATCH_").lower().replace("_", "-"))
        for name in sorted(os.environ)
        if name.startswith("SBATCH_") or name in _OPTION_OF
    }


def overruled(options: SlurmOptions, device: str) -> list[str]:
    """The variables that are set, and would undo or contradict a line of the script."""
    settled = options.settled(device)
    return [
        name
        for name, option in _options_in_variables().items()
        if option in settled or ("gpus" in settled and names_a_gpu(option, os.environ[name]))
    ]


def clusters(options: SlurmOptions) -> str:
    """Where sbatch may send the jobs, as `--clusters` takes it, or "" for the cluster that we are on."""
    if "clusters" in options.sbatch:
        return str(options.sbatch["clusters"] or "")
    return ",".join(dict.fromkeys(filter(None, map(os.environ.get, ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")))))


def remarks(order: LaunchOrder) -> Iterator[str]:
    """Where the jobs will differ from what a launch's flags and variables seem to ask for."""
    options, device, threads = order.slurm, order.settings.device, order.settings.threads
    ignored = overruled(options, device)
    if ignored:
        yield f"ignoring {', '.join(ignored)}, since the sweep's own Slurm options decide that"
    if threads > options.cpus and "cpus-per-gpu" not in options.sbatch:
        yield f"asking for {threads} CPUs a task, one for each of --threads"
    if order.runs_per_gpu > 1:
        yield "--runs_per_gpu has no effect on Slurm, where a task trains one run at a time; see --runs_per_task"
    if order.workers:
        yield "--workers has no effect on Slurm; --array_parallelism limits the tasks that run at once"
    has_gpu = any(names_a_gpu(option, os.environ[name]) for name, option in _options_in_variables().items())
    if "gpus" in options.settled(device):
        has_gpu = bool(options.gpus_per_node(device)) or options.asks_for_gpus_itself
    if device == "auto" and not has_gpu:
        yield "the tasks ask for no GPU, and use none that Slurm does not give them; --gpus 1 asks for one"
    if device == "cpu" and has_gpu:
        yield "the tasks ask for a GPU, which --device cpu leaves idle; --gpus 0 asks for none"


@contextmanager
def for_sbatch(options: SlurmOptions, device: str) -> Iterator[None]:
    """Keep the site's and the user's settings, but for those that the sweep makes itself."""
    from submitit.helpers import clean_env

    in_a_job = "SLURM_JOB_ID" in os.environ
    hidden = [*overruled(options, device), *(name for name in os.environ if in_a_job and name.startswith(_OF_ONE_JOB))]
    kept = {
        name: value
        for name, value in os.environ.items()
        if (name in _SITE_SETTINGS or name.startswith(("SBATCH_", "SLURM_SACK_"))) and name not in hidden
    }
    with clean_env(hidden):
        os.environ.update(kept)
        yield
