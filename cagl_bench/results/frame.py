"""Results as a pandas DataFrame."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import unknown_name
from ..protocol.selection import METRICS, RULES
from ..store.plan import Cell
from ..store.run_folder import Record
from .loading import Results, Run, load_folders
from .scores import View, read_states, score_cell

KEYS = ["dataset", "options", "setting", "algorithm", "trial", "draw", "step", "split"]


def load_results(
    *folders: str | os.PathLike[str], selection: str | None = "test_val", select_by: str = "acc"
) -> pd.DataFrame:
    """One row for each trial of each cell, with the test metrics, in percent, of the checkpoint that the rule picks.

    With `selection=None`, one row for each split at each checkpoint of each finished run.
    """
    if not folders:
        raise TypeError("load_results needs an output folder")
    return results_frame(load_folders([Path(folder).expanduser() for folder in folders]), selection, select_by)


def results_frame(results: Results, selection: str | None = "test_val", select_by: str = "acc") -> pd.DataFrame:
    """What `load_results` gives, for results that are loaded already."""
    if selection is not None and selection not in RULES:
        raise unknown_name("selection rule", selection, RULES)
    if select_by not in METRICS:
        raise unknown_name("metric", select_by, METRICS)
    rows = []
    for cell, runs in results.cells:
        for run, records in _kept_records(cell, runs, selection, select_by):
            about = {"run": str(run.folder.path), **{f"hparams.{k}": v for k, v in run.hparams().items()}}
            for record in records:
                for split in record["metrics"] if selection is None else ["test"]:
                    keys = (cell.dataset, cell.variant, cell.setting, cell.row, run.plan.trial, run.plan.draw)
                    row = dict(zip(KEYS, (*keys, record["step"], split), strict=True))
                    rows.append({**row, **_percentages(record["metrics"][split]), **about})
    found = dict.fromkeys(name for row in rows for name in row)
    metrics = [name for name in found if name.endswith("_acc") and not name.startswith("hparams.")]
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*KEYS, "acc", *metrics, "run", *found])))


def _kept_records(
    cell: Cell, runs: list[Run], selection: str | None, select_by: str
) -> Iterator[tuple[Run, tuple[Record, ...]]]:
    states = read_states(runs)
    if selection is None:
        yield from ((run, state.records) for run, state in states if state.records and not run.plan.also_held_out)
    else:
        chosen = score_cell(cell, states, View(selection, select_by=select_by)).chosen
        yield from ((run, (choice.record,)) for run, choice in chosen.values())


def _percentages(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: 100 * value for name, value in metrics.items() if isinstance(value, int | float)}
