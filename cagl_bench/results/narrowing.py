"""Keeping only some data sets, rows or settings of loaded results."""

import argparse
from collections.abc import Callable, Sequence

from ..errors import unknown_name
from ..plugin.registry import normal_name
from .loading import Results
from .manifest import Cell


def add_narrowing_flags(parser: argparse.ArgumentParser) -> None:
    for flag, what in (
        ("--datasets", "data sets"),
        ("--algorithms", "algorithms or rows"),
        ("--settings", "ratios or test domains"),
    ):
        parser.add_argument(flag, nargs="+", default=(), metavar="NAME", help=f"only these {what}")


def narrowed(results: Results, args: argparse.Namespace) -> Results:
    filters: list[tuple[str, Sequence[str], Callable[[Cell], set[str]]]] = [
        ("data set", args.datasets, lambda cell: {cell.dataset}),
        ("algorithm or row", args.algorithms, lambda cell: {cell.algorithm, cell.row}),
        ("setting", args.settings, lambda cell: {cell.setting}),
    ]
    cells = results.cells
    for kind, given, names_of in filters:
        known = {name for cell, _ in cells for name in names_of(cell)}
        for name in given:
            if normal_name(name) not in map(normal_name, known):
                raise unknown_name(kind, name, known)
        if wanted := set(map(normal_name, given)):
            cells = [(cell, runs) for cell, runs in cells if wanted & set(map(normal_name, names_of(cell)))]
    return Results(results.name, cells, [] if args.algorithms else results.skipped)
