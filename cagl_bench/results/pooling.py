"""Joining the rows of several folders. Their order decides the order and names of rows, and never a number."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..plugin.fields import as_assignments
from ..store.exports import same_numbers
from ..store.plan import Cell, joined_requests
from ..store.run_folder import RunState
from . import domainbed
from .datasets import with_data_names
from .recorded_metrics import OR
from .runs import Results, Run

STATES_BY_PROGRESS = ("done", "stopped", "paused", "failed", "damaged", "unreadable", "unfinished", "not launched")
PROTOCOL = ("steps", "checkpoint_freq", "seed", "holdout_fraction")


class _Member(NamedTuple):
    position: int
    """Of its folder among those that were given."""
    order: int
    root: Path
    cell: Cell
    runs: list[Run]


@dataclass
class _Experiment:
    """The cells that one or more folders hold of one row."""

    members: list[_Member]
    facts: dict[Any, Any]
    """What its runs recorded that no plan holds."""

    @property
    def settings(self) -> set[str]:
        return {member.cell.setting for member in self.members}

    @property
    def first(self) -> _Member:
        return min(self.members, key=lambda member: member[:2])

    def accepts(self, other: "_Experiment") -> bool:
        pairs = list(itertools.product(self.members, other.members))
        pairs = [(a, b) for a, b in pairs if a.cell.setting == b.cell.setting] or pairs
        return _agree(self.facts, other.facts) and all(_may_share_a_row(*pair) for pair in pairs)

    def absorb(self, other: "_Experiment") -> None:
        self.members += other.members
        self.facts |= other.facts


def _agree(ours: dict[Any, Any], theirs: dict[Any, Any]) -> bool:
    return all(theirs.get(name, value) == value for name, value in ours.items())


def _may_share_a_row(ours: _Member, theirs: _Member) -> bool:
    a, b = ours.cell, theirs.cell
    if (a.title, a.algorithm) != (b.title, b.algorithm):
        return False
    if a.setting == b.setting:
        # What the notes say of the one must be true of the other.
        return (a.signature == b.signature or a.overrides == b.overrides) and a.matches(b)
    if a.variant == domainbed.VARIANT:
        return a.tuned == b.tuned
    if not _agree(a.sources, b.sources):
        return False
    if a.definition and a.definition == b.definition:  # as when a sweep file gives each domain its winning draw
        return True
    names = a.overrides.keys() | b.overrides.keys() | a.tuned.keys() | b.tuned.keys()
    if ours.root == theirs.root and not (a.definition or b.definition):  # an older plan, which may be of such a file
        names &= set(PROTOCOL)
    first, second = (cell.recipe | cell.overrides | cell.tuned for cell in (a, b))
    return all(first.get(name) == second.get(name) for name in names)


def pooled(parts: Sequence[tuple[Path, Results]]) -> Results:
    """A row is pooled or kept apart as a whole, so that no row or average is half one experiment and half another."""
    namesakes = _experiments_by_name(parts)
    labelled = {name: rows[0] for name, rows in namesakes.items()}
    for (title, label), rows in namesakes.items():
        for row in rows[1:]:
            twins = [other for other in labelled.values() if other.settings & row.settings and other.accepts(row)]
            if twins:
                twins[0].absorb(row)
            else:
                names = ((title, f"{label} [{tag}]") for tag in _tags(row, rows[0]))
                labelled[next(name for name in names if name not in labelled)] = row
    cells = defaultdict(list)
    for (title, label), row in labelled.items():
        for member in row.members:
            cells[title, label, member.cell.setting].append(member)
    in_order = sorted(cells.items(), key=lambda item: min(member[:2] for member in item[1]))
    name = " + ".join(dict.fromkeys(part.name for _, part in parts))
    skipped = list(dict.fromkeys(item for _, part in parts for item in part.skipped))
    return Results(name, [_joined(label, members) for (_, label, _), members in in_order], skipped)


def _tags(row: _Experiment, namesake: _Experiment) -> Iterable[str]:
    """What could tell a row from the first of its name: its folder, or within one folder what it differs in."""
    root, cell = row.first.root, row.first.cell
    tag = root.resolve().name
    if root == namesake.first.root:
        files = [name for name, content in row.facts.items() if namesake.facts.get(name, content) != content]
        tag = f"other {Path(files[0]).name}" if files else as_assignments(cell.overrides | cell.tuned) or "defaults"
    return itertools.chain([tag, str(root)], (f"{root} {number}" for number in itertools.count(2)))


def _experiments_by_name(parts: Sequence[tuple[Path, Results]]) -> dict[tuple[str, str], list[_Experiment]]:
    """The different experiments that go by each title and label; first the one that was given first."""
    by_path = sorted(enumerate(parts), key=lambda item: item[1][0].resolve())
    named = with_data_names([[cell for cell, _ in part.cells] for _, (_, part) in by_path])
    namesakes: dict[tuple[str, str], list[_Experiment]] = defaultdict(list)
    for (position, (root, part)), cells in zip(by_path, named, strict=True):
        own: dict[tuple[str, str], list[_Experiment]] = defaultdict(list)
        for order, (cell, (_, runs)) in enumerate(zip(cells, part.cells, strict=True)):
            for facts, alike in _by_facts(cell, runs):
                member = _Member(position, order, root, cell, alike)
                _place(_Experiment([member], facts), own[cell.title, cell.row])
        for name, rows in own.items():
            for row in rows:
                _place(row, namesakes[name])
    return {name: sorted(rows, key=lambda row: row.first[:2]) for name, rows in namesakes.items()}


def _place(row: _Experiment, namesakes: list[_Experiment]) -> None:
    homes = [other for other in namesakes if other.accepts(row)]
    if homes:  # a matching cell is better evidence than the absence of a clash
        max(homes, key=lambda home: len(home.settings & row.settings)).absorb(row)
    else:
        namesakes.append(row)


def _by_facts(cell: Cell, runs: list[Run]) -> list[tuple[dict[Any, Any], list[Run]]]:
    """A cell's runs, divided where their plugins read different content from one file."""
    if cell.variant == domainbed.VARIANT:
        return [(domainbed.facts(cell, runs), runs)]
    groups: list[tuple[dict[Any, Any], list[Run]]] = [({}, [])]
    for run in runs:
        files = run.files_read()
        home = next((group for group in groups if _agree(files, group[0])), None)
        if home is None:
            groups.append((files, [run]))
        else:
            home[0].update(files)
            home[1].append(run)
    return groups


def _joined(label: str, members: list[_Member]) -> tuple[Cell, list[Run]]:
    """One run a slot: a run that two folders hold counts once."""
    slots: dict[tuple[int, int, str, int], list[Run]] = defaultdict(list)
    for *_, runs in members:
        for run in runs:
            slots[run.plan.slot].append(run)
    runs = [copies[0] if len(copies) == 1 else _one_of(copies) for _, copies in sorted(slots.items())]
    cells = [member.cell for member in members]
    # Cells may match although one never drew from its search ranges; the other's are the true ones.
    searching = max(cells, key=lambda cell: cell.has_draws)
    joined = dataclasses.replace(
        searching,
        row=label,
        asked=joined_requests([searching, *cells]),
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
    states = [(run, run.state()) for run in copies]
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
