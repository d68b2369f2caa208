"""Loaded results: cells, and the runs that each one expects."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..store.plan import Cell, PlannedRun, Skipped
from ..store.run_folder import RunFolder, RunState


@dataclass
class Run:
    """A planned run. Its files are read when asked for, so that a large sweep never sits in memory."""

    plan: PlannedRun
    root: Path
    stored: tuple[RunState, dict[str, Any]] | None = None
    """The state and hyper-parameters of a run that has no folder in our format."""
    disagreeing: tuple[str, ...] = ()
    """If finished copies of this run disagree: where this one is, then where the others are."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.root / self.plan.path)

    def state(self, *, groups: bool = True, only_acc: bool = False) -> RunState:
        return self.stored[0] if self.stored else self.folder.state(groups=groups, only_acc=only_acc)

    def hparams(self) -> dict[str, Any]:
        return self.stored[1] if self.stored else self.folder.spec().hparams


@dataclass
class Results:
    name: str
    cells: list[tuple[Cell, list[Run]]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
