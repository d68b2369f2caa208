"""Loaded results: cells, and the runs that each one expects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import unknown_name
from ..plugin.registry import normal_name
from ..store.plan import Cell, PlannedRun, Skipped
from ..store.run_folder import RunFolder, RunState

NOT_LAUNCHED = "(no folder)"
"""The path of a run that a table expects, and that no plan lists."""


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

    def state(self) -> RunState:
        return self.stored[0] if self.stored else self.folder.state()

    def files_read(self) -> dict[str, str]:
        """The hash of each file that its plugins read while it trained."""
        attempts = self.stored[0].provenance if self.stored else self.folder.provenance()
        return {name: content for attempt in attempts for name, content in (attempt.get("files") or {}).items()}

    def hparams(self) -> dict[str, Any]:
        return self.stored[1] if self.stored else self.folder.spec().hparams


@dataclass
class Results:
    name: str
    cells: list[tuple[Cell, list[Run]]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def narrowed_to(
    results: Results, datasets: Sequence[str] = (), algorithms: Sequence[str] = (), settings: Sequence[str] = ()
) -> Results:
    filters: list[tuple[str, Sequence[str], Callable[[Cell], set[str]]]] = [
        ("data set", datasets, lambda cell: {cell.dataset}),
        ("algorithm or row", algorithms, lambda cell: {cell.algorithm, cell.row}),
        ("setting", settings, lambda cell: {cell.setting}),
    ]
    cells = results.cells
    for kind, given, names_of in filters:
        known = {name for cell, _ in cells for name in names_of(cell)}
        for name in given:
            if normal_name(name) not in map(normal_name, known):
                raise unknown_name(kind, name, known)
        if wanted := set(map(normal_name, given)):
            cells = [(cell, runs) for cell, runs in cells if wanted & set(map(normal_name, names_of(cell)))]
    return Results(results.name, cells, [] if algorithms else results.skipped)
