"""Draw what finished runs learned, as PNG and PDF, with the numbers in a CSV beside them."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from ..protocol.metric_catalogue import USUAL
from .cli import Parser, add_data_flags, exit_code, user_path
from .flags import METRIC_NAMES, RULE_NAMES
from .narrowing import add_narrowing_flags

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


def add_context_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epsilons", type=float, nargs="+", default=EPSILONS, metavar="E", help="budgets, of 255")
    parser.add_argument("--attack_steps", type=int, default=10, metavar="N", help="steps of PGD")
    parser.add_argument("--n_objects", type=int, default=256, metavar="N", help="posed objects for each run")
    parser.add_argument("--n_contexts", type=int, default=32, metavar="N", help="contexts for each object, for K")


def _parser() -> Parser:
    parser = Parser(
        prog="python -m cagl_bench.analyze", description=__doc__, example="embedding --input_dir runs/quick"
    )
    parser.add_argument("what", choices=ANALYSES, help="; ".join(f"{name}: {text}" for name, text in ANALYSES.items()))
    parser.add_argument(
        "--input_dir", type=user_path, nargs="+", action="extend", required=True, metavar="DIR", help="sweeps' folders"
    )
    parser.add_argument("--output_dir", type=user_path, help="default: analysis/ in the sweep's folder")
    parser.add_argument("--selection", default="test_val", help=f"which checkpoint and draw to look at: {RULE_NAMES}")
    parser.add_argument("--select_by", default=USUAL, metavar="METRIC", help=f"what the rule goes by: {METRIC_NAMES}")
    add_narrowing_flags(parser)
    parser.add_argument("--trials", nargs="+", type=int, default=(), metavar="N", help="only these trials")
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto takes a GPU if there is one"
    )
    add_data_flags(parser)
    return parser


def _analyze(argv: Sequence[str] | None) -> int:
    words, parser = sys.argv[1:] if argv is None else argv, _parser()
    if words and words[0] == "context":
        add_context_flags(parser)
    args = parser.parse_args(words)
    from ..analysis.job import Analysis, AnalysisRequest

    module = import_module(f"..analysis.{args.what.replace('-', '_')}", __package__)
    job = Analysis(AnalysisRequest(**vars(args)))
    job.conclude(module.analyze(job))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _analyze(argv))
