"""Print the tables of one or more output folders."""

import sys
from collections.abc import Sequence

from ..errors import UserError
from ..loading.plugin_files import load_plugin_files
from ..messages import say
from ..protocol.metric_catalogue import USUAL
from ..report.additions import Additions
from ..report.best_hparams import best_hparams
from ..report.charts import FILE_FORMATS, KINDS
from ..report.printing import FORMATS, paper_report, report
from ..results.loading import export, load_folders
from ..results.scores import ERRORS, TableView
from .cli import Parser, add_plugin_flag, exit_code, user_path
from .flags import METRIC_NAMES, RULE_NAMES, add_unsupported
from .narrowing import add_narrowing_flags, narrowed


def _parser() -> Parser:
    parser = Parser(prog="collect_results", description=__doc__, example="--input_dir runs/quick --compare ERM")
    parser.add_argument(
        "--input_dir",
        type=user_path,
        nargs="+",
        action="extend",
        required=True,
        metavar="DIR",
        help="sweeps' folders, or exports",
    )
    add_narrowing_flags(parser)
    parser.add_argument("--selection", default="test_val", help=f"how checkpoint and draw are chosen: {RULE_NAMES}")
    parser.add_argument("--metric", default=USUAL, help=f"what is reported: {METRIC_NAMES}")
    parser.add_argument("--select_by", default=USUAL, metavar="METRIC", help="what the rule goes by; defaults likewise")
    parser.add_argument("--error", choices=ERRORS, default="std", help="what follows the ±")
    parser.add_argument("--format", choices=FORMATS, default="text", help="of the tables (default: text)")
    parser.add_argument("--latex", dest="format", action="store_const", const="latex", help="--format latex")
    parser.add_argument("--published", action="store_true", help="put the papers' figures beside ours")
    parser.add_argument("--compare", metavar="BASELINE", help="test every row against this one, and rank them")
    parser.add_argument("--selection_effect", action="store_true", help="show what each rule adds to `last`")
    parser.add_argument(
        "--test_bias", type=float, nargs="+", default=(), metavar="PERCENT", help="add accuracy at these test biases"
    )
    parser.add_argument("--cost", action="store_true", help="add what each row was given, and its steps and time")
    parser.add_argument("--paper", action="store_true", help="print one table of all data sets, with ties marked")
    for flag, what in (("--rows", "LABEL"), ("--columns", "DATASET[/SETTING]")):
        parser.add_argument(
            flag, nargs="+", default=(), metavar=f"{what}[=NAME]", help=f"--paper, with these {flag[2:]} in this order"
        )
    parser.add_argument("--charts", type=user_path, metavar="DIR", help="also write the charts there, a file each")
    parser.add_argument("--chart_format", nargs="+", choices=FILE_FORMATS, default=(), help="default: svg")
    parser.add_argument("--chart_kinds", nargs="+", choices=KINDS, default=(), help="default: all")
    parser.add_argument("--export", type=user_path, metavar="DIR", help="also write the records there, in two files")
    parser.add_argument("--best_hparams", action="store_true", help="print the winning draws as a sweep file")
    parser.add_argument("--unfinished", action="store_true", help="count DomainBed's half-finished runs, as it does")
    add_plugin_flag(parser)
    add_unsupported(parser, "--auto_lr", "--selection alone chooses among the draws")
    return parser


def _collect(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    if (args.chart_format or args.chart_kinds) and not args.charts:
        raise UserError("--chart_format and --chart_kinds need a folder to write to; add --charts DIR")
    load_plugin_files(args.plugin)
    results = narrowed(load_folders(args.input_dir, args.unfinished), args)
    view = TableView(args.selection, args.metric, args.select_by, args.error)
    additions = Additions(args.published, args.compare, args.selection_effect, args.test_bias, args.cost)
    if args.best_hparams:
        sys.stdout.write(best_hparams(results, view))
    elif args.paper or args.rows or args.columns:
        sys.stdout.write(paper_report(results, view, args.format, additions, args.rows, args.columns))
    else:
        sys.stdout.write(report(results, view, args.format, additions))
    if args.charts:
        from ..report.charts.api import Charts

        formats, kinds = args.chart_format or "svg", args.chart_kinds or KINDS
        files = Charts(results, view).save(args.charts, formats, kinds, args.rows, args.columns)
        say(f"wrote {len(files)} chart file{'s' * (len(files) > 1)} to {args.charts}")
    if args.export:
        export(results, args.export)
        say(f"exported the records to {args.export}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _collect(argv))
