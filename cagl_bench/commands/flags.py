"""The flags that several commands share. Those of a launch are made from the fields that declare them."""

import argparse
import json
import typing
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError
from ..loading.domainbed.layout import checkout_root
from ..plugin import fields
from ..training.settings import DEVICES
from .cli import AddFlag

DATASET = "NAME[:OPTION=VALUE,...]"


def user_path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _json_object(text: str) -> dict[str, Any]:
    try:
        values = json.loads(text)
    except ValueError:
        values = None
    if not isinstance(values, dict):
        raise argparse.ArgumentTypeError(f"""{text} is not a JSON object; write it as '{{"lr": 0.01}}'""")
    return values


def add_fields(add: AddFlag, schema: type, *names: str, prefix: str = "") -> None:
    """A flag for each of these fields of a dataclass. It is None unless it is given; the launch checks its value."""
    for name in names:
        declared = fields.field_types(schema)[name]
        kinds = [kind for kind in typing.get_args(declared) or [declared] if kind is not type(None)]
        keywords: dict[str, Any] = {}
        if kinds == [bool]:
            keywords = {"action": "store_true"}
        elif typing.get_origin(kinds[0]) is Literal:
            keywords["choices"] = typing.get_args(kinds[0])
        elif kinds in ([int], [float]):
            keywords = {"type": kinds[0], "metavar": "N"}
        elif declared in (dict, tuple[str, ...]):
            keywords["action"] = "append"
        spellings = dict.fromkeys([f"--{name}", f"--{prefix}{name}"])
        add(*spellings, default=None, help=fields.field_metadata(schema)[name]["help"], **keywords)
        if declared == bool | None:
            add(f"--no_{name}", dest=name, action="store_false", default=None, help=f"the opposite of --{name}")


def add_hparams_flag(add: AddFlag) -> None:
    add("--hparams", type=_json_object, metavar="JSON", help="values for every algorithm that has them")


def add_data_dir_flag(add: AddFlag) -> None:
    about = "where data is found or downloaded to (default: $CAGL_DATA_DIR, or your data folder)"
    add("--data_dir", type=user_path, metavar="DIR", help=about)


def add_device_flag(add: AddFlag) -> None:
    add("--device", choices=DEVICES, default="auto", help="auto (the default) takes a GPU if there is one")


def add_plugin_flags(add: AddFlag) -> None:
    about = "Python files that register algorithms, data sets, networks, metrics or selection rules"
    add("--plugin", type=user_path, nargs="+", action="extend", default=[], metavar="FILE", help=about)
    about = "a DomainBed checkout, whose classes become the algorithms domainbed:NAME"
    add("--domainbed", type=checkout_root, dest="plugin", action="append", metavar="DIR", help=about)


def add_input_flag(add: AddFlag, about: str) -> None:
    add("--input_dir", type=user_path, nargs="+", action="extend", required=True, metavar="DIR", help=about)


def add_narrowing_flags(add: AddFlag) -> None:
    add("--datasets", nargs="+", default=(), metavar="NAME", help="only these data sets")
    add("--algorithms", nargs="+", default=(), metavar="NAME", help="only these algorithms or rows")
    add("--settings", nargs="+", default=(), metavar="NAME", help="only these ratios or test domains")


class _Unsupported(argparse.Action):
    """A flag of DomainBed's that we accept only at its default, `const`; `metavar` says why."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if values != self.const:
            raise UserError(f"DomainBed's {option_string} is not supported: {self.metavar}. Leave it out")


def add_unsupported(add: AddFlag, flag: str, reason: str, **keywords: Any) -> None:
    add(flag, action=_Unsupported, metavar=reason, help=argparse.SUPPRESS, default=argparse.SUPPRESS, **keywords)
