"""DomainBed's own run folders, read as cells. Its `in` split of a held-out domain is our test, and `out` our val."""

import dataclasses
import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError, describe
from ..hashing import digest
from ..plugin.fields import as_assignments
from ..sources.domainbed import FOLDER_DATASETS
from ..store.plan import Cell, PlannedRun
from ..store.run_folder import Record, RunState

VARIANT = "DomainBed"
"""Keeps its tables apart from ours: its ColoredMNIST is another data set, and its PACS has another recipe."""
DOMAINS = {
    **FOLDER_DATASETS,
    "PACS": ("A", "C", "P", "S"),
    "ColoredMNIST": ("+90%", "+80%", "-90%"),
    "RotatedMNIST": ("0", "15", "30", "45", "60", "75"),
}
# Runs that differ in these are different experiments, though DomainBed would pool them.
USUAL_ARGS = {
    "hparams": None,
    "steps": None,
    "checkpoint_freq": None,
    "holdout_fraction": 0.2,
    "task": "domain_generalization",
    "uda_holdout_fraction": 0,
}
NOT_LAUNCHED = "(no folder)"
Stored = dict[str, tuple[RunState, dict[str, Any]]]


class _Run(NamedTuple):
    path: str
    dataset: str
    algorithm: str
    settings: dict[str, Any]
    domains: Sequence[str]
    held_out: list[str]
    draw: int
    trial: int
    state: RunState
    hparams: dict[str, Any]


def is_run_folder(files: Sequence[str]) -> bool:
    return "run.json" not in files and ("results.jsonl" in files or {"out.txt", "err.txt"} <= set(files))


def read_runs(root: Path, folders: Iterable[Path], copies: bool = False) -> tuple[list[Cell], Stored]:
    """The cells, and each run's state and hyper-parameters by path. With `copies`, a slot may have several runs."""
    found = {folder.relative_to(root).as_posix(): _read_run(root, folder) for folder in folders}
    runs = [run for run in found.values() if run]
    experiments: dict[tuple[str, str, str], list[_Run]] = {}
    for run in runs:
        experiments.setdefault((run.dataset, run.algorithm, as_assignments(run.settings)), []).append(run)
    cells: list[Cell] = []
    for dataset, algorithm, settings in sorted(experiments, key=lambda key: (key[0], key[1] != "ERM", key)):
        has_siblings = sum(key[:2] == (dataset, algorithm) for key in experiments) > 1
        row = f"{algorithm} ({settings})" if has_siblings and settings else algorithm
        cells += _cells(row, experiments[dataset, algorithm, settings], copies)
    if runs and not cells:
        raise UserError(f"no DomainBed run in {root} holds out a single domain, which a table needs; launch those too")
    if blank := [path for path, run in found.items() if run is None]:
        note = f"Run folders with no readable record: {len(blank)}, such as {blank[0]}."
        cells = [dataclasses.replace(cell, data_notes=[*cell.data_notes, note]) for cell in cells]
    return cells, {run.path: (run.state, run.hparams) for run in runs}


def _cells(row: str, runs: list[_Run], copies: bool) -> Iterable[Cell]:
    first = runs[0]
    slots: dict[tuple[Any, ...], _Run] = {}
    for run in sorted(runs, key=lambda run: run.state.name != "done"):
        slots.setdefault((run.trial, run.draw, *run.held_out), run)
    repeats = len(runs) - len(slots)
    notes = [f"Runs of {row} left out, as they repeat a trial and draw: {repeats}."] if repeats else []
    # DomainBed keeps no plan, so a trial and draw that one domain has is expected of the others.
    expected = {(run.trial, run.draw) for run in runs}
    for domain in first.domains:
        planned = [
            PlannedRun(run.path, run.draw, run.trial, *(name for name in run.held_out if name != domain))
            for run in (runs if copies else slots.values())
            if domain in run.held_out and len(run.held_out) <= 2
        ]
        if present := {(run.trial, run.draw) for run in planned if not run.also_held_out}:
            planned += [PlannedRun(NOT_LAUNCHED, draw, trial) for trial, draw in expected - present]
            yield Cell(
                dataset=first.dataset,
                setting=domain,
                row=row,
                algorithm=first.algorithm,
                # Exports hold this value. Pooling compares the data set, the algorithm and the domain besides.
                signature=digest(VARIANT, first.settings),
                runs=sorted(planned, key=lambda run: run.slot),
                variant=VARIANT,
                data_notes=notes,
                contexts=list(first.domains),
                domains=True,
                tuned=first.settings,
            )


def _read_run(root: Path, folder: Path) -> _Run | None:
    file, lines, torn = folder / "results.jsonl", [], False
    for text in filter(bytes.strip, file.read_bytes().splitlines()) if file.exists() else ():
        try:
            lines.append(json.loads(text))
        except ValueError:
            torn = True
    if not (lines and isinstance(lines[-1], dict) and "args" in lines[-1]):
        return None
    try:
        args = lines[-1]["args"]
        # A run that is started again appends to its old records.
        start = max((k for k in range(1, len(lines)) if lines[k]["step"] <= lines[k - 1]["step"]), default=0)
        count = sum(key.startswith("env") and key.endswith("_out_acc") for key in lines[-1])
        known = DOMAINS.get(args["dataset"], ())
        domains = known if len(known) == count else [f"env{number}" for number in range(count)]
        held_out = [domains[number] for number in sorted(args["test_envs"])]
        if not (folder / "done").exists():
            state = RunState("unfinished")
        elif torn:
            state = RunState("damaged", "results.jsonl has a line that is not JSON")
        else:
            state = RunState("done", records=tuple(_record(line, domains, held_out) for line in lines[start:]))
        settings = {name: args[name] for name, usual in USUAL_ARGS.items() if args.get(name, usual) != usual}
        path, seeds = folder.relative_to(root).as_posix(), (int(args["hparams_seed"]), int(args["trial_seed"]))
        return _Run(
            path, args["dataset"], args["algorithm"], settings, domains, held_out, *seeds, state, lines[-1]["hparams"]
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{file} is not as DomainBed writes it ({describe(error)}); move its folder away") from None


def _record(line: dict[str, Any], domains: Sequence[str], held_out: list[str]) -> Record:
    metrics = {}
    training = [name for name in domains if name not in held_out]
    splits = {"train": ("in", training), "train_val": ("out", training), "val": ("out", held_out)}
    for split, (side, names) in {**splits, "test": ("in", held_out)}.items():
        if by_domain := {name: float(line[f"env{domains.index(name)}_{side}_acc"]) for name in names}:
            metrics[split] = {"acc": statistics.fmean(by_domain.values()), "domain_acc": by_domain}
    return {"step": line["step"], "metrics": metrics, "losses": {}}
