"""Train one algorithm on one data set setting, in this process. Run it again to resume."""

import argparse
import dataclasses
import functools

from ..errors import UserError
from ..launch.request import SweepRequest
from . import flags
from .cli import CommandParser, run_command
from .sweep import add_run_flags, launch


def make_parser() -> CommandParser:
    parser = CommandParser("cagl train", __doc__, "--dataset ColoredDigits --algorithm LfF")
    add = parser.add_argument
    add("--dataset", dest="datasets", required=True, metavar=flags.DATASET, help="with one ratio or test domain")
    add("--algorithm", dest="algorithms", default="ERM", metavar="NAME", help="default: ERM")
    add("--output_dir", type=flags.user_path, default="train_output", metavar="DIR", help="the run's own folder")
    add("--trial_seed", type=int, default=0, metavar="N", help="the trial: its splits and its initialisation")
    add("--hparams_seed", type=int, default=0, metavar="N", help="the draw; 0 is the defaults")
    flags.add_fields(add, SweepRequest, "steps")
    flags.add_hparams_flag(add)
    flags.add_plugin_flags(add)
    add_run_flags(parser)
    parser.set_defaults(name="train", command_launcher="inline")
    return parser


def _train(args: argparse.Namespace) -> int:
    from ..launch.order import make_order
    from ..plugin.dataset import expand_dataset
    from ..training.process import tune_for_speed

    given = vars(args)
    trial, draw = given.pop("trial_seed"), given.pop("hparams_seed")
    order = make_order(None, given | {"n_hparams_from": draw, "n_hparams": draw + 1})
    (text,) = order.request.datasets
    datasets = expand_dataset(text, args.data_dir)
    if len(datasets) > 1:
        example = f"{datasets[0].name}:{datasets[0].setting_option}={datasets[0].setting}"
        raise UserError(f"'{text}' stands for {len(datasets)} settings; name one, as in {example}")
    tune_for_speed(order.settings.threads)
    return launch(dataclasses.replace(order, single_trial=trial))


main = functools.partial(run_command, make_parser, _train)
