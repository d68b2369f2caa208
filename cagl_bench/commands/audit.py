"""Name the shortcuts in pictures that are sorted by class, and train a model that leans on them less."""

import argparse
import functools
import json

from ..auditing.run import FEATURES, IMAGE_SIZE, audit_pictures
from . import flags
from .cli import CommandParser, run_command
from .flags import user_path


def make_parser() -> CommandParser:
    parser = CommandParser("cagl audit", __doc__, "pictures --output_dir audit", argument_default=argparse.SUPPRESS)
    add = parser.add_argument
    add("pictures", metavar="PICTURES", help="a folder, an archive, a CSV file, or a data set such as Manifest:file=F")
    add("--output_dir", type=user_path, required=True, metavar="DIR", help="for the report, the tables and the model")
    add("--contexts", nargs="+", action="extend", metavar="PHRASE", help='your suspicions, such as "on a leash"')
    add("--ignore", nargs="+", action="extend", metavar="NAME", help="attributes that belong to the classes")
    add("--predictions", type=user_path, metavar="FILE.csv", help="your own model's classes, indices or probabilities")
    add = parser.group("reading the pictures")
    add("--features", metavar="NAME", help=f"the frozen backbone (default: {FEATURES})")
    add("--image_size", type=int, metavar="N", help=f"in pixels (default: {IMAGE_SIZE}, or another backbone's own)")
    add("--layout", metavar="NAME", help="how to read a folder that could be read in two ways")
    add("--bits", type=int, metavar="N", help="how many span black to white in 16-bit pictures (default: as found)")
    flags.add_device_flag(add)
    flags.add_data_dir_flag(add)
    flags.add_plugin_flags(add)
    return parser


def _audit(args: argparse.Namespace) -> None:
    given = vars(args)
    audit = audit_pictures(plugins=given.pop("plugin"), **given)
    print(audit.headline)
    for finding in json.loads(audit.findings.read_bytes())["findings"][:3]:
        print(f"  {finding['strength']:.2f}  {finding['sentence']}")
    print(f"Report:   {audit.report}\nFindings: {audit.findings}\nPictures: {audit.table}\nModel:    {audit.model}")


main = functools.partial(run_command, make_parser, _audit)
