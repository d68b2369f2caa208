"""Look for a shortcut in pictures that are sorted by class, and train a model that does not take it."""

from collections.abc import Sequence

from ..auditing.run import FEATURES, IMAGE_SIZE, audit_pictures
from .cli import Parser, add_plugin_flag, exit_code, user_path


def _parser() -> Parser:
    parser = Parser(prog="python -m cagl_bench.audit", description=__doc__, example="pictures --output_dir audit")
    add = parser.add_argument
    add("pictures", type=user_path, metavar="PICTURES", help="a folder of class folders, an archive or a CSV file")
    add("--output_dir", type=user_path, required=True, metavar="DIR", help="for report.html, pictures.csv and model")
    add("--predictions", type=user_path, metavar="FILE.csv", help="your own model's, in the columns path and predicted")
    add("--features", default=FEATURES, metavar="NAME", help=f"the frozen backbone (default: {FEATURES})")
    add("--image_size", type=int, metavar="N", help=f"in pixels (default: {IMAGE_SIZE}, or another backbone's own)")
    add("--layout", default="auto", metavar="NAME", help="how to read a folder that could be read in two ways")
    add("--bits", type=int, metavar="N", help="how many span black to white in 16-bit pictures (default: as found)")
    add_plugin_flag(parser)
    return parser


def _audit(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    audit = audit_pictures(
        args.pictures,
        args.output_dir,
        predictions=args.predictions,
        features=args.features,
        image_size=args.image_size,
        layout=args.layout,
        bits=args.bits,
        plugins=args.plugin,
    )
    print(f"{audit.headline}\nReport:   {audit.report}\nPictures: {audit.table}\nModel:    {audit.model}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _audit(argv))
