"""Telling apart data sets that have one name, so that they never share a table."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ..hashing import digest
from ..store.plan import Cell


def with_data_names(folders: Sequence[Sequence[Cell]]) -> list[list[Cell]]:
    """The cells of each folder, with a `data_name` wherever one title would stand for different data."""
    folders = [[dataclasses.replace(cell, data_name="") for cell in cells] for cells in folders]
    by_title = defaultdict(list)
    for cells in folders:
        # A row's settings are of one data set unless something says otherwise.
        rows = defaultdict(list)
        for cell in cells:
            rows[cell.title, cell.row, cell.location, cell.data_version, _outline(cell)].append(cell)
        for group in _joined(rows.values()):
            by_title[group[0].title].append(group)
    for groups in by_title.values():
        _name(_joined(groups))
    return [list(cells) for cells in folders]


def _joined(groups: Iterable[list[Cell]]) -> list[list[Cell]]:
    joined: list[list[Cell]] = []
    for group in groups:
        homes = [home for home in joined if home[0].title == group[0].title and _may_be_one(home, group)]
        if homes:
            max(homes, key=lambda home: len(_hashes(home) & _hashes(group))).extend(group)
        else:
            joined.append(list(group))
    return joined


def _may_be_one(ours: list[Cell], theirs: list[Cell]) -> bool:
    cells = ours + theirs
    if len({(cell.setting, cell.fingerprint) for cell in cells}) > len({cell.setting for cell in cells}):
        return False
    # Older plans hold only the start of a version, or none of it.
    longest = max((cell.data_version for cell in cells), key=len)
    if len(set(map(_outline, cells))) > 1 or not all(longest.startswith(cell.data_version) for cell in cells):
        return False
    if _hashes(ours) & _hashes(theirs):
        return True
    # With no content to compare, data from other paths or from other code is other data.
    for source_of in (
        lambda cell: cell.location,
        lambda cell: "".join(cell.sources.get(cell.dataset, ())),
    ):
        here, there = (set(map(source_of, side)) - {""} for side in (ours, theirs))
        if here and there and not here & there:
            return False
    return True


def _outline(cell: Cell) -> tuple:
    """What all settings of one data set have in common. Without domains, a setting may have classes of its own."""
    return (cell.official, tuple(cell.contexts), tuple(cell.classes)) if cell.domains else (cell.official,)


def _hashes(cells: list[Cell]) -> set[str]:
    return {value for cell in cells for value in (cell.fingerprint, cell.data_version) if value}


def _name(datasets: list[list[Cell]]) -> None:
    """Each by its path where that tells it from the others, and otherwise by a hash of its content too."""
    if len(datasets) == 1:
        return
    paths = [max(cell.location for cell in cells).rpartition("@")[0] for cells in datasets]
    counts = Counter(paths)
    for path, cells in zip(paths, datasets, strict=True):
        content = digest(sorted({(cell.fingerprint, cell.location, _outline(cell)) for cell in cells}))[:6]
        for cell in cells:
            cell.data_name = path if path and counts[path] == 1 else f"{path}@{content}".lstrip("@")
