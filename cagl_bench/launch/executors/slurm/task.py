"""What one Slurm task runs. It imports no torch until its signal handlers stand."""

import dataclasses
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....messages import say
from ....store.spec import RunSpec
from ....training.settings import WorkerSettings
from ...stopping import StopFlag, handling


@dataclass(frozen=True)
class SlurmTask:
    root: Path
    specs: dict[str, RunSpec]
    settings: WorkerSettings

    def __call__(self) -> None:
        from submitit import JobEnvironment

        warning, stop = JobEnvironment._usr_sig(), StopFlag()
        with handling(stop.set, *{warning, signal.SIGTERM}):
            from ....training.process import prepare_process
            from ..inline import train_here

            if train_here(self.root, self.specs, prepare_process(on_allocated_device(self.settings)), stop):
                return
        say("interrupted: the run under way is saved")
        if stop.signal == warning:
            _requeue(warning)
        sys.exit(stop.exit_code)  # a plain return would record success

    def checkpoint(self) -> Any:
        """submitit asks what to requeue. All state is in the run folders, so it is this very task."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _requeue(warning: int) -> None:
    """Now that the run is saved, submitit's own handler requeues the job, and exits."""
    from submitit.core.utils import UncompletedJobError

    try:
        signal.raise_signal(warning)
    except UncompletedJobError:
        say("saved, but the task has used up its --max_requeues; launch again to resume")
    except (subprocess.SubprocessError, OSError):
        say("saved, but Slurm did not requeue the task; launch again to resume")


def on_allocated_device(settings: WorkerSettings) -> WorkerSettings:
    """Without device cgroups a job sees every card of its node, and one that it was not given is someone else's."""
    has_ids = any(map(os.environ.get, ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")))
    counts = {os.environ.get(name, "") for name in ("SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE")}
    has_gpu = has_ids or counts - {"", "0"}
    return dataclasses.replace(settings, device="cpu") if settings.device == "auto" and not has_gpu else settings
