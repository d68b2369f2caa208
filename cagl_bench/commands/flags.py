"""The flags that `train` and `sweep launch` share."""

import argparse
import json
from typing import Any

from ..errors import UserError
from ..protocol.metric_catalogue import BUILT_IN
from ..protocol.selection import RULES
from ..training.settings import DEVICES, check_device
from .cli import add_data_flags

RULE_NAMES = f"{', '.join(RULES)}, or a plugin's"
METRIC_NAMES = f"{', '.join(BUILT_IN)}, or a plugin's (default: the sweep's, the data set's, or acc)"


def at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not '{text}'")
    return int(text)


def json_object(text: str) -> dict[str, Any]:
    try:
        values = json.loads(text)
    except ValueError as error:
        values = error
    if not isinstance(values, dict):
        raise argparse.ArgumentTypeError(f"""{text} is not a JSON object; write it as '{{"lr": 0.01}}'""")
    return values


class Unsupported(argparse.Action):
    """A flag of DomainBed's that we accept only at its default, `const`; `metavar` says why."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if values != self.const:
            raise UserError(f"DomainBed's {option_string} is not supported: {self.metavar}. Leave it out")


def add_unsupported(parser: argparse.ArgumentParser, flag: str, reason: str, **keywords: Any) -> None:
    keywords = keywords or {"nargs": 0}
    parser.add_argument(flag, action=Unsupported, metavar=reason, help=argparse.SUPPRESS, **keywords)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_data_flags(parser)
    add = parser.add_argument
    add("--hparams", type=json_object, default={}, metavar="JSON", help="values for every algorithm that has them")
    add("--steps", type=at_least_one, help="the length of the last stage; the others scale with it")
    add("--checkpoint_freq", type=at_least_one, help="steps between evaluations")
    add(
        "--holdout_fraction",
        type=float,
        help="of the training data (default: 0.2 for domain sets; else 0.1 if blind, or 0)",
    )
    add("--seed", type=int, help="another initialisation and batch order on the same splits")
    add("--selection", metavar="RULE", help=f"the rule of the tables printed at the end: {RULE_NAMES}")
    add("--metric", help=f"what this folder's tables show: {METRIC_NAMES}")
    add("--select_by", metavar="METRIC", help="what chooses this folder's checkpoints, draws and saved weights")
    add("--test_envs", nargs="+", metavar="ENV", help="the domains to hold out together, by number or name")
    add("--device", type=check_device, choices=DEVICES, default="auto", help="auto takes a GPU if there is one")
    add("--cuda_graphs", action="store_true", help="experimental, and untested on a GPU: replay recorded steps")
    add("--onednn", action="store_true", help="on a recent AMD CPU, faster linear layers; changes rounding")
    add("--threads", type=at_least_one, default=1, help="CPU threads a run; more than one changes rounding")
    add("--save_seconds", type=float, default=60.0, help="time between saves for resuming (default: 60)")
    add("--skip_model_save", action="store_true", help="keep no weights")
    add("--tensorboard", action="store_true", help="write each run's curves into its folder, for TensorBoard")
    add("--retry_failed", action="store_true", help="run failed runs again, from their last save")
    adaptation = "no algorithm here sees unlabelled test data"
    add_unsupported(parser, "--task", adaptation, const="domain_generalization")
    add_unsupported(parser, "--uda_holdout_fraction", adaptation, const=0.0, type=float)
    add_unsupported(parser, "--save_model_every_checkpoint", "runs keep the last weights and the best under each rule")
