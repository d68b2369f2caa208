"""A run as plain JSON data, and its identity."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..hashing import digest

ADDED_IN_FORMAT_1 = (("bf16_backbone", False),)
"""Its specs do not list their added fields, and had this one."""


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
    """Hashes of the code that is not a release's own, and the versions above 1 of what is."""
    path_options: list[str] = field(default_factory=list)
    """The options that are paths. The fingerprint stands for them, so moving data changes no identity."""
    added_hparams: Sequence[tuple[str, Any]] = ADDED_IN_FORMAT_1
    added_options: Sequence[tuple[str, Any]] = ()
    """Fields that came after runs were stored, each with the value that means the old behaviour."""
    code: dict[str, list[str]] | None = None
    """For each plugin that is not as released, the hashes that the run was planned with. A worker checks them."""
    pause_at: float | None = None
    """For one attempt, and never stored: pause at the first checkpoint from this fraction of the last stage on."""

    @functools.cached_property
    def identity(self) -> str:
        unset = {name for name, value in self.options.items() if value is None}.union(self.path_options)
        options = _without({n: v for n, v in self.options.items() if n not in unset}, self.added_options)
        data = (self.dataset, options, self.fingerprint, self.holdout_fraction)
        hparams = _without(self.hparams, self.added_hparams)
        return digest(
            data, (self.algorithm, hparams, self.trial, self.seed, self.steps, self.checkpoint_freq), self.sources
        )

    @property
    def path(self) -> str:
        """The run's folder, relative to the sweep's."""
        data = file_name(f"{self.dataset}-{self.setting}" if self.setting else self.dataset)
        return f"{data}/{file_name(self.algorithm)}/draw{self.draw}-trial{self.trial}-{self.identity[:10]}"


def _without(values: dict[str, Any], added: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    as_before = {name for name, old in added if values.get(name) == old}
    return {name: value for name, value in values.items() if name not in as_before}


def file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", text)[:80]
