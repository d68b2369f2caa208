"""The cluster settings as flags."""

import argparse

from ..launch.executors.slurm.options import SlurmOptions
from ..plugin import fields


def add_slurm_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Slurm (each flag also works with a slurm_ prefix)")
    for name, about in fields.field_metadata(SlurmOptions).items():
        group.add_argument(
            *(f"--{name}", f"--slurm_{name}"),
            dest=f"slurm_{name}",
            metavar=name.split("_")[0].upper(),
            action="append" if name in ("setup", "sbatch") else "store",
            help=about.get("help"),
        )
    group.add_argument(
        "--wait",
        action="store_true",
        help="wait for the jobs, submit what a limit on jobs held back, then print the tables",
    )
