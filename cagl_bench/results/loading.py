"""Reading output folders into cells with their runs' records. Nothing is written into them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import UserError
from ..messages import say
from ..store.exports import PACKED_RECORDS, ExportWriter, PackedRun, is_export, lacks_its_plan, read_export
from ..store.plan import FILE_NAME, ForeignPlanError, PlannedRun, StoredPlan
from ..store.sweep_files import plugin_sources
from . import domainbed
from .pooling import pooled
from .runs import Results, Run


def load_folders(folders: Sequence[Path], unfinished: bool = False) -> Results:
    """Cells that agree in their settings are pooled; those that only share a name stay apart.

    With `unfinished`, DomainBed's half-finished runs count too, as they do in its own collector.
    """
    return pooled([part for folder in folders for part in _read_tree(folder, unfinished)])


def _read_tree(folder: Path, unfinished: bool) -> list[tuple[Path, Results]]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give the folder that `launch` wrote to")
    found, foreign, planned = [], [], set[Path]()
    for root, files in _walk(folder):
        if FILE_NAME in files:
            try:
                part = _read_export(root) if is_export(root) else read_sweep(root)
            except ForeignPlanError:
                if root == folder:
                    raise
                continue
            found.append((root, part))
            planned.update(run.folder.path for _, runs in part.cells for run in runs)
        elif domainbed.is_run_folder(files) and root not in planned:
            foreign.append(root)
        elif PACKED_RECORDS in files and lacks_its_plan(root):
            raise UserError(f"{root / FILE_NAME} is missing from this export; restore it, or repeat the --export")
    cells, stored = domainbed.read_runs(folder, foreign, unfinished)
    if cells:
        with_runs = [(cell, [Run(run, folder, stored.get(run.path)) for run in cell.runs]) for cell in cells]
        found.append((folder, Results(folder.name, with_runs)))
    if found:
        return found
    raise UserError(f"no results in {folder}; give the folder that `launch` or `train` wrote to")


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder beneath this one and its files, once, also through links. A link that leads above it is a loop."""
    seen = set(map(str, folder.resolve().parents))
    for name, children, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(name)
        if real in seen:
            children.clear()
        else:
            seen.add(real)
            children.sort()
            yield Path(name), files


def read_sweep(root: Path) -> Results:
    plan = StoredPlan.read(root)
    return Results(plan.name, [(cell, [Run(run, root) for run in cell.runs]) for cell in plan.cells], plan.skipped)


def _read_export(root: Path) -> Results:
    plan, packed = read_export(root)

    def copies(run: PlannedRun) -> list[Run]:
        """A launch into the export may have left a run folder beside the line."""
        if (line := packed.get(run.path)) is None:
            return [Run(run, root)]
        exported = Run(run, root, (line.state, line.hparams), line.disagreeing)
        return [exported, Run(run, root)] if (root / run.path / "run.json").exists() else [exported]

    cells = [(cell, [copy for run in cell.runs for copy in copies(run)]) for cell in plan.cells]
    return Results(plan.name, cells, plan.skipped)


def export(results: Results, folder: Path) -> None:
    """A compact copy for version control, from which the same tables can be made and the same runs trained."""
    writer, plugins = ExportWriter(folder), dict[str, bytes]()
    for cell, runs in results.cells:
        writer.add(cell, map(_packed, runs))
        plugins |= plugin_sources(cell, {run.root for run in runs})
    writer.write(results.name, results.skipped, plugins)
    if plugins:
        say(f"the export holds the source of {', '.join(plugins)}")


def _packed(run: Run) -> tuple[PlannedRun, PackedRun]:
    plan = run.plan._replace(path=run.root.resolve().name) if run.plan.path == "." else run.plan
    state = run.state()
    return plan, PackedRun(state, run.hparams() if state.records else {}, run.disagreeing)
