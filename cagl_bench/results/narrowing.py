"""Keeping only some data sets, rows or settings of loaded results."""

from collections.abc import Callable, Sequence

from ..errors import unknown_name
from ..plugin.registry import normal_name
from ..store.plan import Cell
from .loading import Results


def narrowed_to(
    results: Results, datasets: Sequence[str] = (), algorithms: Sequence[str] = (), settings: Sequence[str] = ()
) -> Results:
    filters: list[tuple[str, Sequence[str], Callable[[Cell], set[str]]]] = [
        ("data set", datasets, lambda cell: {cell.dataset}),
        ("algorithm or row", algorithms, lambda cell: {cell.algorithm, cell.row}),
        ("setting", settings, lambda cell: {cell.setting}),
    ]
    cells = results.cells
    for kind, given, names_of in filters:
        known = {name for cell, _ in cells for name in names_of(cell)}
        for name in given:
            if normal_name(name) not in map(normal_name, known):
                raise unknown_name(kind, name, known)
        if wanted := set(map(normal_name, given)):
            cells = [(cell, runs) for cell, runs in cells if wanted & set(map(normal_name, names_of(cell)))]
    return Results(results.name, cells, [] if algorithms else results.skipped)
