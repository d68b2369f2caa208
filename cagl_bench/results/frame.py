"""Results as a pandas DataFrame."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import unknown_name
from ..protocol.selection import METRICS, RULES, check_rule
from ..store.run_folder import RunState
from .loading import Results, Run, load_folders
from .provenance import provenance_columns
from .scores import Score, View, read_states
from .tables import build_views

KEYS = ["dataset", "options", "setting", "algorithm", "trial", "draw", "step", "split"]
LAST_COLUMNS = ["n_runs", "n_runs_expected", "warnings", "commit", "code"]


def load_results(
    *folders: str | os.PathLike[str], selection: str | None = "test_val", select_by: str = "acc"
) -> pd.DataFrame:
    """One row for each trial of each cell, with the test metrics, in percent, of the checkpoint that the rule picks.

    With `selection=None`, one row for each split at each checkpoint of each finished run.
    `attrs["warnings"]` holds all the tables' warnings, also those of cells that have no row here.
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
    view = View(selection, select_by=select_by) if selection else View()
    check_rule(view.selection, view.select_by)
    tables = {table.title: table for table in build_views(results, [view])[view]}
    scores = {(title, row.label): row.scores for title, table in tables.items() for row in table.rows}
    rows = []
    for cell, runs in results.cells:
        score = scores[cell.title, cell.row][cell.setting]
        warnings = " ".join(tables[cell.title].warnings_about(cell.row, cell.setting))
        for run, state in _chosen(score) if selection else _finished(runs):
            about = {f"hparams.{name}": value for name, value in run.hparams().items()}
            about.update(run=str(run.folder.path), n_runs=score.n_runs, n_runs_expected=score.n_runs_expected)
            about.update(provenance_columns(state.provenance), warnings=warnings)
            for record in state.records:
                for split in record["metrics"] if selection is None else ["test"]:
                    keys = (cell.dataset, cell.variant, cell.setting, cell.row, run.plan.trial, run.plan.draw)
                    row = dict(zip(KEYS, (*keys, record["step"], split), strict=True))
                    rows.append({**row, **_percentages(record["metrics"][split]), **about})
    found = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in LAST_COLUMNS]
    metrics = [name for name in found if name.endswith("_acc") and not name.startswith("hparams.")]
    frame = pd.DataFrame(rows, columns=list(dict.fromkeys([*KEYS, "acc", *metrics, "run", *found, *LAST_COLUMNS])))
    frame.attrs["warnings"] = [warning for table in tables.values() for warning in table.warnings]
    return frame


def _chosen(score: Score) -> Iterator[tuple[Run, RunState]]:
    for trial, (run, choice) in score.chosen.items():
        yield run, RunState("done", records=(choice.record,), provenance=score.provenance[trial])


def _finished(runs: list[Run]) -> Iterator[tuple[Run, RunState]]:
    return ((run, state) for run, state in read_states(runs) if state.records and not run.plan.also_held_out)


def _percentages(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: 100 * value for name, value in metrics.items() if isinstance(value, int | float)}
