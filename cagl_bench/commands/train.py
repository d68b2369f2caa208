"""Train one algorithm on one data set setting, in this process. Run it again to resume."""

import dataclasses
from collections.abc import Sequence

from ..errors import UserError
from . import flags
from .cli import Parser, exit_code, user_path


def _parser() -> Parser:
    parser = Parser(
        prog="python -m cagl_bench.train", description=__doc__, example="--dataset ColoredDigits --algorithm LfF"
    )
    parser.add_argument(
        "--dataset", required=True, metavar="NAME[:OPTION=VALUE,...]", help="with one ratio or test domain"
    )
    parser.add_argument("--algorithm", default="ERM", help="default: ERM")
    parser.add_argument("--output_dir", type=user_path, default="train_output", help="the run's own folder")
    parser.add_argument("--trial_seed", type=int, default=0, help="the trial: its splits and its initialisation")
    parser.add_argument("--hparams_seed", type=int, default=0, help="the draw; 0 is the defaults")
    flags.add_run_flags(parser)
    return parser


def _train(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    from ..launch.order import make_order
    from ..plugin.dataset import expand_dataset
    from ..training.process import tune_for_speed
    from .launch import carry_out, order_flags

    one_run = {
        "name": "train",
        "datasets": [args.dataset],
        "algorithms": [args.algorithm],
        "n_hparams_from": args.hparams_seed,
        "n_hparams": args.hparams_seed + 1,
        "command_launcher": "inline",
    }
    order = make_order(None, order_flags(args) | one_run)
    (text,) = order.request.datasets
    if len(datasets := expand_dataset(text, args.data_dir)) > 1:
        example = f"{datasets[0].name}:{datasets[0].setting_option}={datasets[0].setting}"
        raise UserError(f"'{text}' stands for {len(datasets)} settings; name one, as in {example}")
    tune_for_speed(args.threads)
    return carry_out(dataclasses.replace(order, single_trial=args.trial_seed))


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _train(argv))
