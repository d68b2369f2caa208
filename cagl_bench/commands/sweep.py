"""Launch a sweep, see where it stands, cancel it, or delete its incomplete runs."""

import argparse
import functools
import sys
from typing import TYPE_CHECKING

from ..launch import status
from ..launch.request import LaunchOptions, SweepRequest
from ..launch.slurm_options import SlurmOptions
from ..messages import say
from ..plugin.fields import field_types
from ..training.settings import WORKER_FLAGS, WorkerSettings
from . import flags
from .cli import AddFlag, CommandParser, run_command
from .flags import add_fields

if TYPE_CHECKING:
    from ..launch.order import LaunchOrder

_LAUNCH_EXAMPLE = "--datasets ColoredDigits --algorithms ERM LfF --output_dir runs/first"
_SUMMARIES = {
    "launch": "run or submit whatever is missing, then print the tables",
    "status": "count the runs by state, and show why any failed",
    "cancel": "stop this sweep's jobs; launching again resumes them",
    "delete_incomplete": "delete interrupted, failed and damaged runs, but no live or queued one",
}


def add_run_flags(parser: CommandParser) -> AddFlag:
    """The groups that `train` has too. Returns the last, for more."""
    add = parser.group("training and scoring")
    add_fields(add, SweepRequest, "checkpoint_freq", "holdout_fraction", "seed", "selection", "metric", "select_by")
    add("--test_envs", nargs="+", metavar="ENV", help="the domains to hold out together, by number or name")
    adaptation = "no algorithm here sees unlabelled test data"
    flags.add_unsupported(add, "--task", adaptation, const="domain_generalization")
    flags.add_unsupported(add, "--uda_holdout_fraction", adaptation, const=0.0, type=float)
    kept = "runs keep the last weights and the best under each rule"
    flags.add_unsupported(add, "--save_model_every_checkpoint", kept, nargs=0)
    add = parser.group("where and how runs train")
    flags.add_data_dir_flag(add)
    add_fields(add, WorkerSettings, *WORKER_FLAGS)
    add_fields(add, LaunchOptions, "retry_failed")
    return add


def _add_launch_flags(parser: CommandParser) -> None:
    add = parser.add_argument
    add("sweep", nargs="?", help="a built-in sweep, a TOML file or an export (default: quick, without --datasets)")
    add("--datasets", nargs="+", action="extend", metavar=flags.DATASET, help="the data sets to train on")
    add("--algorithms", nargs="+", action="extend", metavar="NAME", help="default: the sweep's, or all that fit")
    add_fields(add, SweepRequest, "n_trials", "n_hparams", "steps")
    flags.add_hparams_flag(add)
    flags.add_plugin_flags(add)
    add = parser.group("the search")
    add_fields(add, SweepRequest, "n_hparams_from", "halving", "reseed", "leave_one_out")
    add_fields(add, LaunchOptions, "single_test_envs")
    add = add_run_flags(parser)
    add_fields(add, LaunchOptions, "command_launcher", "workers", "runs_per_gpu", "skip_confirmation")
    add = parser.group("Slurm (each flag but --wait also works with a slurm_ prefix)")
    add_fields(add, SlurmOptions, *field_types(SlurmOptions), prefix="slurm_")
    add_fields(add, LaunchOptions, "wait")
    parser.set_defaults(command_launcher="local")


def make_parser() -> CommandParser:
    parser = CommandParser("cagl sweep", __doc__, "launch quick")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser.subcommands = commands.choices
    for name, summary in _SUMMARIES.items():
        aliases = [name.replace("_", "-")] if "_" in name else []
        example = _LAUNCH_EXAMPLE if name == "launch" else "--output_dir runs/first"
        command = commands.add_parser(name, aliases=aliases, help=summary, description=summary, example=example)
        command.set_defaults(command=name)
        about = "the sweep's folder (launch: runs/NAME)"
        command.add_argument("--output_dir", type=flags.user_path, required=name != "launch", metavar="DIR", help=about)
        if name in ("launch", "delete_incomplete"):  # DomainBed's scripts pass the same flags to both
            _add_launch_flags(command)
    return parser


def launch(order: "LaunchOrder") -> int:
    from ..launch.launcher import launch_sweep

    results = launch_sweep(order)
    if results.preview:
        print(results.preview)
        return 0
    if results.stop:
        return results.stop.exit_code
    if results.states.intersection(status.LIVE_STATES):
        say(f"follow it with: cagl sweep status --output_dir {order.root}")
        return int("failed" in results.states)
    sys.stdout.write(results.table())
    if "failed" in results.states:
        say("some runs failed; `sweep status` shows their logs, and --retry_failed runs them again")
    return int(bool(results.states - {"done", "stopped"}))


def _sweep(args: argparse.Namespace) -> int:
    given = vars(args)
    match given.pop("command"):
        case "launch":
            from ..launch.order import make_order

            return launch(make_order(given.pop("sweep"), given))
        case "status":
            print(status.status_report(args.output_dir))
        case "cancel":
            status.cancel(args.output_dir)
        case "delete_incomplete":
            status.delete_incomplete(args.output_dir, args.datasets, args.algorithms)
    return 0


main = functools.partial(run_command, make_parser, _sweep)
