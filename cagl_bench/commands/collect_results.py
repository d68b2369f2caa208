"""Print the tables of one or more output folders."""

import sys
from collections.abc import Sequence

from ..messages import say
from ..plugin.loading import load_plugin_files
from ..protocol.catalogue import USUAL
from ..results.additions import Additions
from ..results.best_hparams import best_hparams
from ..results.loading import export, load_folders
from ..results.report import FORMATS, report
from ..results.scores import ERRORS, View
from .cli import Parser, add_plugin_flag, exit_code, user_path
from .flags import METRIC_NAMES, RULE_NAMES, add_unsupported
from .narrowing import add_narrowing_flags, narrowed


def _parser() -> Parser:
    parser = Parser(prog="collect_results", description=__doc__)
    parser.add_argument("--input_dir", type=user_path, nargs="+", action="extend", required=True, metavar="DIR")
    add_narrowing_flags(parser)
    parser.add_argument("--selection", default="test_val", help=f"how checkpoint and draw are chosen: {RULE_NAMES}")
    parser.add_argument("--metric", default=USUAL, help=f"what is reported: {METRIC_NAMES}")
    parser.add_argument("--select_by", default=USUAL, metavar="METRIC", help="what the rule goes by; defaults likewise")
    parser.add_argument("--error", choices=ERRORS, default="std", help="what follows the ±")
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument("--latex", dest="format", action="store_const", const="latex", help="--format latex")
    parser.add_argument("--published", action="store_true", help="put the papers' figures beside ours")
    parser.add_argument("--compare", metavar="BASELINE", help="test every row against this one, and rank them")
    parser.add_argument("--selection_effect", action="store_true", help="show what each rule adds to `last`")
    parser.add_argument(
        "--test_bias", type=float, nargs="+", default=(), metavar="PERCENT", help="add accuracy at these test biases"
    )
    parser.add_argument("--export", type=user_path, metavar="DIR", help="also write the records there, in two files")
    parser.add_argument("--best_hparams", action="store_true", help="print the winning settings as a sweep file")
    parser.add_argument("--unfinished", action="store_true", help="count DomainBed's half-finished runs, as it does")
    add_plugin_flag(parser)
    add_unsupported(parser, "--auto_lr", "--selection alone chooses among the draws")
    return parser


def _collect(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    load_plugin_files(args.plugin)
    results = narrowed(load_folders(args.input_dir, args.unfinished), args)
    view = View(args.selection, args.metric, args.select_by, args.error)
    additions = Additions(args.published, args.compare, args.selection_effect, args.test_bias)
    sys.stdout.write(
        best_hparams(results, view) if args.best_hparams else report(results, view, args.format, additions)
    )
    if args.export:
        export(results, args.export)
        say(f"exported the records to {args.export}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _collect(argv))
