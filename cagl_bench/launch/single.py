"""A single run, which has the output folder to itself, where a sweep's runs each have a folder inside it."""

import dataclasses
from pathlib import Path

from ..errors import UserError
from ..store.plan import Cell, StoredPlan
from ..store.run_folder import RunFolder
from .plan import Plan

HERE = "."


def into_own_folder(plan: Plan) -> Plan:
    ((path, spec),), (cell,) = plan.specs.items(), plan.manifest.cells
    cell.runs = [cell.runs[0]._replace(path=HERE)]
    return dataclasses.replace(plan, specs={HERE: spec}, pixels={HERE: plan.pixels[path]})


def check_folder(root: Path, existing: StoredPlan, plan: Plan) -> None:
    """Refuse a folder in which this run would take another's place."""
    folder, (cell,) = RunFolder(root), plan.manifest.cells
    if not existing.cells:
        for name in folder.own_names():
            if (root / name).exists():
                raise UserError(f"{root} already holds {name}, which a run would replace; choose another --output_dir")
    elif [old.runs for old in existing.cells] != [cell.runs] or not _is_same_run(existing.cells[0], folder, plan):
        raise UserError(f"{root} holds a sweep, or a run with other settings or code; choose another --output_dir")
    if folder.is_live():
        raise UserError(f"another process is training in {root}; wait for it, or choose another --output_dir")


def _is_same_run(old: Cell, folder: RunFolder, plan: Plan) -> bool:
    try:
        return folder.description()["identity"] == plan.specs[HERE].identity
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return old.matches(plan.manifest.cells[0])
