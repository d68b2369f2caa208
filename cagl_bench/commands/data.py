"""Prepare data sets (download, check, decode and cache), or draw a contact sheet of one."""

from collections.abc import Sequence

from ..loading.plugin_files import load_plugin_files
from .cli import Parser, add_data_flags, exit_code, user_path


def _parser() -> Parser:
    parser = Parser(prog="python -m cagl_bench.data", description=__doc__, example="show ColoredDigits")
    parser.add_argument("command", choices=("prepare", "show"), help="`show` also draws a sample of the pictures")
    parser.add_argument("datasets", nargs="+", metavar="NAME[:OPTION=VALUE,...]", help="the data sets")
    parser.add_argument("--output_dir", type=user_path, default=".", help="where `show` writes its PNG file")
    add_data_flags(parser)
    return parser


def _data(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    from ..plugin.dataset import expand_dataset

    load_plugin_files(args.plugin)
    for datasets in [expand_dataset(text, args.data_dir) for text in args.datasets]:
        for dataset in datasets if args.command == "prepare" else datasets[:1]:
            data, title = dataset.data, f"{dataset.name} {dataset.setting}".strip()
            sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.splits().items())
            print(f"{title}: {sizes}; {len(data.classes)} classes; fingerprint {dataset.fingerprint}")
            for note in [*([] if data.official else ["Not the official release."]), *data.notes]:
                print(f"  {note}")
            if args.command == "show":
                from ..analysis.contact_sheet import save_contact_sheet

                print(f"wrote {save_contact_sheet(dataset, title, args.output_dir)}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _data(argv))
