"""The cluster settings as flags."""

import argparse
from collections.abc import Mapping
from typing import Any

from ..launch.slurm.options import SlurmOptions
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
    group.add_argument("--wait", action="store_true", help="wait for the jobs, then print the tables")


def slurm_options(from_file: Mapping[str, Any], args: argparse.Namespace) -> SlurmOptions:
    values = dict(from_file)
    for name in fields.field_types(SlurmOptions):
        if (value := getattr(args, f"slurm_{name}")) is None:
            continue
        if name == "sbatch":
            pairs = (item.partition("=") for item in value)
            values[name] = {**values.get(name, {}), **{key: text if equals else True for key, equals, text in pairs}}
        else:
            values[name] = fields.checked(SlurmOptions, name, value, "Slurm option", from_text=True)
    return SlurmOptions.from_values(values)
