"""Reading output folders into cells with their runs' records. Nothing is written into them."""

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..atomic import write_text
from ..errors import UserError
from ..store.exports import PACKED_RECORDS
from ..store.plan import FILE_NAME, Cell, PlannedRun, Skipped, StoredPlan
from ..store.run_folder import Record, RunFolder, RunState
from . import domainbed


@dataclass
class Run:
    """A planned run. Its files are read when asked for, so that a large sweep never sits in memory."""

    plan: PlannedRun
    root: Path
    stored: tuple[RunState, dict[str, Any]] | None = None
    """The state and hyper-parameters of a run that has no folder in our format."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.root / self.plan.path)

    def state(self, *, groups: bool = True) -> RunState:
        return self.stored[0] if self.stored else self.folder.state(groups=groups)

    def hparams(self) -> dict[str, Any]:
        return self.stored[1] if self.stored else self.folder.spec().hparams


@dataclass
class Results:
    name: str
    cells: list[tuple[Cell, list[Run]]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def load_folders(folders: Sequence[Path]) -> Results:
    """Cells that agree in their settings are pooled; those that only share a name stay apart."""
    parts = [(root, part) for folder in folders for root, part in _read_tree(folder)]
    cells: dict[tuple[str, ...], tuple[Cell, list[Run]]] = {}
    for root, part in parts:
        for cell, runs in part.cells:
            if cell.key in cells and cells[cell.key][0].signature != cell.signature:
                twin = next(
                    (c for c, _ in cells.values() if (c.signature, c.variant) == (cell.signature, cell.variant)), None
                )
                label = dataclasses.replace(cell, row=f"{cell.row} [{root.name}]")
                cell = twin or (
                    label if label.key not in cells else dataclasses.replace(cell, row=f"{cell.row} [{root}]")
                )
            cells[cell.key] = (cell, _pooled(cells[cell.key][1], runs) if cell.key in cells else runs)
    name = " + ".join(dict.fromkeys(part.name for _, part in parts))
    return Results(name, list(cells.values()), list(dict.fromkeys(s for _, part in parts for s in part.skipped)))


def _pooled(first: list[Run], second: list[Run]) -> list[Run]:
    """One run a slot: a run that two folders hold counts once."""
    runs = {run.plan.slot: run for run in first}
    for run in second:
        if run.plan.slot not in runs or runs[run.plan.slot].state().name != "done":
            runs[run.plan.slot] = run
    return [runs[slot] for slot in sorted(runs)]


def _read_tree(folder: Path) -> list[tuple[Path, Results]]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give the folder that `launch` wrote to")
    found, foreign = [], []
    for root, children, files in os.walk(folder):
        children.sort()
        if FILE_NAME in files:
            children.clear()
            found.append((Path(root), _read_sweep(Path(root))))
        elif domainbed.is_run_folder(files):
            foreign.append(Path(root))
    cells, stored = domainbed.read_runs(folder, foreign)
    if cells:
        found.append((folder, Results(folder.name, _with_runs(cells, folder, stored))))
    if found:
        return found
    raise UserError(f"no results in {folder}; give the folder that `launch` or `train` wrote to")


def _with_runs(cells: list[Cell], root: Path, stored: domainbed.Stored) -> list[tuple[Cell, list[Run]]]:
    return [(cell, [Run(run, root, stored.get(run.path)) for run in cell.runs]) for cell in cells]


def _read_sweep(root: Path) -> Results:
    manifest, stored = StoredPlan.read(root), {}
    if (root / PACKED_RECORDS).exists():
        for line in map(json.loads, (root / PACKED_RECORDS).read_bytes().splitlines()):
            stored[line["path"]] = (RunState(line["state"], line["cause"], tuple(line["records"])), line["hparams"])
    return Results(manifest.name, _with_runs(manifest.cells, root, stored), manifest.skipped)


def export(results: Results, folder: Path) -> None:
    """A compact copy for version control, two files in all, from which the same tables can be made."""
    if (folder / FILE_NAME).exists() and not (folder / PACKED_RECORDS).exists():
        raise UserError(f"{folder} holds a sweep of its own; export to a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    cells, lines = [], {}
    for cell, runs in results.cells:
        plans = []
        for run in runs:
            plans.append(plan := run.plan._replace(path=run.root.name) if run.plan.path == "." else run.plan)
            state = run.state()
            line = {"path": plan.path, "state": state.name, "cause": state.cause}
            hparams = run.hparams() if state.name == "done" else {}
            lines[plan.path] = {**line, "hparams": hparams, "records": [_compact(r) for r in state.records]}
        cells.append(dataclasses.replace(cell, runs=plans))
    write_text(
        folder / PACKED_RECORDS, "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines.values())
    )
    StoredPlan(results.name, cells, results.skipped).write(folder)


def _compact(value: Record | Any) -> Any:
    if isinstance(value, dict):
        return {key: _compact(item) for key, item in value.items() if key != "group_acc"}
    return float(f"{value:.6g}") if isinstance(value, float) else value
