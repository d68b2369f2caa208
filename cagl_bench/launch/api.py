"""`run_sweep`: the launcher for scripts and notebooks."""

import os
import signal
import sys
from typing import Any

from ..code.reader import lives_in_memory
from ..errors import UserError
from ..plugin.algorithm import Algorithm, register_algorithm
from ..plugin.dataset import Dataset, register_dataset
from ..plugin.registry import ALGORITHMS, DATASETS
from .launcher import launch_sweep
from .order import make_order
from .request import listed
from .sweep_results import SweepResults


def run_sweep(sweep: str | os.PathLike[str] | None = None, **flags: Any) -> SweepResults:
    """Run what is missing of a sweep, and return its results.

    `sweep` is a built-in sweep's name or a sweep file. The keywords are the flags of `sweep launch` and the keys of a
    sweep file. `algorithms` and `datasets` take classes as well as names.
    """
    _follow_redefinitions()
    classes: dict[tuple[type, str], type] = {}
    for key, base in (("algorithms", Algorithm), ("datasets", Dataset)):
        if flags.get(key) is not None:
            flags[key] = [_name(item, base, classes) for item in listed(flags[key])]
    if flags.get("variants") is not None:
        flags["variants"] = [
            item | {"algorithm": _name(item.get("algorithm", ""), Algorithm, classes)}
            if isinstance(item, dict)
            else item
            for item in listed(flags["variants"])
        ]
    results = launch_sweep(make_order(None if sweep is None else os.fspath(sweep), flags))
    if results.stop and results.stop.signal:  # now that the runs are saved, it does what it would have done
        signal.raise_signal(results.stop.signal)
    return results


def _follow_redefinitions() -> None:
    """The name of a class that has since been defined again, with no decorator, now stands for the new one."""
    for registry, register, base in (
        (ALGORITHMS, register_algorithm, Algorithm),
        (DATASETS, register_dataset, Dataset),
    ):
        for name, old in registry.all().items():
            new = getattr(sys.modules.get(old.__module__), old.__qualname__, old)
            if new is not old and isinstance(new, type) and issubclass(new, base) and _own_name(new) == name:
                registry.forget(name)
                register(name)(new)


def _own_name(cls: type) -> str:
    """An inherited name would put its score under its parent's."""
    return vars(cls).get("name", cls.__name__)


def _name(item: Any, base: type, classes: dict[tuple[type, str], type]) -> str:
    """A class is registered, again if it was before, so that its name means this very class."""
    if isinstance(item, str):
        return item
    if not (isinstance(item, type) and issubclass(item, base)):
        raise UserError(f"{item!r} is neither a name nor a subclass of cagl_bench.{base.__name__}")
    name = _own_name(item)
    if classes.setdefault((base, name), item) is not item:
        raise UserError(f'two different classes are called {name}; give each its own, as in `name = "{name}2"`')
    registry, register = (ALGORITHMS, register_algorithm) if base is Algorithm else (DATASETS, register_dataset)
    earlier = registry.find(name)
    if earlier and lives_in_memory(earlier):
        registry.forget(name)
    register(name)(item)
    return name
