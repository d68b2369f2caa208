"""What to launch, where and how: a sweep with the flags applied, which are also `run_sweep`'s keywords."""

import dataclasses
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..code.built_ins import is_ours
from ..errors import UserError, unknown_name
from ..loading.domainbed.layout import checkout_root, is_checkout
from ..loading.plugin_files import load_plugin_files
from ..plugin import fields
from ..plugin.algorithm import get_algorithm_class
from ..plugin.dataset import parse_dataset
from ..plugin.registry import ALGORITHMS, DATASETS, normal_name
from ..sources.dataset_text import format_dataset, split_dataset
from ..store.plan import StoredPlan
from ..store.spec import file_name
from ..store.sweep_files import plugins_of
from ..training import tensorboard
from ..training.settings import WORKER_FLAGS, WorkerSettings, check_device
from ..training.speed import onednn
from .request import LaunchOptions, SweepRequest, export_of, listed, read_sweep, with_values
from .slurm_options import SlurmOptions


@dataclass(frozen=True)
class LaunchOrder(LaunchOptions):
    request: SweepRequest
    hparams: Mapping[str, Any]
    """The flag's, which win over the sweep file's."""
    root: Path
    settings: WorkerSettings
    slurm: SlurmOptions
    single_trial: int | None = None
    """Set for one run that has `root` as its own folder."""


_SLURM_FLAGS = {prefix + name: name for prefix in ("", "slurm_") for name in fields.field_types(SlurmOptions)}
_OTHER_FLAGS = ("output_dir", "data_dir", "plugin", "test_envs")
FLAGS = (*fields.field_types(SweepRequest), *fields.field_types(LaunchOptions), *WORKER_FLAGS, *_OTHER_FLAGS)


def make_order(sweep: str | None, flags: Mapping[str, Any]) -> LaunchOrder:
    """A flag that is None is not given. Loads the plugins too."""
    for name in flags.keys() - FLAGS - _SLURM_FLAGS.keys():
        raise unknown_name("flag", name, [*FLAGS, *_SLURM_FLAGS.values()])
    flags = {"device": "auto"} | {name: value for name, value in flags.items() if value is not None}
    request = SweepRequest()
    if sweep or not (flags.get("datasets") or flags.get("variants")):
        request = read_sweep(sweep or "quick")
    options = _checked(LaunchOptions, fields.field_types(LaunchOptions), flags)
    settings = _settings(request, flags)
    hparams = flags.get("hparams", {})
    if not isinstance(hparams, Mapping):
        raise UserError(f'hparams must be a dictionary, such as {{"lr": 0.01}}, not {hparams!r}')
    export = export_of(Path(sweep).expanduser()) if sweep else None
    request = _with_flags(request, flags, _among_exported if export else _narrowed)
    if export:
        _require_exported_plugins(export, request)
    slurm_flags = {name: flags[flag] for flag, name in _SLURM_FLAGS.items() if flag in flags}
    slurm = SlurmOptions.from_values(request.slurm, slurm_flags)
    if slurm_flags and options.get("command_launcher") not in ("slurm", "dummy"):
        raise UserError(f"--{next(iter(slurm_flags))} is for Slurm; add --command_launcher slurm, or leave it out")
    root = flags.get("output_dir") or Path("runs", *map(_folder_name, filter(None, request.name.split("/"))))
    return LaunchOrder(request, hparams, Path(root).expanduser().absolute(), settings, slurm, **options)


def _require_exported_plugins(folder: Path, request: SweepRequest) -> None:
    """Without its plugin, a name is unknown, or means a built-in that the plugin had replaced."""
    cells = StoredPlan.read(folder).cells
    own = {name for cell in cells for asked in cell.asked for name in asked.get("of_plugins", ())}
    wanted = [(ALGORITHMS, variant.algorithm) for variant in request.variants]
    wanted += [(DATASETS, split_dataset(text)[0]) for variant in request.variants for text in variant.datasets]
    for registry, name in wanted:
        entry = registry.find(name)
        if name in own and (entry is None or is_ours(entry.__module__)):
            flags = shlex.join(word for plugin in plugins_of(cells) for word in ("--plugin", str(folder / plugin)))
            fix = (
                f"The export's code runs only if you ask; read it, and add {flags}"
                if flags
                else "Ask its author for it"
            )
            raise UserError(f"{name} needs a plugin. {fix}")


def _checked(schema: type, names: Iterable[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fields.checked(schema, name, flags[name], "flag") for name in names if name in flags}


def _settings(request: SweepRequest, flags: Mapping[str, Any]) -> WorkerSettings:
    settings = WorkerSettings(**_checked(WorkerSettings, WORKER_FLAGS, flags))
    check_device(settings.device)
    if settings.onednn:
        onednn.check_available()
    if settings.tensorboard:
        tensorboard.check_available()
    data_dir = Path(flags.get("data_dir") or settings.data_dir).expanduser().absolute()
    plugins = load_plugin_files(Path(path).expanduser() for path in _plugins(request, flags))
    return dataclasses.replace(settings, data_dir=data_dir, plugins=plugins)


def _plugins(request: SweepRequest, flags: Mapping[str, Any]) -> list[Any]:
    """A checkout among the flags takes the place of the sweep file's."""
    given = [*listed(flags.get("plugins", ())), *listed(flags.get("plugin", ()))]
    if "domainbed" in flags:
        given.append(checkout_root(flags["domainbed"]))
    if any(map(is_checkout, given)):
        return [*(path for path in request.plugins if not is_checkout(path)), *given]
    return [*request.plugins, *given, *([checkout_root(request.domainbed)] if request.domainbed else [])]


def _folder_name(part: str) -> str:
    """A sweep's name must not lead out of `runs`."""
    return file_name(part) if part == ".." or "\\" in part or ":" in part else part


def _holding_out(dataset: str, test_envs: Sequence[Any] | None) -> str:
    if not test_envs:
        return dataset
    name, options = split_dataset(dataset)
    if "test_env" in options:
        raise UserError(f"'{dataset}' names its test_env, and so does --test_envs; keep one of the two")
    words = [f'"{word}"' if re.match(r'\+[^"]*$', word) else word for word in map(str, test_envs)]  # such as +90%
    return format_dataset(name, {**options, "test_env": "+".join(words)})


def _with_flags(
    request: SweepRequest, flags: Mapping[str, Any], narrow: Callable[[tuple[str, ...], list[str]], tuple[str, ...]]
) -> SweepRequest:
    picked_apart = ("datasets", "algorithms", "hparams", "plugins", "domainbed")
    values = {
        name: flags[name] for name in fields.field_types(SweepRequest) if name in flags and name not in picked_apart
    }
    if flags.get("single_test_envs"):
        values["leave_one_out"] = False
    if flags.get("hparams", {}).keys() & {"epochs", "steps"}:
        values.setdefault("steps", None)  # or the file's length would win over the flag's
    request = with_values(request, values)
    datasets, algorithms = (listed(flags.get(name, ())) for name in ("datasets", "algorithms"))
    values = {
        "datasets": [_holding_out(text, listed(flags.get("test_envs", ()))) for text in datasets or request.datasets]
    }
    if "variants" in flags:  # they are further rows, not ones to pick from
        return with_values(request, values | {"algorithms": algorithms or request.algorithms})
    if algorithms:
        # A name picks the sweep file's variants of that name or algorithm; without any, the plain algorithm.
        values["algorithms"], values["variants"] = [], []
        plain = {get_algorithm_class(name) for name in request.algorithms}
        for name in algorithms:
            variants = [variant for variant in request.variants if variant.name.lower() == name.lower()]
            algorithm = None if variants else get_algorithm_class(name)
            variants = variants or [v for v in request.variants if ALGORITHMS.find(v.algorithm) is algorithm]
            values["variants"] += variants
            values["algorithms"] += [name] if algorithm in plain or not variants else []
    if datasets:
        narrowed = [(v, narrow(v.datasets, values["datasets"])) for v in values.get("variants", request.variants)]
        values["variants"] = [dataclasses.replace(v, datasets=own) for v, own in narrowed if own or not v.datasets]
        if narrowed and not values["variants"] and not values.get("algorithms", request.algorithms):
            raise UserError("none of this sweep's rows runs on these --datasets; name one of its own")
    return with_values(request, values)


def _narrowed(own: tuple[str, ...], asked: list[str]) -> tuple[str, ...]:
    """Those of a variant's own data sets that `--datasets` names, with the flag's options where it gives any."""
    pairs = [(mine, text) for mine in own for text in asked if parse_dataset(mine)[0] is parse_dataset(text)[0]]
    return tuple(dict.fromkeys(text if parse_dataset(text)[1] else mine for mine, text in pairs))


def _among_exported(own: tuple[str, ...], asked: list[str]) -> tuple[str, ...]:
    """They keep their other options. Where none has the flag's, as for data in another place, those take over."""
    found = []
    for name, options in map(split_dataset, asked):
        stored = [split_dataset(text) for text in own if normal_name(split_dataset(text)[0]) == normal_name(name)]
        matching = [(mine, kept) for mine, kept in stored if options.items() <= kept.items()]
        found += [format_dataset(mine, kept | options) for mine, kept in matching or stored]
    return tuple(dict.fromkeys(found))
