"""Name the class of each picture with a trained model, as CSV, or export the model as one ONNX file."""

import argparse
import contextlib
import sys
from collections.abc import Sequence

from ..messages import say
from ..protocol.metric_catalogue import USUAL
from .cli import Parser, add_plugin_flag, exit_code, user_path
from .flags import METRIC_NAMES, RULE_NAMES


def _parser() -> Parser:
    parser = Parser(
        prog="python -m cagl_bench.predict",
        example="audit/model new_pictures --output predictions.csv",
        description=__doc__,
        epilog="A picture that cannot be read gets a row with the cause, and the exit code is then 1.",
    )
    add = parser.add_argument
    add("run", type=user_path, metavar="RUN", help="the folder of one run, or of an audit")
    add("pictures", nargs="*", default=[], metavar="PICTURES", help="folders, archives, pictures, .txt or .csv lists")
    add("--output", type=user_path, metavar="FILE.csv", help="write the table there instead of printing it")
    add("--export", type=user_path, metavar="FILE.onnx", help="write backbone and head as one model")
    add("--selection", default="test_val", metavar="RULE", help=f"which checkpoint, as in the tables: {RULE_NAMES}")
    add("--select_by", default=USUAL, metavar="METRIC", help=f"what the rule goes by: {METRIC_NAMES}")
    add("--weights", type=user_path, metavar="FILE", help="the frozen backbone's weights, if they have moved")
    add("--device", default="cpu", help="cpu (the default), cuda, cuda:N or auto")
    add_plugin_flag(parser)
    return parser


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if not args.pictures and (args.output or not args.export):
        parser.error("give the PICTURES to predict" + ", or --export FILE.onnx" * (not args.output))
    if args.output and args.export and args.output.resolve() == args.export.resolve():
        parser.error("--output and --export name one file; give each its own")
    return args


def _predict(argv: Sequence[str] | None) -> int:
    args, failed = _arguments(argv), 0
    from ..predictor import finding, onnx_file, output, table
    from ..predictor.loading import load_model

    if args.export:
        onnx_file.check_export(args.export)
    if args.output:
        output.check_output(args.output, ".csv")
    files = finding.find_pictures(args.pictures)
    model = load_model(
        args.run,
        args.selection,
        plugins=args.plugin,
        device=args.device,
        weights=args.weights,
        select_by=args.select_by,
    )
    if model.step:
        say(f"The model is that of step {model.step}, as --selection {args.selection} chooses.")
    if args.export:  # first: a reader that closes the pipe ends the command
        onnx_file.write_onnx(model, args.export)
        say(f"Wrote {args.export}.")
    if files:
        with table.csv_file(args.output) if args.output else contextlib.nullcontext(sys.stdout) as file:
            failed = table.write_csv(file, table.header(model), table.table_rows(model, files))
    if args.output:
        say(f"Wrote {args.output}.")
    if failed:
        say(f"{failed:,} of {len(files):,} pictures have no prediction; the column `error` says why.")
    return 1 if failed else 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _predict(argv))
