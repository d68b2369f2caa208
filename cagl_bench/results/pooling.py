"""Joining the rows of several folders. Their order decides the order and names of rows, and never a number."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..store.exports import same_numbers
from ..store.plan import Cell
from ..store.run_folder import RunState
from . import domainbed
from .recorded_metrics import OR
from .runs import Results, Run

STATES_BY_PROGRESS = ("done", "stopped", "paused", "failed", "damaged", "unreadable", "unfinished", "not launched")
_Member = tuple[int, int, Cell, list[Run]]
"""The position of a folder, and of the cell in it."""


@dataclass
class _Row:
    """The cells that one or more folders hold of one experiment."""

    roots: dict[int, Path]
    """By position among the folders."""
    settings: dict[str, list[_Member]] = field(default_factory=dict)

    @property
    def about(self) -> Cell:
        return next(iter(self.settings.values()))[0][2]

    def accepts(self, other: "_Row") -> bool:
        ours, theirs = self.about, other.about
        if (ours.dataset, ours.variant, ours.algorithm) != (theirs.dataset, theirs.variant, theirs.algorithm):
            return False
        if shared := self.settings.keys() & other.settings.keys():
            pairs = (pair for name in shared for pair in itertools.product(self.settings[name], other.settings[name]))
            return all(_is_one_experiment(a[2], b[2]) for a, b in pairs)
        if ours.variant == domainbed.VARIANT:
            return ours.tuned == theirs.tuned
        return all(theirs.sources.get(name, hashes) == hashes for name, hashes in ours.sources.items())

    def absorb(self, other: "_Row") -> None:
        self.roots.update(other.roots)
        for setting, members in other.settings.items():
            self.settings.setdefault(setting, []).extend(members)


def _is_one_experiment(a: Cell, b: Cell) -> bool:
    """What the notes say of the one must be true of the other."""
    told_alike = a.signature == b.signature or (a.fingerprint, a.overrides) == (b.fingerprint, b.overrides)
    return told_alike and a.contexts == b.contexts and a.matches(b)


def pooled_cells(parts: Sequence[tuple[Path, Results]]) -> list[tuple[Cell, list[Run]]]:
    """A row is pooled or kept apart as a whole, so that no row or average is half one experiment and half another."""
    namesakes = _rows_by_name(parts)
    labelled = {name: rows[0] for name, rows in namesakes.items()}
    for (dataset, variant, label), rows in namesakes.items():
        for row in rows[1:]:
            twins = (other for other in labelled.values() if other.settings.keys() & row.settings.keys())
            if twin := next((other for other in twins if other.accepts(row)), None):
                twin.absorb(row)
                continue
            root = row.roots[min(row.roots)]
            tags = itertools.chain([root.resolve().name, root], (f"{root} {number}" for number in itertools.count(2)))
            names = ((dataset, variant, f"{label} [{tag}]") for tag in tags)
            labelled[next(name for name in names if name not in labelled)] = row
    cells = [(label, members) for (_, _, label), row in labelled.items() for members in row.settings.values()]
    cells.sort(key=lambda item: min(member[:2] for member in item[1]))
    return [_joined(label, members) for label, members in cells]


def _rows_by_name(parts: Sequence[tuple[Path, Results]]) -> dict[tuple[str, str, str], list[_Row]]:
    """The different experiments that go by each name; first the one that was given first."""
    namesakes: dict[tuple[str, str, str], list[_Row]] = defaultdict(list)
    for position, (root, part) in sorted(enumerate(parts), key=lambda item: item[1][0].resolve()):
        own: dict[tuple[str, str, str], _Row] = {}
        for index, (cell, runs) in enumerate(part.cells):
            row = own.setdefault((cell.dataset, cell.variant, cell.row), _Row({position: root}))
            row.settings[cell.setting] = [(position, index, cell, runs)]
        for name, row in own.items():
            homes = [other for other in namesakes[name] if other.accepts(row)]
            if homes:  # a matching cell is better evidence than the absence of a clash
                max(homes, key=lambda home: len(home.settings.keys() & row.settings.keys())).absorb(row)
            else:
                namesakes[name].append(row)
    return {name: sorted(rows, key=lambda row: min(row.roots)) for name, rows in namesakes.items()}


def _joined(label: str, members: list[_Member]) -> tuple[Cell, list[Run]]:
    """One run a slot: a run that two folders hold counts once."""
    slots: dict[tuple[int, int, str, int], list[Run]] = defaultdict(list)
    for *_, runs in members:
        for run in runs:
            slots[run.plan.slot].append(run)
    runs = [copies[0] if len(copies) == 1 else _one_of(copies) for _, copies in sorted(slots.items())]
    cells = [member[2] for member in members]
    # Cells may match although one never drew from its search ranges; the other's are the true ones.
    searching = max(cells, key=lambda cell: any(run.draw for run in cell.runs))
    joined = dataclasses.replace(
        searching,
        row=label,
        runs=[run.plan for run in runs],
        data_notes=list(dict.fromkeys(note for cell in cells for note in cell.data_notes)),
        tuned={name: value for cell in cells for name, value in cell.tuned.items()},
        metric=OR.join(sorted({cell.metric for cell in cells} - {""})),
        select_by=OR.join(sorted({cell.select_by for cell in cells} - {""})),
        metrics={name: metric for cell in cells for name, metric in cell.metrics.items()},
    )
    return joined, runs


def _one_of(copies: list[Run]) -> Run:
    """The copy that got furthest; then the one with the most metrics; then a run folder; then the first by path."""
    states = [(run, run.state(groups=False)) for run in copies]
    states.sort(key=lambda s: (bool(s[0].stored), s[0].folder.path.resolve()))
    states.sort(key=lambda s: (STATES_BY_PROGRESS.index(s[1].name), -_n_metrics(s[1])))
    (kept, state), others = states[0], states[1:]
    rivals = [run for run, other in others if other.name == "done" and not same_numbers(state.records, other.records)]
    if rivals:
        return dataclasses.replace(kept, disagreeing=tuple(dict.fromkeys(map(_location, [kept, *rivals]))))
    return dataclasses.replace(kept, disagreeing=next((run.disagreeing for run, _ in states if run.disagreeing), ()))


def _n_metrics(state: RunState) -> int:
    return len(state.records[0]["metrics"]["test"].keys() - {"group_acc"}) if state.records else 0


def _location(run: Run) -> str:
    return f"{run.plan.path} in {run.root}" if run.stored else str(run.folder.path)
