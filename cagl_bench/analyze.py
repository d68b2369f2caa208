"""Draw what finished runs learned, as PNG and PDF, with the numbers in a CSV beside them."""

import sys
from collections.abc import Sequence
from importlib import import_module

from .cli import Parser, add_data_flags, exit_code, user_path
from .results.narrowing import add_narrowing_flags
from .results.selection import RULES

# Each is a module of `analysis`, with `_` for `-`, whose `analyze(job)` returns the rows of a summary, or None if
# it prints its own. It may have `add_flags(parser)`.
ANALYSES = {
    "context": "accuracy under a background attack, and the context bias K with its bounds",
    "embedding": "t-SNE of the context features, and what a linear probe reads from them",
    "weights": "what reweighting does to the contexts, and the images that weigh most",
    "bias-head": "the biased head's training and test accuracy over training",
    "gradcam": "where the classifier and the context model look",
}


def _parser() -> Parser:
    parser = Parser(prog="python -m cagl_bench.analyze", description=__doc__)
    parser.add_argument("what", choices=ANALYSES, help="; ".join(f"{name}: {text}" for name, text in ANALYSES.items()))
    parser.add_argument("--input_dir", type=user_path, nargs="+", action="extend", required=True, metavar="DIR")
    parser.add_argument("--output_dir", type=user_path, help="default: analysis/ in the sweep's folder")
    parser.add_argument("--selection", choices=RULES, default="test_val", help="which checkpoint and draw to look at")
    add_narrowing_flags(parser)
    parser.add_argument("--trials", nargs="+", type=int, default=(), metavar="N", help="only these trials")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add_data_flags(parser)
    return parser


def _analyze(argv: Sequence[str] | None) -> int:
    words, parser = sys.argv[1:] if argv is None else argv, _parser()
    what = words[0] if words and words[0] in ANALYSES else parser.parse_args(words).what
    module = import_module(f".analysis.{what.replace('-', '_')}", __package__)
    if hasattr(module, "add_flags"):
        module.add_flags(parser)
    args = parser.parse_args(words)
    from .analysis.job import Job

    job = Job(args)
    job.conclude(module.analyze(job))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _analyze(argv))


if __name__ == "__main__":
    sys.exit(main())
