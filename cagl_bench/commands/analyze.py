"""Draw what finished runs learned, as PNG and PDF, with the numbers in a CSV beside them."""

import argparse
import functools
from importlib import import_module

from ..launch.request import METRIC_NAMES, RULE_NAMES
from ..protocol.metric_catalogue import USUAL
from . import flags
from .cli import CommandParser, run_command
from .flags import user_path

# Each is a module of `analysis`, with `_` for `-`, whose `analyze(job)` returns the rows of a summary, or None if
# it prints its own.
ANALYSES = {
    "context": "accuracy under a background attack, and the context bias K with its bounds",
    "embedding": "t-SNE of the context features, and what a linear probe reads from them",
    "weights": "what reweighting does to the contexts, and the images that weigh most",
    "bias-head": "the biased head's training and test accuracy over training",
    "gradcam": "where the classifier and the context model look",
}
EPSILONS = (0, 2, 4, 8, 16, 32, 64, 128, 255)


def make_parser() -> CommandParser:
    parser = CommandParser("cagl analyze", __doc__, "embedding --input_dir runs/quick")
    add = parser.add_argument
    add("what", choices=ANALYSES, help="; ".join(f"{name}: {text}" for name, text in ANALYSES.items()))
    flags.add_input_flag(add, "sweeps' folders")
    add("--output_dir", type=user_path, metavar="DIR", help="default: analysis/ in the sweep's folder")
    add = parser.group("choosing the runs")
    add("--selection", default="test_val", metavar="RULE", help=f"which checkpoint and draw to look at: {RULE_NAMES}")
    add("--select_by", default=USUAL, metavar="METRIC", help=f"what the rule goes by: {METRIC_NAMES}")
    flags.add_narrowing_flags(add)
    add("--trials", nargs="+", type=int, default=(), metavar="N", help="only these trials")
    add = parser.group("opening them")
    flags.add_device_flag(add)
    flags.add_data_dir_flag(add)
    flags.add_plugin_flags(add)
    add = parser.group("for `context` alone")
    add("--epsilons", type=float, nargs="+", default=EPSILONS, metavar="E", help="budgets, of 255")
    add("--attack_steps", type=int, default=10, metavar="N", help="steps of PGD")
    add("--n_objects", type=int, default=256, metavar="N", help="posed objects for each run")
    add("--n_contexts", type=int, default=32, metavar="N", help="contexts for each object, for K")
    return parser


def _analyze(args: argparse.Namespace) -> None:
    from ..analysis.job import Analysis, AnalysisRequest

    module = import_module(f"..analysis.{args.what.replace('-', '_')}", __package__)
    job = Analysis(AnalysisRequest(**vars(args)))
    job.conclude(module.analyze(job))


main = functools.partial(run_command, make_parser, _analyze)
