"""The flags that keep only some cells."""

import argparse

from ..results.loading import Results
from ..results.narrowing import narrowed_to


def add_narrowing_flags(parser: argparse.ArgumentParser) -> None:
    for flag, what in (
        ("--datasets", "data sets"),
        ("--algorithms", "algorithms or rows"),
        ("--settings", "ratios or test domains"),
    ):
        parser.add_argument(flag, nargs="+", default=(), metavar="NAME", help=f"only these {what}")


def narrowed(results: Results, args: argparse.Namespace) -> Results:
    return narrowed_to(results, args.datasets, args.algorithms, args.settings)
