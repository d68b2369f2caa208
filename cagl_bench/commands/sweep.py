"""Launch a sweep, see where it stands, cancel it, or delete its incomplete runs."""

from collections.abc import Sequence

from ..launch import status
from . import flags
from .cli import Parser, exit_code, user_path
from .slurm_flags import add_slurm_flags

_LAUNCH_EXAMPLE = "--datasets ColoredDigits --algorithms ERM LfF --output_dir runs/first"
_SUMMARIES = {
    "launch": "run or submit whatever is missing, then print the tables",
    "status": "count the runs by state, and show why any failed",
    "cancel": "stop this sweep's jobs; launching again resumes them",
    "delete_incomplete": "delete interrupted, failed and damaged runs, but no live or queued one",
}


def _add_launch_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("sweep", nargs="?", help="a built-in sweep or a TOML file (default: quick, unless --datasets is given)")
    add("--datasets", nargs="+", action="extend", metavar="NAME[:OPTION=VALUE,...]", help="the data sets to train on")
    add("--algorithms", nargs="+", action="extend", metavar="NAME", help="default: the sweep's, or all that fit")
    add("--n_trials", type=flags.at_least_one, help="repeats, each with its own split and seed (default: 3)")
    add("--n_hparams", type=flags.at_least_one, help="hyper-parameter draws; the first is the defaults (default: 1)")
    add("--n_hparams_from", type=int, help="the first draw to run")
    add(
        "--halving", action="store_const", const=True, help="stop the weaker draws early, by the selection rule's score"
    )
    add("--reseed", type=int, metavar="N", help="train each trial's winning draw on N fresh seeds, and report those")
    add("--leave_one_out", action="store_const", const=True, help="add the runs that hold out pairs of domains")
    add("--single_test_envs", dest="leave_one_out", action="store_const", const=False, help="the default: no pairs")
    add(
        "--command_launcher",
        choices=("local", "multi_gpu", "slurm", "dummy", "inline"),
        default="local",
        help="where the runs train (default: local)",
    )
    add("--workers", type=flags.at_least_one, help="local processes (default: one a core, or one a GPU)")
    add("--runs_per_gpu", type=flags.at_least_one, default=1, help="local processes on each GPU")
    add("--skip_confirmation", action="store_true", help="accepted for DomainBed's sake; nothing is ever asked")
    flags.add_run_flags(parser)
    add_slurm_flags(parser)


def _parser() -> Parser:
    parser = Parser(prog="python -m cagl_bench.sweep", description=__doc__, example="launch quick")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _SUMMARIES.items():
        aliases = [name.replace("_", "-")] if "_" in name else []
        example = _LAUNCH_EXAMPLE if name == "launch" else "--output_dir runs/first"
        command = commands.add_parser(name, aliases=aliases, help=summary, description=summary, example=example)
        command.add_argument(
            "--output_dir", type=user_path, required=name != "launch", help="the sweep's folder (launch: runs/NAME)"
        )
        if name in ("launch", "delete_incomplete"):  # DomainBed's scripts pass the same flags to both
            _add_launch_flags(command)
    return parser


def _sweep(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    if args.command == "launch":
        from .launch import launch

        return launch(args)
    if args.command == "status":
        print(status.status_report(args.output_dir))
    elif args.command == "cancel":
        status.cancel(args.output_dir)
    else:
        status.delete_incomplete(args.output_dir, args.datasets, args.algorithms)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _sweep(argv))
