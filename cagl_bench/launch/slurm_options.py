"""The cluster settings of a sweep, checked and turned into submitit's parameters."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import UserError
from ..plugin import fields
from ..plugin.hparams import hparam
from .request import listed

# Slurm sends the signal up to a minute early, and a job needs time to import torch and to get somewhere.
SECONDS_NEEDED_BEFORE_SIGNAL = 90
_OURS = {
    "time": "give --time",
    "signal": "give --signal_delay",
    "array": "see --array_parallelism",
    **dict.fromkeys(("output", "error", "open-mode"), "logs go to the sweep's slurm folder"),
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node"), "a run is one process"),
    **dict.fromkeys(("wait", "parsable", "wrap", "test-only", "quiet"), "it would break submission"),
}
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
# Whoever sets one of a group has spoken for the others too.
_ALTERNATIVES = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
    {"exclusive", "oversubscribe"},
    {"hint", "threads-per-core", "ntasks-per-core"},
)


def names_a_gpu(option: str, value: object) -> bool:
    """`gres` also asks for other things, such as scratch space."""
    if option == "gres":
        return bool(re.search(r"(?:^|[,:/])(?:gpu|shard|mps)\b(?!:0$)", str(value)))
    return option in _GPU_COUNTS and value is not False and str(value) not in ("", "0")


def _as_table(sbatch: Any) -> dict[str, Any]:
    """From a table, or from the flag's list of KEY[=VALUE]."""
    if isinstance(sbatch, dict):
        return sbatch
    pairs = (str(item).partition("=") for item in listed(sbatch))
    return {key: text if equals else True for key, equals, text in pairs}


@dataclass(frozen=True)
class SlurmOptions:
    """The keys of a sweep file's [slurm] table, each also a flag."""

    partition: str | None = hparam(None, help="the partition to queue in")
    account: str | None = hparam(None, help="the account to charge")
    constraint: str | None = hparam(None, help="the features that a node must have")
    time: int | str = hparam(240, help="a task's limit, in minutes or as [D-]HH:MM:SS; it requeues itself when near")
    mem: int | str | None = hparam(None, help="memory a task, as sbatch takes it: 8G")
    cpus: int = hparam(1, within=(1, None), help="CPUs a task; never fewer than --threads")
    gpus: int | None = hparam(None, within=(0, None), help="GPUs a task (default: one with --device cuda, or none)")
    array_parallelism: int | None = hparam(None, within=(1, None), help="the most tasks that run at once")
    runs_per_task: int | None = hparam(None, within=(1, None), help="default: up to 8 if they are short")
    signal_delay: int = hparam(90, within=(1, None), help="seconds before the limit at which a task saves")
    max_requeues: int = hparam(100, within=(0, None), help="how often a task may hit its time limit")
    setup: tuple[str, ...] = hparam((), help="a shell line to run first; may be repeated")
    sbatch: dict = field(
        default_factory=dict, metadata={"help": "any other sbatch option, KEY[=VALUE]; may be repeated"}
    )

    @classmethod
    def from_values(cls, *layers: Mapping[str, Any]) -> "SlurmOptions":
        """A later layer wins, as flags do over a file, but its `sbatch` adds to the earlier ones."""
        values = {name: value for layer in layers for name, value in layer.items() if name != "sbatch"}
        values["setup"] = listed(values.get("setup", ()))
        checked = {name: fields.checked(cls, name, values[name], "Slurm option", from_text=True) for name in values}
        sbatch = {
            key.lstrip("-").replace("_", "-"): value
            for layer in layers
            for key, value in _as_table(layer.get("sbatch", {})).items()
        }
        if "cluster" in sbatch:  # sbatch takes either
            sbatch["clusters"] = sbatch.pop("cluster")
        cpus = sbatch.pop("cpus-per-task", False)
        if cpus is not False:  # srun must be told too
            checked["cpus"] = fields.checked(cls, "cpus", str(cpus), "Slurm option", from_text=True)
        options = cls(**checked, sbatch=sbatch)
        options._check()
        return options

    def _check(self) -> None:
        for key, value in self.sbatch.items():
            if key in _OURS:
                raise UserError(f"the sbatch option '{key}' cannot be set this way; {_OURS[key]}")
            if not re.fullmatch(r"[a-z][a-z0-9-]+", key) or not isinstance(value, str | int | float):
                raise UserError(f"'{key}' is not a long sbatch option with one value; write it as in qos=long")
        for key, value in {**vars(self), **self.sbatch}.items():
            if isinstance(value, str) and re.search(r"[\x00-\x1f]", value):
                raise UserError(f"the Slurm option '{key}' holds a line break or control character; remove it")
        if self.minutes * 60 < self.signal_delay + SECONDS_NEEDED_BEFORE_SIGNAL:
            needed = math.ceil((self.signal_delay + SECONDS_NEEDED_BEFORE_SIGNAL) / 60)
            raise UserError(
                f"a time limit of {self.minutes} min is too short for the signal delay of {self.signal_delay} s: the "
                f"job would be stopped before it trains. Give --time {needed} or more, or a shorter --signal_delay"
            )

    @property
    def minutes(self) -> int:
        """From any of sbatch's spellings: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
        match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(self.time))
        if not match:
            raise UserError(f"cannot read the time limit '{self.time}'; give minutes, or [D-]HH:MM:SS")
        parts = [int(part) for part in match[2].split(":")]
        hours, minutes, seconds = ([*parts, 0, 0] if match[1] or len(parts) == 3 else [0, *parts, 0])[:3]
        return (int(match[1] or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)

    @property
    def name_prefix(self) -> str:
        return re.sub(r"[^\w.-]", "_", str(self.sbatch.get("job-name", "cagl")))

    @property
    def asks_for_gpus_itself(self) -> bool:
        return any(names_a_gpu(option, value) for option, value in self.sbatch.items())

    def gpus_per_node(self, device: str) -> int:
        return int(device == "cuda" and not self.asks_for_gpus_itself) if self.gpus is None else self.gpus

    def settled(self, device: str) -> set[str]:
        """The sbatch options that the script sets, or leaves out on purpose. `gpus` stands for every way to ask."""
        given = {name for name in ("partition", "account", "constraint", "mem") if getattr(self, name) is not None}
        names = {*_OURS, *given, *self.sbatch, "job-name", "cpus-per-task", "requeue"}
        if self.gpus is not None or device == "cuda" or self.asks_for_gpus_itself:
            names |= {*_GPU_COUNTS}
        return names.union(*(group for group in _ALTERNATIVES if group & names))

    def submitit_parameters(self, device: str, threads: int = 1) -> dict[str, Any]:
        from submitit import JobEnvironment

        others = {key: value for key, value in self.sbatch.items() if key != "job-name" and value is not False}
        if "requeue" not in self.sbatch and "no-requeue" not in others:  # a site may have it off by default
            others["requeue"] = True
        cpus = None if "cpus-per-gpu" in others else max(self.cpus, threads)  # sbatch refuses the two together
        return {
            "partition": self.partition,
            "account": self.account,
            "constraint": self.constraint,
            "time": self.minutes,
            "mem": self.mem,
            "ntasks_per_node": 1,
            "cpus_per_task": cpus,
            "gpus_per_node": self.gpus_per_node(device) or None,
            "wckey": None,  # submitit's own is refused wherever wckeys are enforced
            "array_parallelism": self.array_parallelism or 1_000_000,
            "signal_delay_s": self.signal_delay,
            # srun inherits a narrow --export from sbatch, and since Slurm 22.05 does not inherit its CPUs.
            "srun_args": ["--export=ALL", *([f"--cpus-per-task={cpus}"] if cpus else [])],
            "setup": [
                *self.setup,
                "unset SLURM_CLUSTERS",  # the job requeues itself where it runs
                f"export SUBMITIT_PREEMPT_SIGNAL={shlex.quote(JobEnvironment.USR_SIG)}",
            ],
            "stderr_to_stdout": True,
            "additional_parameters": others,
        }
