"""Functions of release 0.1.0 that take parsed flags. The commands now hand those to `launch.order` as a whole."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from ..launch.order import Execution, holding_out, settings_for
from ..launch.slurm.options import SlurmOptions
from ..plugin import fields
from ..training.settings import WorkerSettings

PROTOCOL_FLAGS = ("steps", "checkpoint_freq", "holdout_fraction", "seed")


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def with_test_envs(dataset: str, args: argparse.Namespace) -> str:
    return holding_out(dataset, args.test_envs)


def worker_settings(args: argparse.Namespace, file_plugins: Iterable[str] = ()) -> WorkerSettings:
    execution = Execution(**given(args, vars(args).keys() & fields.field_types(Execution)))
    return settings_for(execution, args.data_dir, [*file_plugins, *args.plugin])


def slurm_options(from_file: Mapping[str, Any], args: argparse.Namespace) -> SlurmOptions:
    flags = given(args, [f"slurm_{name}" for name in fields.field_types(SlurmOptions)])
    return SlurmOptions.with_flags(from_file, {name.removeprefix("slurm_"): value for name, value in flags.items()})
