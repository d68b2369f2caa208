"""What one Slurm task runs. It imports no torch until its signal handlers stand."""

import dataclasses
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...messages import say
from ...store.spec import RunSpec
from ...training.settings import WorkerSettings
from ..stopping import stop_on


@dataclass(frozen=True)
class SlurmTask:
    root: Path
    specs: list[RunSpec]
    settings: WorkerSettings

    def __call__(self) -> None:
        from submitit import JobEnvironment

        warning = JobEnvironment._usr_sig()
        with stop_on(warning, signal.SIGTERM) as stop:
            from ...training.process import prepare_process
            from ...training.run import Runner

            runner = Runner(prepare_process(on_allocated_device(self.settings)), stop)
            for spec in self.specs:
                outcome = runner(spec, self.root / spec.path)
                say(f"{outcome.name}: {spec.path} {outcome.cause}")
                if outcome.name == "interrupted":
                    break
            else:
                return
        if stop.signal == warning:
            signal.raise_signal(warning)  # now that the run is saved, submitit's own handler requeues the job
        sys.exit(stop.exit_code)  # a plain return would record success

    def checkpoint(self) -> Any:
        """submitit asks what to requeue. All state is in the run folders, so it is this very task."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def on_allocated_device(settings: WorkerSettings) -> WorkerSettings:
    """Without device cgroups a job sees every card of its node, and one that it was not given is someone else's."""
    has_gpu = any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"))
    return dataclasses.replace(settings, device="cpu") if settings.device == "auto" and not has_gpu else settings
