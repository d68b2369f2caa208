"""`sweep.json`: the cells of a sweep's tables and the runs that each one expects."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..atomic import file_lock, write_json
from ..errors import UserError, describe
from .run_folder import FORMAT_VERSION

if TYPE_CHECKING:
    import filelock

FILE_NAME = "sweep.json"
FRESH_SAMPLES = 100_000
_NAMED = re.compile(r"/draw\d+-trial-?\d+-[0-9a-f]{10}$")


class ForeignPlanError(UserError):
    """Another program's file has the plan's name."""


class PlannedRun(NamedTuple):
    path: str
    draw: int
    trial: int
    also_held_out: str = ""
    """Set for a run that only serves the leave-one-out rule."""
    fresh: int = 0
    """From 1, for a winning draw that is trained again on a fresh seed."""

    @property
    def slot(self) -> tuple[int, int, str, int]:
        return self.trial, self.draw, self.also_held_out, self.fresh

    @property
    def is_candidate(self) -> bool:
        """Whether it is one of the runs that a rule chooses among."""
        return not (self.also_held_out or self.fresh)

    @property
    def sample(self) -> int:
        """The number under which its score counts in a cell: its trial's, unless it has a fresh seed."""
        return self.trial + FRESH_SAMPLES * self.fresh


def trial_of(sample: int) -> int:
    return sample % FRESH_SAMPLES if sample >= FRESH_SAMPLES else sample


@dataclass
class Cell:
    """One row's runs on one data set setting. They share all but draw and trial, which `signature` attests."""

    dataset: str
    setting: str
    row: str
    algorithm: str
    signature: str
    runs: list[PlannedRun]
    variant: str = ""
    """The data set's other options, where they are not the defaults. Each variant gets its own table."""
    options: dict[str, Any] = field(default_factory=dict)
    fingerprint: str = ""
    official: bool = True
    data_notes: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    contexts: list[str] = field(default_factory=list)
    domains: bool = False
    given_validation: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    """The data set's own recipe."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """Where this row departs from that recipe or from the usual protocol."""
    tuned: dict[str, Any] = field(default_factory=dict)
    """The method's own hyper-parameters that the user set."""
    searched: list[str] = field(default_factory=list)
    supervision: list[str] = field(default_factory=list)
    caveat: str = ""
    sources: dict[str, list[str]] = field(default_factory=dict)
    """For the algorithm, the data set and each network, its part of the runs' `sources`."""
    defaults: str = ""
    """The identity of draw 0 in trial 0, which no search range has a part in. Format 1 lacks it."""
    noun: str = "picture"
    """What warnings call one of its examples."""
    data_version: str = ""
    """For a data set of domains, a hash of all its pictures, whichever is held out, then one of their labels."""
    location: str = ""
    """If the data set's options hold paths: their last two parts, then `@` and a hash of the whole."""
    data_name: str = ""
    """Set on reading, where several data sets would have one title."""
    definition: str = ""
    """A hash of all that the launch set for this row. Its settings may differ in what one definition gives them."""
    metric: str = ""
    select_by: str = ""
    """What its table shows and selects by unless told otherwise, if the sweep or the data set names that."""
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The plugins' metrics, as they were last launched."""
    sizes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By trial, what is too small or missing in its splits."""
    asked: list[dict[str, Any]] = field(default_factory=list)
    """How to launch it again. Each entry has `trials`, and their `dataset`, `variant`, `protocol` and `plugins`."""

    @property
    def key(self) -> tuple[str, ...]:
        return self.dataset, self.variant, self.location, self.setting, self.row

    @property
    def shown_options(self) -> str:
        return ", ".join(filter(None, (self.variant, self.data_name and f"data={self.data_name}")))

    @property
    def title(self) -> str:
        return f"{self.dataset} ({self.shown_options})" if self.shown_options else self.dataset

    def __str__(self) -> str:
        return " ".join(filter(None, (self.row, "on", self.title, self.setting)))

    @property
    def holds_out_a_domain(self) -> bool:
        return self.domains and self.setting in self.contexts

    @property
    def has_draws(self) -> bool:
        return any(run.draw for run in self.runs)

    def matches(self, other: "Cell") -> bool:
        """Whether the two are one experiment. Search ranges that a cell never drew from don't count."""
        if self.signature == other.signature:
            return True
        if self.has_draws and other.has_draws:
            return False
        if self.defaults and other.defaults:
            return self.defaults == other.defaults
        # A sweep's run folders end in their identities; a single run's is ".".
        ours, theirs = ({run.slot: run.path for run in c.runs if _NAMED.search(run.path)} for c in (self, other))
        shared = ours.keys() & theirs.keys()
        return bool(shared) and all(ours[slot] == theirs[slot] for slot in shared)

    def extended(self, other: "Cell") -> "Cell":
        """This cell with the runs of `other` too."""
        runs = {run.slot: run for run in (*other.runs, *self.runs)}
        searcher = other if other.has_draws and not self.has_draws else self
        return dataclasses.replace(
            self,
            runs=[runs[slot] for slot in sorted(runs)],
            signature=searcher.signature,
            searched=searcher.searched,
            sizes=other.sizes | self.sizes,
            asked=joined_requests([self, other]),
        )


def joined_requests(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """The first cell that has a trial speaks for it."""
    joined: dict[str, dict[str, Any]] = {}
    for asked in (asked for cell in cells for asked in cell.asked):
        if trials := set(asked["trials"]).difference(*(entry["trials"] for entry in joined.values())):
            entry = joined.setdefault(json.dumps(asked | {"trials": []}), asked | {"trials": []})
            entry["trials"] = sorted(trials.union(entry["trials"]))
    return list(joined.values())


class Skipped(NamedTuple):
    table: str
    row: str
    reason: str


@dataclass
class StoredPlan:
    name: str
    cells: list[Cell] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    adopted: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each plugin with runs in format 1: the `code` that they are taken to have run, and their `sources`."""
    asked: dict[str, str] = field(default_factory=dict)
    """The `metric` and `select_by` that a launch gave, which hold until another launch gives others."""

    def impose(self, metrics: dict[str, dict[str, Any]]) -> None:
        """Give every cell what was asked, and these versions of the plugins' metrics."""
        for cell in self.cells:
            cell.metric = self.asked.get("metric", cell.metric)
            cell.select_by = self.asked.get("select_by", cell.select_by)
            cell.metrics = cell.metrics | metrics

    def run_paths(self) -> list[str]:
        return list(dict.fromkeys(run.path for cell in self.cells for run in cell.runs))

    def merged(self, newer: "StoredPlan") -> tuple["StoredPlan", list[Cell]]:
        """This plan extended by a newer one, and the cells whose runs the newer one supersedes."""
        sources = {name: source for cell in newer.cells for name, source in cell.sources.items()}
        domains = {(cell.title, cell.location): cell.contexts for cell in newer.cells if cell.holds_out_a_domain}
        # The same runs under a new table name, as after renaming a data folder, are not shown twice.
        renamed = {(cell.signature, cell.row) for cell in newer.cells}
        successors, cells, superseded = {cell.key: cell for cell in newer.cells}, [], []
        for old in self._relocated(newer):
            # An edited plugin outdates its cells in every table, relaunched or not, and other domains a whole table.
            is_outdated = any(sources.get(name, source) != source for name, source in old.sources.items()) or (
                old.holds_out_a_domain and domains.get((old.title, old.location), old.contexts) != old.contexts
            )
            if (new := successors.pop(old.key, None)) is None:
                if is_outdated:
                    superseded.append(old)
                elif (old.signature, old.row) not in renamed:
                    cells.append(old)
            elif new.matches(old) and not is_outdated:
                cells.append(new.extended(old))
            else:
                if {run.path for run in old.runs} - {run.path for run in new.runs}:
                    superseded.append(old)
                cells.append(new)
        planned = {(cell.title, cell.row) for cell in newer.cells}
        skipped = [item for item in self.skipped if (item.table, item.row) not in planned] + newer.skipped
        cells += successors.values()
        adopted, asked = newer.adopted | self.adopted, self.asked | newer.asked
        plan = StoredPlan(newer.name, cells, list(dict.fromkeys(skipped)), adopted, asked)
        plan.impose({name: metric for cell in (*self.cells, *newer.cells) for name, metric in cell.metrics.items()})
        return plan, superseded

    def _relocated(self, newer: "StoredPlan") -> list[Cell]:
        """These cells, at the place where the newer plan found their data. Older plans did not record the place."""
        staying = {(cell.title, cell.location) for cell in newer.cells}
        found = {(cell.title, cell.fingerprint): cell.location for cell in newer.cells}
        moved = {
            (cell.title, cell.location): found[cell.title, cell.fingerprint]
            for cell in self.cells
            if (cell.title, cell.fingerprint) in found and (cell.title, cell.location) not in staying
        }
        cells = []
        for cell in self.cells:
            if (cell.title, cell.location) in moved:
                location = found.get((cell.title, cell.fingerprint), moved[cell.title, cell.location])
                cell = dataclasses.replace(cell, location=location)
            cells.append(cell)
        return cells

    def write(self, folder: Path) -> None:
        cells = [vars(cell) | {"runs": [run if run.fresh else run[:-1] for run in cell.runs]} for cell in self.cells]
        write_json(folder / FILE_NAME, {"format_version": FORMAT_VERSION, **vars(self), "cells": cells}, indent=None)

    @classmethod
    def read(cls, folder: Path) -> "StoredPlan":
        path = folder / FILE_NAME
        if not path.is_file():
            raise UserError(f"{folder} holds no sweep (no {FILE_NAME}); give the folder that `launch` wrote to")
        try:
            content = json.loads(path.read_bytes())
            if not (isinstance(content, dict) and content.keys() & {"format_version", "cells"}):
                raise ForeignPlanError(f"{path} was not written by cagl-bench; choose another folder")
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{path} is in the newer format {version}; upgrade cagl-bench")
            cells = [Cell(**{**cell, "runs": [PlannedRun(*run) for run in cell["runs"]]}) for cell in content["cells"]]
            skipped = [Skipped(*item) for item in content["skipped"]]
            return cls(content["name"], cells, skipped, content.get("adopted", {}), content.get("asked", {}))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} is damaged ({describe(error)}). Delete it and launch again; finished runs are kept"
            ) from None


def sweep_lock(folder: Path) -> "filelock.BaseFileLock":
    """Held while the plan changes, jobs are submitted or runs are deleted."""
    return file_lock(folder / ".sweep.lock")
