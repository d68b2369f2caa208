"""Computing the early stages once for runs that differ only in the last one.

Every stage starts from its own seed, so a run that takes over another's early stages ends with the same numbers.
"""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch

from ..atomic import file_lock
from ..hashing import digest
from ..store.spec import RunSpec
from . import tensor_files
from .loop import Trainer
from .speed import onednn


def shared_file(folder: Path | None, spec: RunSpec, trainer: Trainer) -> Path | None:
    sharing = trainer.algorithm.sharing
    if folder is None or sharing is None or len(trainer.stages) == 1:
        return None
    early = {name: value for name, value in spec.hparams.items() if name not in sharing.last_stage_hparams}
    identity = dataclasses.replace(spec, hparams=early, steps=None, checkpoint_freq=None).identity
    kernels = (str(torch.__version__), onednn.is_converted(trainer.algorithm))
    arithmetic = (trainer.device.type, torch.get_num_threads(), *kernels)
    return folder / f"{digest(identity, [stage.steps for stage in trainer.stages[:-1]], arithmetic)}.pt"


def at_last_stage(trainer: Trainer) -> bool:
    return (trainer.stage_index, trainer.step) == (len(trainer.stages) - 1, 0)


def early_results(trainer: Trainer) -> dict[str, Any]:
    """Call it when the trainer is `at_last_stage`."""
    assert trainer.algorithm.sharing is not None
    modules = {name: trainer.algorithm.get_submodule(name).state_dict() for name in trainer.algorithm.sharing.modules}
    return {"modules": modules, "log": dict(trainer.log_book.totals), "cpu_seconds": trainer.cpu_seconds}


def skip_to_last_stage(trainer: Trainer, results: dict[str, Any]) -> None:
    for name, weights in results["modules"].items():
        trainer.algorithm.get_submodule(name).load_state_dict(weights)
    trainer.log_book.totals, trainer.stage_index = dict(results["log"]), len(trainer.stages) - 1
    trainer.cpu_seconds = results.get("cpu_seconds", math.nan)  # a run's cost must not depend on which came first


def offer(trainer: Trainer, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with file_lock(path.with_suffix(".lock")):
        tensor_files.save(early_results(trainer), path)
