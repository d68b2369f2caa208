"""Prepare data sets (download, check, decode and cache), or draw a contact sheet of one."""

import re
from collections.abc import Sequence

from ..plugin.loading import load_plugin_files
from .cli import Parser, add_data_flags, exit_code, user_path


def _data(argv: Sequence[str] | None) -> int:
    parser = Parser(prog="python -m cagl_bench.data", description=__doc__)
    parser.add_argument("command", choices=("prepare", "show"))
    parser.add_argument("datasets", nargs="+", metavar="NAME[:OPTION=VALUE,...]")
    parser.add_argument("--output_dir", type=user_path, default=".", help="where `show` writes its PNG file")
    add_data_flags(parser)
    args = parser.parse_args(argv)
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
                from ..analysis.contact_sheet import draw_contact_sheet

                args.output_dir.mkdir(parents=True, exist_ok=True)
                path = args.output_dir / (re.sub(r"[^\w.+-]", "-", title) + ".png")
                draw_contact_sheet(dataset, path)
                print(f"wrote {path}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _data(argv))
