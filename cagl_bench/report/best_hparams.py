"""Each trial's winning settings, as a sweep file that repeats those runs."""

import json
from typing import Any

import tomli_w

from ..errors import UserError
from ..plugin.fields import added_fields, former_values
from ..plugin.registry import ALGORITHMS, DATASETS
from ..protocol.selection import RULES
from ..results.runs import Results, Run
from ..results.score_table import ScoreTable
from ..results.scores import TableView
from ..results.tables import build_tables
from ..sources.dataset_text import format_dataset, split_dataset
from ..store.plan import Cell
from ..store.spec import RunSpec
from .sheets import Sheet, SheetEntry

PROTOCOL = ("steps", "checkpoint_freq", "seed")


def best_hparams(results: Results, view: TableView) -> str:
    blocks, protocols, plugins = [], [], list[str]()
    tables = build_tables(results, view)
    for table in tables:
        for row in table.rows:
            for setting, cell in row.cells.items():
                score = row.scores[setting]
                if len(score.chosen) < score.n_expected or score.problems:
                    blocks.append(_comment(f"Runs are missing for {cell}, so it may lack a trial or its best draw."))
                for run, choice in score.winners.values():
                    spec = _exported_spec(cell, run) if run.stored else run.folder.spec()
                    plugins += [] if run.stored else run.folder.description()["plugins"]
                    protocols.append({name: getattr(spec, name) for name in PROTOCOL if getattr(spec, name)})
                    if "holdout_fraction" in cell.overrides:
                        protocols[-1]["holdout_fraction"] = spec.holdout_fraction
                    heading = _comment(f"Draw {choice.draw} won, at step {choice.record['step']}: {run.folder.path}")
                    blocks.append(heading + _variant(spec, row.label))
    if not protocols:
        raise UserError("no run has finished, so there is no winner yet; see `sweep status`")
    if other := next((protocol for protocol in protocols if protocol != protocols[0]), None):
        raise UserError(
            f"one sweep file cannot hold runs launched with both {protocols[0]} and {other}; launch each protocol "
            "into its own --output_dir, and collect them one by one"
        )
    head: dict[str, Any] = {"name": f"{results.name}-best", "selection": view.selection, **protocols[0]}
    names = {key: sorted({getattr(table.view, key) for table in tables}) for key in ("metric", "select_by")}
    for key, found in names.items():
        if len(found) == 1 and (found != ["acc"] or any(getattr(cell, key) for cell, _ in results.cells)):
            head[key] = found[0]
    if RULES[view.selection].needs_partners:
        head["leave_one_out"] = True
    if plugins:
        head["plugins"] = list(dict.fromkeys(plugins))
    by = f" by {' and '.join(names['select_by'])}" if RULES[view.selection].metrics else ""
    title = _comment(f"The settings that {view.selection} chose{by} in each trial.")
    return "\n".join([title + tomli_w.dumps(head), *blocks])


def winners_sheet(table: ScoreTable) -> Sheet | None:
    """What each trial's winning draw has of the values that were searched."""
    rows = [
        [label, setting, str(trial), str(choice.draw), _searched_values(run, cell)]
        for (label, setting), cell, score in (table.scored_cells if table.searches else ())
        for trial, (run, choice) in score.winners.items()
        if cell.searched
    ]
    caption = "The values of each trial's winning draw, as --hparams takes them."
    header, entries = ["Algorithm", "Setting", "Trial", "Draw", "Values"], [list(map(SheetEntry, row)) for row in rows]
    return Sheet(f"{table.title}: best hyper-parameters", caption, header, entries) if rows else None


def _searched_values(run: Run, cell: Cell) -> str:
    values = run.hparams()
    return json.dumps({name: values[name] for name in cell.searched if name in values}, ensure_ascii=False)


def _exported_spec(cell: Cell, run: Run) -> RunSpec:
    """Its plugins are not named, since launching the file would then run an export's code."""
    if not cell.recipe:
        raise UserError(f"--best_hparams needs runs that `launch` wrote, and {run.root} holds DomainBed's")
    options = cell.options | (split_dataset(cell.asked[0]["dataset"])[1] if cell.asked else {})
    protocol = {name: value for name, value in cell.overrides.items() if name in (*PROTOCOL, "holdout_fraction")}
    if protocol.get("steps") == run.hparams().get("steps"):  # the recipe's own has the same name
        protocol.pop("steps", None)
    return RunSpec(cell.dataset, options, cell.setting, "", cell.algorithm, run.hparams(), run.plan.trial, **protocol)


def _variant(spec: RunSpec, label: str) -> str:
    # What has been added since the run must keep the value that it had then.
    algorithm, dataset = ALGORITHMS.find(spec.algorithm), DATASETS.find(spec.dataset)
    values = (added_fields(algorithm.HParams) if algorithm else {}) | spec.hparams
    given = (former_values(dataset.Options) if dataset else {}) | spec.options
    options = {name: value for name, value in given.items() if value is not None}
    keys = {"algorithm": spec.algorithm, "name": label, "trials": [spec.trial]}
    keys["datasets"] = [format_dataset(spec.dataset, options)]
    hparams = {name: value for name, value in values.items() if value is not None}  # TOML has no null
    return f"[[variants]]\n{tomli_w.dumps(keys)}[variants.hparams]\n{tomli_w.dumps(hparams)}"


def _comment(text: str) -> str:
    return f"# {json.dumps(text, ensure_ascii=False)[1:-1]}\n"  # a line break in a name must not end the comment
