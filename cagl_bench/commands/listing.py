"""List the algorithms, data sets, networks, metrics, rules and sweeps; with a name, show its defaults."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from ..errors import unknown_name
from ..launch.request import builtin_sweeps, read_sweep
from ..loading.plugin_files import load_plugin_files
from ..plugin import fields
from ..plugin.frozen import FeatureOptions
from ..plugin.recipe import Recipe
from ..plugin.registry import ALGORITHMS, DATASETS, NETWORKS
from ..protocol.metric_catalogue import BUILT_IN, registered_metrics
from ..protocol.selection import RULES
from .cli import Parser, add_plugin_flag, exit_code


def _first_line(entry: Any) -> str:
    return (entry.__doc__ or "").strip().partition("\n")[0]


def _field_table(schema: type, values: dict[str, Any], heading: str, style: str) -> str:
    rows = []
    for name, about in fields.field_metadata(schema).items():
        search = f"{about['search'].kind}{about['search'].values}" if about.get("search") else ""
        rows.append((name, fields.as_text(values[name]), search, about.get("help", "")))
    return tabulate(rows, (heading, "default", "search", "meaning"), style, disable_numparse=True)


def details(name: str, style: str = "simple") -> list[str]:
    if algorithm := ALGORITHMS.find(name):
        return [
            _first_line(algorithm),
            _field_table(algorithm.HParams, fields.defaults(algorithm.HParams), "hyper-parameter", style),
        ]
    if dataset := DATASETS.find(name):
        options = _field_table(dataset.Options, fields.defaults(dataset.Options), "option", style)
        defaults, shared = fields.defaults(FeatureOptions), dataset.feature_option_names()
        if shared and not issubclass(dataset.Options, FeatureOptions):
            options += "\n\n" + _field_table(FeatureOptions, defaults, "for features", style)
        return [_first_line(dataset), options, _field_table(Recipe, vars(dataset().recipe), "recipe", style)]
    ALGORITHMS.require_family(name)
    raise unknown_name("algorithm or data set", name, [*ALGORITHMS.all(), *ALGORITHMS.members(), *DATASETS.all()])


def _parser() -> Parser:
    parser = Parser(prog="python -m cagl_bench", description=__doc__, example="LfF")
    parser.add_argument("name", nargs="?", help="an algorithm or a data set")
    add_plugin_flag(parser)
    return parser


def _list(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    load_plugin_files(args.plugin)
    if args.name:
        parts = details(args.name)
    else:
        parts = [
            tabulate([(name, _first_line(entry)) for name, entry in registry.all().items()], (f"{registry.kind}s", ""))
            for registry in (ALGORITHMS, DATASETS, NETWORKS)
        ]
        if members := ALGORITHMS.members():
            parts.insert(
                1, tabulate([(name, m.summary) for name, m in members.items()], ("algorithms by name only", ""))
            )
        for heading, entries in (("metrics", BUILT_IN | registered_metrics()), ("selection rules", RULES)):
            parts.append(tabulate([(name, entry.description) for name, entry in entries.items()], (heading, "")))
        parts.append(tabulate([(name, read_sweep(name).description) for name in builtin_sweeps()], ("sweeps", "")))
    print("\n\n".join(parts))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _list(argv))
