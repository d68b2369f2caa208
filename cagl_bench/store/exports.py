"""An export: a sweep's plan, `records.jsonl` with one line a run, and what `sweep_files` adds to train them again.

The plan names each line by its `path`.
"""

import contextlib
import dataclasses
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..atomic import write_text
from ..errors import UserError
from ..hashing import digest
from .outputs import OutputKind, adopt, check_owned, write_owned
from .plan import FILE_NAME, Cell, PlannedRun, Skipped, StoredPlan
from .run_folder import Record, RunState, Summary
from .sweep_files import HEADING, sweep_files, sweep_files_in

PACKED_RECORDS = "records.jsonl"
EXPORT = OutputKind("--export", "export to a new folder")


class PackedRun(NamedTuple):
    state: RunState
    hparams: dict[str, Any]
    disagreeing: tuple[str, ...] = ()
    """If copies of this run disagreed: the one that was kept, then the others."""


def is_export(folder: Path) -> bool:
    """A user's own file of that name, in a folder that was launched into or has no plan yet, does not make it one."""
    if not (folder / PACKED_RECORDS).is_file():
        return False
    with (folder / PACKED_RECORDS).open("rb") as file, contextlib.suppress(ValueError, TypeError):
        if {"path", "state"} <= set(json.loads(file.readline())):
            return True
    return (folder / FILE_NAME).exists() and not (folder / ".sweep.lock").exists()


def lacks_its_plan(folder: Path) -> bool:
    """For a folder with records and no plan: whether they are an export's, rather than a file of the user's."""
    try:
        _read_lines(folder)
    except UserError:
        return False
    return True


def same_numbers(first: Sequence[Record], second: Sequence[Record]) -> bool:
    """Up to what an export rounds or leaves out, the time taken, and the metrics that only one of them records."""
    return len(first) == len(second) and all(
        a == b or _comparable(a, b) == _comparable(b, a) for a, b in zip(first, second, strict=True)
    )


def _comparable(record: Record, other: Record) -> Record:
    metrics = {
        split: {name: value for name, value in scores.items() if name in other["metrics"].get(split, scores)}
        for split, scores in record["metrics"].items()
    }
    return compact({**record, "metrics": metrics, "seconds": 0})


def compact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: compact(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(compact, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value


def read_export(folder: Path) -> tuple[StoredPlan, dict[str, PackedRun]]:
    try:
        json.loads((folder / FILE_NAME).read_bytes())  # the plan's own error would advise deleting it
    except ValueError:
        raise _damaged(folder / FILE_NAME, "it is not JSON") from None
    plan, packed = StoredPlan.read(folder), _read_lines(folder)
    absent = [path for path in plan.run_paths() if path not in packed]
    # A launch into an export, which release 0.1.0 allowed, adds runs to the plan alone. It leaves its lock behind.
    if absent and not ((folder / ".sweep.lock").exists() or _has_run_folders(folder, plan)):
        raise _damaged(folder / PACKED_RECORDS, f"it lacks {len(absent)} of its runs, such as {absent[0]!r}")
    return plan, packed


def _has_run_folders(folder: Path, plan: StoredPlan) -> bool:
    return any((folder / path / "run.json").exists() for path in plan.run_paths())


def _damaged(file: Path, how: str) -> UserError:
    return UserError(f"{file} is damaged: {how}. Restore it from version control, or export again to a new folder")


def _read_lines(folder: Path) -> dict[str, PackedRun]:
    file = folder / PACKED_RECORDS
    packed: dict[str, PackedRun] = {}
    provenances: dict[str | None, tuple[dict[str, Any], ...]] = {None: ()}
    for number, text in enumerate(file.read_bytes().splitlines(), 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
            if "provenance" in line:
                provenances[line["made_by"]] = tuple(line["provenance"])
            if not all("step" in record and "test" in record["metrics"] for record in line["records"]):
                raise ValueError
            state = RunState(line["state"], line["cause"], tuple(line["records"]), provenances[line.get("made_by")])
            state = state._replace(summary=Summary(line.get("steps"), line.get("cpu_seconds"), line.get("group_sizes")))
            run = PackedRun(state, line["hparams"], tuple(line.get("disagreeing", ())))
            if packed.setdefault(line["path"], run) != run:
                raise _damaged(file, f"line {number} gives {line['path']!r} a second time, with other content")
        except (ValueError, KeyError, TypeError):
            raise _damaged(file, f"line {number} is torn, is no run's record, or needs a line that is gone") from None
    if not packed:
        raise _damaged(file, "it is empty")
    return packed


def _lines(packed: dict[str, PackedRun]) -> Iterable[str]:
    """Many runs share a provenance, so only the first of them spells it out."""
    spelt_out = set()
    for path, (state, hparams, disagreeing) in packed.items():
        line: dict[str, Any] = {"path": path, "state": state.name, "cause": state.cause}
        if any(state.provenance):
            line["made_by"] = digest(state.provenance)
            if line["made_by"] not in spelt_out:
                line["provenance"] = state.provenance
                spelt_out.add(line["made_by"])
        if state.summary.steps is not None:
            line.update(steps=state.summary.steps, cpu_seconds=state.summary.cpu_seconds)
        if state.summary.group_sizes:
            line["group_sizes"] = state.summary.group_sizes
        if disagreeing:
            line["disagreeing"] = disagreeing
        yield json.dumps({**line, "hparams": hparams, "records": state.records}, separators=(",", ":")) + "\n"


class ExportWriter:
    """Collects runs, and writes them unless that would cost the folder a finished run.

    A path that the folder's plan uses keeps meaning the same run, and the records are written first. So a writer that
    is killed between the two files leaves the earlier export whole.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cells: list[Cell] = []
        self._packed: dict[str, PackedRun] = {}
        self._old_plan, self._held = self._read_existing()
        self._old_paths: dict[tuple[Any, ...], list[tuple[Cell, str]]] = defaultdict(list)
        self._places: dict[str, set[tuple[Any, ...]]] = defaultdict(set)
        for cell in self._old_plan.cells:
            for run in cell.runs:
                self._old_paths[_place(cell, run)].append((cell, run.path))
                self._places[run.path].add((*_place(cell, run), cell.signature))

    def _read_existing(self) -> tuple[StoredPlan, dict[str, PackedRun]]:
        folder = self.folder
        if blocker := next((path for path in (folder, *folder.parents) if path.is_file()), None):
            raise UserError(f"{blocker} is a file; export to a new folder")
        if (folder / FILE_NAME).exists():
            if is_export(folder):
                plan, held = read_export(folder)
                if held.keys() >= set(plan.run_paths()) and not _has_run_folders(folder, plan):
                    return plan, held
            raise UserError(f"{folder} holds a sweep of its own; export to a new folder")
        if not (folder / PACKED_RECORDS).exists():
            return StoredPlan(""), {}
        if is_export(folder) and lacks_its_plan(folder):
            return StoredPlan(""), _read_lines(folder)
        raise UserError(f"{folder / PACKED_RECORDS} is not an export's file; export to a new folder")

    def add(self, cell: Cell, runs: Iterable[tuple[PlannedRun, PackedRun]]) -> None:
        plans = []
        for plan, run in runs:
            records = tuple(map(compact, run.state.records))
            summary = run.state.summary._replace(length=None)
            run = run._replace(state=run.state._replace(records=records, summary=summary))
            path = self._old_path(cell, plan)
            if path and (old := self._held[path]).state.name == "done":
                if not _same_run(old, run):
                    raise self._refusal(path, "has other numbers here" if run.state.records else "is not finished here")
                is_whole = any(old.state.provenance) and (old.state.summary.group_sizes or not summary.group_sizes)
                run = old if is_whole and old.disagreeing == run.disagreeing else run
            elif not path or len(self._places[path]) > 1 or self._packed.get(path, run) != run:
                path = self._free_path(plan.path, run)
            self._packed[path] = run
            plans.append(plan._replace(path=path))
        self._cells.append(dataclasses.replace(cell, runs=plans))

    def _old_path(self, cell: Cell, plan: PlannedRun) -> str | None:
        twins = [(old, path) for old, path in self._old_paths[_place(cell, plan)] if old.matches(cell)]
        return min(twins, key=lambda twin: twin[0].row != cell.row)[1] if twins else None

    def _free_path(self, wanted: str, run: PackedRun) -> str:
        """Folders of two sweeps may have one name. Only runs that are equal in everything share a line."""
        paths = itertools.chain([wanted], (f"{wanted}~{number}" for number in itertools.count(2)))
        return next(path for path in paths if path not in self._places and self._packed.get(path, run) == run)

    def _refusal(self, path: str, why: str) -> UserError:
        return UserError(f"{self.folder} holds the finished run {path!r}, which {why}; export to a new folder")

    def write(self, name: str, skipped: list[Skipped], plugins: Mapping[str, bytes]) -> None:
        for path, old in self._held.items():
            # A line that the old plan does not name was left by a killed export, and its run may have any path now.
            now = [self._packed.get(path)] if path in self._places else self._packed.values()
            if old.state.name == "done" and not any(run and _same_run(old, run) for run in now):
                raise self._refusal(path, "is not among these results")
            if path in self._places:
                self._packed.setdefault(path, old)  # the old plan needs it until the new one is written
        names = [PACKED_RECORDS, FILE_NAME]
        sweeps = sweep_files(name, self._cells)
        further = {**plugins, **{file: text.encode() for file, text in sweeps.items()}}
        # An export that was copied without its checksums still has these, and they need not be written again.
        further = {file: content for file, content in further.items() if not _holds(self.folder / file, content)}
        with write_owned(EXPORT, self.folder, [*further, *names]) as scratch:
            for file, content in further.items():
                (scratch / file).parent.mkdir(parents=True, exist_ok=True)
                (scratch / file).write_bytes(content)
            write_text(scratch / PACKED_RECORDS, "".join(_lines(self._packed)))
            StoredPlan(name, self._cells, skipped).write(scratch)
            for file in [*(file for file in further if _begins_as_ours(self.folder / file)), *names]:
                adopt(EXPORT, self.folder, file, scratch / file)
        for stale in (file for file in sweep_files_in(self.folder) if file.name not in sweeps):
            with contextlib.suppress(UserError):  # it is the user's
                check_owned(EXPORT, self.folder, [stale.name])
                stale.unlink()


def _begins_as_ours(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(HEADING.encode())


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def _place(cell: Cell, run: PlannedRun) -> tuple[Any, ...]:
    return cell.dataset, cell.setting, cell.algorithm, run.slot


def _same_run(old: PackedRun, new: PackedRun) -> bool:
    return new.state.name == "done" and same_numbers(old.state.records, new.state.records)
