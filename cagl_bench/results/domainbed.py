"""DomainBed's own run folders, read as cells. Its `in` split of a held-out domain is our test, and `out` our val."""

import dataclasses
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError, describe
from ..hashing import digest
from ..plugin.fields import as_assignments
from ..sources.domainbed import DIGIT_DATASETS, FOLDER_DATASETS
from ..store.plan import Cell, PlannedRun
from ..store.run_folder import Record, RunState
from .domainbed_log import USUAL_ARGS, Attempt, Line, read_attempts, settings_of
from .runs import NOT_LAUNCHED, Run

VARIANT = "DomainBed"
"""Keeps its tables apart from ours: its ColoredMNIST is another data set, and its PACS has another recipe."""
DOMAINS = FOLDER_DATASETS | DIGIT_DATASETS | {"PACS": ("A", "C", "P", "S")}
NEVER_DRAWN = {
    *("data_augmentation", "class_balanced", "nonlinear_classifier", "freeze_bn", "lars", "linear_steps"),
    *("resnet18", "resnet50_augmix", "dinov2", "vit", "vit_attn_tune"),
}
"""The hyper-parameters that DomainBed gives the same value in every draw."""
_SCORE = re.compile(r"env(\d+)_(?:in|out)_acc")
_NOT_AS_WRITTEN = (KeyError, IndexError, TypeError, ValueError)
Stored = dict[str, tuple[RunState, dict[str, Any]]]


class _DomainBedRun(NamedTuple):
    path: str
    dataset: str
    algorithm: str
    settings: dict[str, Any]
    """Those that its row's notes show."""
    args: dict[str, Any]
    domains: Sequence[str]
    held_out: list[str]
    draw: int
    trial: int
    state: RunState
    hparams: dict[str, Any]
    is_whole: bool
    remarks: list[str]
    """What is unusual about it, each as the start of a note."""


def is_run_folder(files: Sequence[str]) -> bool:
    return "run.json" not in files and ("results.jsonl" in files or {"out.txt", "err.txt"} <= set(files))


def read_runs(root: Path, folders: Iterable[Path], unfinished: bool = False) -> tuple[list[Cell], Stored]:
    """The cells, and each run's state and hyper-parameters by path. A slot may have several runs.

    With `unfinished`, a run counts with the records that it has, as in DomainBed's collector.
    """
    runs, blank, odd = _read_folders(root, folders, unfinished)
    by_algorithm = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.dataset, run.algorithm != "ERM", run.algorithm)):
        by_algorithm[run.dataset, run.algorithm].append(run)
    cells: list[Cell] = []
    for (_, algorithm), own in by_algorithm.items():
        experiments = defaultdict(list)
        for run in _with_differences(own):
            experiments[as_assignments(run.settings)].append(run)
        for settings in sorted(experiments):
            row = f"{algorithm} ({settings})" if len(experiments) > 1 and settings else algorithm
            cells += _cells(row, experiments[settings])
    if odd and not cells:
        raise UserError(
            f"{root / odd[0][0] / 'results.jsonl'} is not as DomainBed writes it ({odd[0][1]}); move its folder away"
        )
    if runs and not cells:
        raise UserError(f"no DomainBed run in {root} holds out a single domain, which a table needs; launch those too")
    notes = [f"Run folders with no readable record: {len(blank)}, such as {blank[0]}."] if blank else []
    if odd:
        notes.append(
            f"Runs left out, as they are not as DomainBed writes them: {len(odd)}, such as {odd[0][0]} ({odd[0][1]})."
        )
    cells = [dataclasses.replace(cell, data_notes=[*cell.data_notes, *notes]) for cell in cells]
    return cells, {run.path: (run.state, run.hparams) for run in runs}


def _draw_key(draw: int, trial: int) -> tuple[int, int]:
    """Runs of one experiment with the same key have the same hyper-parameters: draw 0 is the defaults in any trial."""
    return draw, trial if draw else 0


def _differing(values: Sequence[dict[str, Any]]) -> set[str]:
    return {name for one in values for name in one.keys() | values[0].keys() if one.get(name) != values[0].get(name)}


def _with_differences(runs: list[_DomainBedRun]) -> Iterable[_DomainBedRun]:
    """One algorithm's runs, with each argument and hyper-parameter that they differ in among their settings."""
    arguments = _differing([run.args for run in runs])
    by_args = defaultdict(list)
    for run in runs:
        by_args[json.dumps(run.args, sort_keys=True)].append(run)
    for alike in by_args.values():
        by_draw = defaultdict(list)
        for run in alike:
            by_draw[_draw_key(run.draw, run.trial)].append(run.hparams)
        # Draws differ by design. Two values in one draw mean that the registry of hyper-parameters was edited.
        edited = [(name, one.get(name)) for twins in by_draw.values() for name in _differing(twins) for one in twins]
        for name in _differing([run.hparams for run in alike]):
            if name in NEVER_DRAWN or not all(name in run.hparams for run in alike):
                edited += [(name, run.hparams.get(name)) for run in alike]
        for run in alike:
            own = {name: run.args[name] for name in sorted(arguments) if name in run.args}
            own |= {name: value for name, value in sorted(run.hparams.items()) if (name, value) in edited}
            yield run._replace(settings=run.settings | own)


def facts(cell: Cell, runs: list[Run]) -> dict[Any, Any]:
    """What another folder's runs must agree with to join these."""
    found: dict[Any, Any] = {"arguments": cell.definition} if cell.definition else {}
    for run in runs:
        if run.stored and run.stored[1]:
            hparams = run.hparams()
            found[str(_draw_key(run.plan.draw, run.plan.trial))] = hparams
            found["never drawn"] = dict.fromkeys(hparams) | {n: hparams.get(n) for n in NEVER_DRAWN}
    return found


def _cells(row: str, runs: list[_DomainBedRun]) -> Iterable[Cell]:
    first = runs[0]
    slots: dict[tuple[Any, ...], _DomainBedRun] = {}
    for run in sorted(runs, key=lambda run: (not run.is_whole, run.state.name != "done")):
        slots.setdefault((run.trial, run.draw, *run.held_out), run)
    repeats = len(runs) - len(slots)
    notes = [f"Runs of {row} left out, as they repeat a trial and draw: {repeats}."] if repeats else []
    remarks = {remark: [run.path for run in runs if remark in run.remarks] for run in runs for remark in run.remarks}
    notes += [f"{remark}: {len(paths)}, such as {paths[0]}." for remark, paths in remarks.items()]
    listed = [run for run in runs if run.is_whole or run is slots[run.trial, run.draw, *run.held_out]]
    # DomainBed keeps no plan, so a trial and draw that one domain has is expected of the others.
    expected = {(run.trial, run.draw) for run in runs}
    for domain in first.domains:
        planned = [
            PlannedRun(run.path, run.draw, run.trial, next((name for name in run.held_out if name != domain), ""))
            for run in listed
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
                definition=digest(first.args),
            )


def _read_folders(
    root: Path, folders: Iterable[Path], unfinished: bool
) -> tuple[list[_DomainBedRun], list[str], list[tuple[str, str]]]:
    """The runs, the folders with no record, and the folders that hold something else, with the reason."""
    runs, blank, odd = [], [], []
    for folder in folders:
        path = folder.relative_to(root).as_posix()
        try:
            attempts = read_attempts(folder)
            # A folder that was used for several runs needs a name for each.
            names = [f"{path} (run {number})" if number > 1 else path for number in range(1, len(attempts) + 1)]
            runs += [_run(name, attempt, unfinished) for name, attempt in zip(names, attempts, strict=True)]
            blank += [] if attempts else [path]
        except _NOT_AS_WRITTEN as error:
            odd.append((path, describe(error)))
    return _with_domain_names(runs), blank, odd


def _run(path: str, attempt: Attempt, unfinished: bool) -> _DomainBedRun:
    """Its domains are `env0` and so on, as far as it logs them; their names depend on the other runs."""
    args, remarks = attempt.args, []
    logged = sorted({int(match[1]) for key in attempt.lines[-1] if (match := _SCORE.fullmatch(key))})
    envs, held_out = [f"env{number}" for number in logged], [f"env{number}" for number in sorted(args["test_envs"])]
    records = tuple(_record(line, envs, held_out) for line in attempt.lines)
    is_whole = attempt.is_finished and not attempt.may_lack_a_record
    if is_whole:
        state = RunState("done", records=records)
        if args.get("steps") and not attempt.reached_its_end:
            remarks.append("Runs that are marked done, and end before their last step")
    elif unfinished:
        state = RunState("done", records=records)
        remarks.append("Unfinished or torn runs that count as far as they got")
    else:
        torn = RunState("damaged", "results.jsonl has a line that is not JSON")
        state = torn if attempt.is_finished else RunState("unfinished")
        remarks.append("Unfinished or torn runs that --unfinished would count, as DomainBed does")
    if attempt.others:
        remarks.append("Runs that were started more than once, of which only the furthest attempt is read")
    seeds = int(args["hparams_seed"]), int(args["trial_seed"])
    names = str(args["dataset"]), str(args["algorithm"])
    given, hparams = settings_of(attempt.lines[-1], "args"), settings_of(attempt.lines[0], "hparams")
    shown = {name: given[name] for name in USUAL_ARGS if name in given}
    return _DomainBedRun(path, *names, shown, given, envs, held_out, *seeds, state, hparams, is_whole, remarks)


def _record(line: Line, envs: Sequence[str], held_out: list[str]) -> Record:
    """Only the test scores must be there: a fork may skip others, and a rule that needs them then gives no score."""
    metrics = {}
    training = [env for env in envs if env not in held_out]
    splits = {"train": ("in", training), "train_val": ("out", training), "val": ("out", held_out)}
    for split, (side, own) in {**splits, "test": ("in", held_out)}.items():
        if own and (split == "test" or all(f"{env}_{side}_acc" in line for env in own)):
            by_domain = {env: float(line[f"{env}_{side}_acc"]) for env in own}
            if not all(map(math.isfinite, by_domain.values())):
                raise ValueError(f"an accuracy at step {line['step']} is not a number")
            metrics[split] = {"acc": statistics.fmean(by_domain.values()), "domain_acc": by_domain}
    return {"step": line["step"], "metrics": metrics, "losses": {}}


def _with_domain_names(runs: list[_DomainBedRun]) -> list[_DomainBedRun]:
    """A fork's data set of a known name may have other domains, but a gap in the numbers is one that was not logged."""
    names = {}
    for dataset in {run.dataset for run in runs}:
        logged = {int(env.removeprefix("env")) for run in runs if run.dataset == dataset for env in run.domains}
        known, count = DOMAINS.get(dataset, ()), max(logged, default=-1) + 1
        if not (count == len(known) or len(logged) < count < len(known)):
            known = tuple(f"env{number}" for number in range(count))
        names[dataset] = {f"env{number}": name for number, name in enumerate(known)}
    return [_named(run, names[run.dataset]) for run in runs]


def _named(run: _DomainBedRun, names: dict[str, str]) -> _DomainBedRun:
    for record in run.state.records:
        for scores in record["metrics"].values():
            scores["domain_acc"] = {names[env]: value for env, value in scores["domain_acc"].items()}
    if len(run.domains) < len(names):  # it trained on other data than the runs beside it, so it never pools with them
        sources = "+".join(names[env] for env in run.domains if env not in run.held_out)
        remark = "Runs that log only some of the training domains, and are validated on those"
        run = run._replace(settings={**run.settings, "sources": sources}, remarks=[*run.remarks, remark])
    return run._replace(domains=tuple(names.values()), held_out=[names[env] for env in run.held_out])
