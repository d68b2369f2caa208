"""What to launch, where and how: a sweep with the flags applied, which are also `run_sweep`'s keywords."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError, unknown_name
from ..loading.domainbed.checkout import checkout_root, is_checkout
from ..loading.plugin_files import load_plugin_files
from ..plugin import fields
from ..plugin.algorithm import get_algorithm_class
from ..plugin.dataset import parse_dataset
from ..plugin.hparams import hparam
from ..sources.dataset_text import format_dataset, split_dataset
from ..sources.folders import default_data_dir
from ..store.spec import file_name
from ..training import tensorboard
from ..training.settings import WorkerSettings, check_device
from ..training.speed import onednn
from .executors.slurm.options import SlurmOptions
from .request import SweepRequest, read_sweep, with_values


@dataclass(frozen=True)
class Execution:
    """The flags that no sweep file holds, since they suit a machine rather than an experiment."""

    command_launcher: Literal["local", "multi_gpu", "slurm", "dummy", "inline"] | None = None
    """By default local, or inline for a class that was defined in a notebook or a script."""
    workers: int | None = hparam(None, within=(1, None))
    runs_per_gpu: int = hparam(1, within=(1, None))
    retry_failed: bool = False
    wait: bool = False
    skip_confirmation: bool = False
    device: str = "auto"
    threads: int = hparam(1, within=(1, None))
    save_seconds: float = 60.0
    skip_model_save: bool = False
    cuda_graphs: bool = False
    onednn: bool = False
    tensorboard: bool = False


@dataclass(frozen=True)
class Order:
    request: SweepRequest
    hparams: Mapping[str, Any]
    """The flag's, which win over the sweep file's."""
    root: Path
    settings: WorkerSettings
    execution: Execution
    slurm: SlurmOptions
    single_trial: int | None = None
    """Set for one run that has `root` as its own folder."""


_SLURM_FLAGS = {prefix + name: name for prefix in ("", "slurm_") for name in fields.field_types(SlurmOptions)}
_OTHER_FLAGS = ("output_dir", "data_dir", "plugin", "test_envs", "single_test_envs")
FLAGS = (*fields.field_types(SweepRequest), *fields.field_types(Execution), *_SLURM_FLAGS, *_OTHER_FLAGS)


def make_order(sweep: str | None, flags: Mapping[str, Any]) -> Order:
    """A flag that is None is not given. Loads the plugins too."""
    for name in flags.keys() - FLAGS:
        raise unknown_name("flag", name, (flag for flag in FLAGS if not flag.startswith("slurm_")))
    flags = {name: value for name, value in flags.items() if value is not None}
    request = (
        read_sweep(sweep or "quick")
        if sweep or not (flags.get("datasets") or flags.get("variants"))
        else SweepRequest()
    )
    given = {name: flags[name] for name in fields.field_types(Execution) if name in flags}
    execution = Execution(**{name: fields.checked(Execution, name, value, "flag") for name, value in given.items()})
    settings = settings_for(execution, flags.get("data_dir"), _plugins(request, flags))
    if not isinstance(hparams := flags.get("hparams", {}), Mapping):
        raise UserError(f'hparams must be a dictionary, such as {{"lr": 0.01}}, not {hparams!r}')
    request = _with_flags(request, flags)
    slurm = {name: flags[flag] for flag, name in _SLURM_FLAGS.items() if flag in flags}
    options = SlurmOptions.with_flags(request.slurm, slurm)
    if slurm and execution.command_launcher not in ("slurm", "dummy"):
        raise UserError(f"--{next(iter(slurm))} is for Slurm; add --command_launcher slurm, or leave it out")
    root = flags.get("output_dir") or Path("runs", *map(_folder_name, filter(None, request.name.split("/"))))
    return Order(request, hparams, Path(root).expanduser().absolute(), settings, execution, options)


def _plugins(request: SweepRequest, flags: Mapping[str, Any]) -> list[Any]:
    """A checkout among the flags takes the place of the sweep file's."""
    given = [*listed(flags.get("plugins", ())), *listed(flags.get("plugin", ()))]
    if "domainbed" in flags:
        given.append(checkout_root(flags["domainbed"]))
    if any(map(is_checkout, given)):
        return [*(path for path in request.plugins if not is_checkout(path)), *given]
    return [*request.plugins, *given, *([checkout_root(request.domainbed)] if request.domainbed else [])]


def listed(value: Any) -> list[Any]:
    """One value stands for a list of it."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _folder_name(part: str) -> str:
    """A sweep's name must not lead out of `runs`."""
    return file_name(part) if part == ".." or "\\" in part or ":" in part else part


def settings_for(execution: Execution, data_dir: Path | str | None, plugins: Iterable[Path | str]) -> WorkerSettings:
    """Loads the plugins too."""
    if execution.onednn:
        onednn.check_available()
    if execution.tensorboard:
        tensorboard.check_available()
    return WorkerSettings(
        data_dir=Path(data_dir).expanduser().absolute() if data_dir else default_data_dir(),
        plugins=load_plugin_files(Path(path).expanduser() for path in plugins),
        device=check_device(execution.device),
        threads=execution.threads,
        save_seconds=execution.save_seconds,
        skip_model_save=execution.skip_model_save,
        cuda_graphs=execution.cuda_graphs,
        onednn=execution.onednn,
        tensorboard=execution.tensorboard,
    )


def holding_out(dataset: str, test_envs: Sequence[Any] | None) -> str:
    if not test_envs:
        return dataset
    name, options = split_dataset(dataset)
    if "test_env" in options:
        raise UserError(f"'{dataset}' names its test_env, and so does --test_envs; keep one of the two")
    words = [f'"{word}"' if re.match(r'\+[^"]*$', word) else word for word in map(str, test_envs)]  # such as +90%
    return format_dataset(name, {**options, "test_env": "+".join(words)})


def _with_flags(request: SweepRequest, flags: Mapping[str, Any]) -> SweepRequest:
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
        "datasets": [holding_out(text, listed(flags.get("test_envs", ()))) for text in datasets or request.datasets]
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
            variants = variants or [v for v in request.variants if get_algorithm_class(v.algorithm) is algorithm]
            values["variants"] += variants
            values["algorithms"] += [name] if algorithm in plain or not variants else []
    if datasets:
        narrowed = [(v, _narrowed(v.datasets, values["datasets"])) for v in values.get("variants", request.variants)]
        values["variants"] = [dataclasses.replace(v, datasets=own) for v, own in narrowed if own or not v.datasets]
        if narrowed and not values["variants"] and not values.get("algorithms", request.algorithms):
            raise UserError("none of this sweep's rows runs on these --datasets; name one of its own")
    return with_values(request, values)


def _narrowed(own: tuple[str, ...], asked: list[str]) -> tuple[str, ...]:
    """Those of a variant's own data sets that `--datasets` names, with the flag's options where it gives any."""
    pairs = [(mine, text) for mine in own for text in asked if parse_dataset(mine)[0] is parse_dataset(text)[0]]
    return tuple(dict.fromkeys(text if parse_dataset(text)[1] else mine for mine, text in pairs))
