"""A run as plain JSON data, and its identity."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

from ..hashing import digest


@dataclass(frozen=True)
class RunSpec:
    dataset: str
    options: dict[str, Any]
    setting: str
    fingerprint: str
    algorithm: str
    hparams: dict[str, Any]
    trial: int = 0
    draw: int = 0
    seed: int = 0
    steps: int | None = None
    checkpoint_freq: int | None = None
    holdout_fraction: float = 0.0
    sources: list[str] = field(default_factory=list)
    """Hashes of the user's plugin files."""
    path_options: list[str] = field(default_factory=list)
    """The options that are paths. The fingerprint stands for them, so moving data changes no identity."""

    @functools.cached_property
    def identity(self) -> str:
        # An unset option does not count, so that a data set can gain one without superseding its runs.
        options = {n: value for n, value in self.options.items() if value is not None and n not in self.path_options}
        data = (self.dataset, options, self.fingerprint, self.holdout_fraction)
        # Runs that were stored without `bf16_backbone` are the runs that have it off.
        hparams = {name: value for name, value in self.hparams.items() if name != "bf16_backbone" or value}
        training = (self.algorithm, hparams, self.trial, self.seed, self.steps, self.checkpoint_freq)
        return digest(data, training, self.sources)

    @property
    def path(self) -> str:
        """The run's folder, relative to the sweep's."""
        data = _file_name(f"{self.dataset}-{self.setting}" if self.setting else self.dataset)
        return f"{data}/{_file_name(self.algorithm)}/draw{self.draw}-trial{self.trial}-{self.identity[:10]}"


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", text)[:80]
