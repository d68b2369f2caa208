"""What a user asks of a sweep, from a TOML file, from flags, or both."""

import importlib.resources
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Literal

from ..errors import UserError, unknown_name
from ..plugin import fields, hparams
from ..plugin.hparams import Distribution, hparam
from ..protocol.metric_catalogue import BUILT_IN, check_biases
from ..protocol.selection import RULES
from ..store.exports import is_export
from ..store.sweep_files import SWEEP_FILE, sweep_files_in

NO_SEARCH: dict[str, Distribution] = {}
"""What a variant's `search = false` stands for."""
RULE_NAMES = f"{', '.join(RULES)}, or a plugin's"
METRIC_NAMES = f"{', '.join(BUILT_IN)}, or a plugin's (default: the sweep's, the data set's, or acc)"


@dataclass(frozen=True)
class Variant:
    """A table row: an algorithm with its own values. A grid makes one row of each point."""

    algorithm: str = ""
    name: str = ""
    hparams: dict = field(default_factory=dict)
    grid: dict = field(default_factory=dict)
    search: dict = field(default_factory=dict)
    datasets: tuple[str, ...] = ()
    trials: tuple[int, ...] = ()


@dataclass(frozen=True)
class SweepRequest:
    """The keys of a sweep file. A field with `help` is also a flag."""

    name: str = "sweep"
    description: str = ""
    datasets: tuple[str, ...] = ()
    algorithms: tuple[str, ...] = ()
    variants: tuple[Variant, ...] = ()
    plugins: tuple[str, ...] = ()
    hparams: dict = field(default_factory=dict)
    grid: dict = field(default_factory=dict)
    search: dict = field(default_factory=dict)
    n_hparams: int = hparam(1, within=(1, None), help="hyper-parameter draws; the first is the defaults (default: 1)")
    n_hparams_from: int = hparam(0, within=(0, None), help="the first draw to run")
    n_trials: int = hparam(3, within=(1, None), help="repeats, each with its own split and seed (default: 3)")
    seed: int = hparam(0, help="another initialisation and batch order on the same splits")
    steps: int | None = hparam(None, within=(1, None), help="the length of the last stage; the others scale with it")
    checkpoint_freq: int | None = hparam(None, within=(1, None), help="steps between evaluations")
    holdout_fraction: float | None = hparam(
        None, within=(0, 0.99), help="of the training data (default: 0.2 for domain sets; else 0.1 if blind, or 0)"
    )
    leave_one_out: bool = hparam(False, help="add the runs that hold out pairs of domains")
    selection: str = hparam("test_val", help=f"the rule of the tables printed at the end: {RULE_NAMES}")
    test_bias: tuple[float, ...] = ()
    slurm: dict = field(default_factory=dict)
    metric: str | None = hparam(None, help=f"what this folder's tables show: {METRIC_NAMES}")
    select_by: str | None = hparam(None, help="the metric that chooses this folder's checkpoints, draws and weights")
    domainbed: str | None = None
    halving: bool = hparam(False, help="stop the weaker draws early, by the selection rule's score")
    reseed: int = hparam(0, within=(0, 100), help="train each trial's winning draw on N fresh seeds, and report those")

    def __post_init__(self) -> None:
        check_biases(self.test_bias)


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """The launcher's own flags, which no sweep file holds. Those for its workers are in `WorkerSettings`."""

    command_launcher: Literal["local", "multi_gpu", "slurm", "dummy", "inline"] | None = hparam(
        None, help="where the runs train (default: local)"
    )
    """None stands for local, or for inline if a class was defined in a notebook or a script."""
    workers: int | None = hparam(None, within=(1, None), help="local processes (default: one a core, or one a GPU)")
    runs_per_gpu: int = hparam(1, within=(1, None), help="local processes on each GPU")
    retry_failed: bool = hparam(False, help="run failed runs again, from their last save")
    wait: bool = hparam(False, help="wait for the jobs, submit what a limit on jobs held back, then print the tables")
    single_test_envs: bool = hparam(False, help="the default: no pairs")
    skip_confirmation: bool = hparam(False, help="accepted for DomainBed's sake; nothing is ever asked")


def builtin_sweeps() -> dict[str, Traversable]:
    files = importlib.resources.files("cagl_sweeps").iterdir()
    return {file.name.removesuffix(".toml"): file for file in sorted(files, key=str) if file.name.endswith(".toml")}


def read_sweep(name_or_path: str) -> SweepRequest:
    """A built-in sweep's name, an export, or a TOML file, whose plugins and checkout are relative to it."""
    path, builtin = Path(name_or_path).expanduser(), builtin_sweeps()
    if is_export(path):
        return _of_export(path)
    source = path if path.is_file() else builtin.get(name_or_path.lower().replace("_", "-"))
    if source is None:
        if path.suffix or len(path.parts) > 1:
            raise UserError(f"sweep file {path} does not exist; check the path")
        raise unknown_name("sweep", name_or_path, builtin)
    try:
        content = tomllib.loads(source.read_text(encoding="utf-8-sig"))
        request = _from_table(SweepRequest, {"name": source.name.removesuffix(".toml"), **content})
    except UnicodeDecodeError:
        raise UserError(f"sweep file {source} is not UTF-8; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        hint = " Write a path with / or in 'single quotes'." if "\\" in source.read_text("utf-8-sig") else ""
        raise UserError(f"sweep file {source} is not valid TOML: {error}. Mend that place.{hint}") from None
    except UserError as error:
        raise UserError(f"sweep file {source}: {error}") from None
    if source is path and export_of(path):
        # It may come from anyone, and these keys would run its code.
        return replace(request, plugins=(), domainbed=None, slurm={})
    plugins = [str(path.parent / Path(name).expanduser()) for name in request.plugins]
    checkout = request.domainbed and str(path.parent / Path(request.domainbed).expanduser())
    return with_values(request, {"plugins": plugins, "domainbed": checkout})


def export_of(path: Path) -> Path | None:
    """The export that this is, or whose own sweep file it is."""
    if is_export(path):
        return path
    return path.parent if is_export(path.parent) and path in sweep_files_in(path.parent) else None


def _of_export(folder: Path) -> SweepRequest:
    files = sweep_files_in(folder)
    if not files:
        raise UserError(
            f"the export {folder} has no {SWEEP_FILE}, as its runs do not record how they were launched. Launch their "
            "sweep again, which trains nothing twice, and export it anew; or see `collect_results --best_hparams`"
        )
    if len(files) > 1:
        raise UserError(f"{folder} holds runs of several protocols; launch each of {', '.join(map(str, files))}")
    return read_sweep(str(files[0]))


def with_values(request: SweepRequest, values: Mapping[str, Any]) -> SweepRequest:
    return replace(request, **{name: _checked(SweepRequest, name, value, "flag") for name, value in values.items()})


def _from_table(schema: type, table: Any) -> Any:
    if not isinstance(table, dict):
        raise UserError("each variant must be a [[variants]] table")
    return schema(**{name: _checked(schema, name, value) for name, value in table.items()})


def _checked(schema: type, name: str, value: Any, kind: str = "key") -> Any:
    expected = fields.field_types(schema).get(name)
    if expected == tuple[Variant, ...]:
        variants = tuple(v if isinstance(v, Variant) else _from_table(Variant, v) for v in listed(value))
        if not all(variant.algorithm for variant in variants):
            raise UserError('each [[variants]] table needs algorithm = "NAME"')
        return variants
    if expected is not dict:
        return fields.checked(schema, name, listed(value) if expected == tuple[str, ...] else value, kind)
    if schema is Variant and name == "search" and value is False:
        return NO_SEARCH
    if not isinstance(value, dict):
        raise UserError(f"'{name}' must be a table of names and values, not {value!r}")
    if name == "search":
        return {key: _distribution(key, item) for key, item in value.items()}
    for key, points in value.items() if name == "grid" else ():
        if not (isinstance(points, list | tuple) and points):
            raise UserError(f"grid.{key} must be a list of values, such as [{points}]")
    return value


def listed(value: Any) -> list[Any]:
    """One value stands for a list of it."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _distribution(name: str, value: Any) -> Distribution:
    match value:
        case Distribution():
            return value
        case {"uniform": [int() | float() as low, int() | float() as high], **rest} if not rest:
            return hparams.uniform(low, high)
        case {"log_uniform": [int() | float() as low, int() | float() as high], **rest} if not rest:
            return hparams.log_uniform(low, high)
        case {"choice": list(options), **rest} if not rest:
            return hparams.choice(options)
    raise UserError(f"search.{name} must be {{uniform = [a, b]}}, {{log_uniform = [a, b]}} or {{choice = [...]}}")
