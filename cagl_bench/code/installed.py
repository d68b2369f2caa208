"""The packages of plugins that every process loads by itself, through their entry points."""

import contextlib
import functools
import importlib.metadata
import pkgutil
from types import ModuleType

from ..errors import UserError, describe
from .built_ins import is_ours
from .module_files import note_new_modules
from .outside import watch_loading


@functools.cache
def _entry_points() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group="cagl_bench.plugins")


def is_installed_plugin(module: str) -> bool:
    return any(entry.module.partition(".")[0] == module.partition(".")[0] for entry in _entry_points())


@functools.cache
def load_installed_plugins() -> list[list[ModuleType]]:
    """For each entry point, its module and those directly inside it."""
    packages = [_load(entry) for entry in _entry_points()]
    note_new_modules()
    return packages


def _load(entry: importlib.metadata.EntryPoint) -> list[ModuleType]:
    try:
        with contextlib.nullcontext() if is_ours(entry.module) else watch_loading(entry.module.partition(".")[0]):
            root = importlib.import_module(entry.module)
            children = pkgutil.iter_modules(getattr(root, "__path__", []))
            return [root, *(importlib.import_module(f"{entry.module}.{child.name}") for child in children)]
    except Exception as error:
        distribution = entry.dist.name if entry.dist else entry.name
        raise UserError(
            f"installed plugin {entry.module} failed to load: {describe(error)}. Mend or uninstall {distribution}"
        ) from None
