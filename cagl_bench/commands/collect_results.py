"""Print the tables of one or more output folders."""

import argparse
import functools
import sys

from ..errors import UserError
from ..launch.request import METRIC_NAMES, RULE_NAMES
from ..loading.plugin_files import load_plugin_files
from ..messages import say
from ..protocol.metric_catalogue import USUAL
from ..report.additions import Additions
from ..report.best_hparams import best_hparams
from ..report.charts import FILE_FORMATS, KINDS
from ..report.printing import FORMATS, paper_report, report
from ..results.loading import export, load_folders
from ..results.runs import narrowed_to
from ..results.scores import ERRORS, TableView
from . import flags
from .cli import CommandParser, run_command
from .flags import user_path


def make_parser() -> CommandParser:
    parser = CommandParser("cagl collect_results", __doc__, "--input_dir runs/quick --compare ERM")
    add = parser.add_argument
    flags.add_input_flag(add, "sweeps' folders, or exports")
    add("--selection", default="test_val", metavar="RULE", help=f"how checkpoint and draw are chosen: {RULE_NAMES}")
    add("--metric", nargs="+", action="extend", help=f"what is reported, one or more of: {METRIC_NAMES}")
    add("--format", choices=FORMATS, default="text", help="of the tables (default: text)")
    add("--compare", metavar="BASELINE", help="test every row against this one, and rank them")
    add = parser.group("choosing the runs")
    flags.add_narrowing_flags(add)
    add("--select_by", default=USUAL, metavar="METRIC", help="what the rule goes by; its default is --metric's default")
    add("--unfinished", action="store_true", help="count DomainBed's half-finished runs, as it does")
    flags.add_plugin_flags(add)
    flags.add_unsupported(add, "--auto_lr", "--selection alone chooses among the draws", nargs=0)
    add = parser.group("what the tables show")
    add("--error", choices=ERRORS, default="std", help="what follows the ±")
    add("--published", action="store_true", help="put the papers' figures beside ours")
    add("--selection_effect", action="store_true", help="show what each rule adds to `last`")
    add("--test_bias", type=float, nargs="+", default=(), metavar="PERCENT", help="add accuracy at these test biases")
    add("--cost", action="store_true", help="add what each row was given, and its steps and time")
    add = parser.group("for a paper")
    add("--latex", dest="format", action="store_const", const="latex", help="--format latex")
    add("--paper", action="store_true", help="print one table of all data sets, with an average and a mean rank")
    add("--rows", nargs="+", default=(), metavar="LABEL[=NAME]", help="--paper, with these rows in this order")
    add("--columns", nargs="+", default=(), metavar="DATASET[/SETTING][=NAME]", help="likewise, its columns")
    add("--charts", type=user_path, metavar="DIR", help="also write the charts there, a file each")
    add("--chart_format", nargs="+", choices=FILE_FORMATS, default=(), help="default: svg")
    add("--chart_kinds", nargs="+", choices=KINDS, default=(), help="default: all")
    add("--export", type=user_path, metavar="DIR", help="also write the records there, and what trains them again")
    add("--best_hparams", action="store_true", help="print the winning draws as a sweep file")
    return parser


def _collect(args: argparse.Namespace) -> None:
    if (args.chart_format or args.chart_kinds) and not args.charts:
        raise UserError("--chart_format and --chart_kinds need a folder to write to; add --charts DIR")
    load_plugin_files(args.plugin)
    results = narrowed_to(load_folders(args.input_dir, args.unfinished), args.datasets, args.algorithms, args.settings)
    metrics = dict.fromkeys(args.metric or [USUAL])
    view, *more = (TableView(args.selection, metric, args.select_by, args.error) for metric in metrics)
    additions = Additions(args.published, args.compare, args.selection_effect, args.test_bias, args.cost)
    if args.best_hparams:
        sys.stdout.write(best_hparams(results, view))
    elif args.paper or args.rows or args.columns:
        sys.stdout.write(paper_report(results, [view, *more], args.format, additions, args.rows, args.columns))
    else:
        sys.stdout.write(report(results, view, args.format, additions, more))
    if args.charts:
        from ..report.charts.api import Charts

        formats, kinds = args.chart_format or "svg", args.chart_kinds or KINDS
        charts = (Charts(results, one) for one in (view, *more))
        files = [file for own in charts for file in own.save(args.charts, formats, kinds, args.rows, args.columns)]
        say(f"wrote {len(files)} chart {'file' if len(files) == 1 else 'files'} to {args.charts}")
    if args.export:
        export(results, args.export)
        say(f"exported the records to {args.export}")


main = functools.partial(run_command, make_parser, _collect)
