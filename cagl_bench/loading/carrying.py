"""Taking plugins to workers that could not load them alone: those of a notebook, a script or an imported module."""

import functools
import importlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cloudpickle

from ..code.built_ins import is_ours
from ..code.installed import is_installed_plugin
from ..code.module_files import ModuleFile, freeze
from ..errors import UserError, describe
from ..plugin.registry import REGISTRIES
from .plugin_files import plugin_file_of
from .run_plugins import Plugin, PluginReader


@dataclass(frozen=True)
class Carried:
    """Like a plugin file, it holds the code as it was at launch."""

    pickles: tuple[tuple[str, str, bytes], ...] = ()
    """The kind, the name and the class or function."""
    modules: tuple[ModuleFile, ...] = ()
    import_paths: tuple[str, ...] = ()
    values: tuple[bytes, ...] = ()
    """The variables of modules, which the launching program may have changed."""

    @classmethod
    def of(cls, plugins: Iterable[Plugin], reader: PluginReader) -> "Carried":
        pickles, values, modules = [], [], set[ModuleFile]()
        for plugin in plugins:
            code, module = reader.code(plugin), plugin.entry.__module__
            values += [_pickled(code.values, plugin)] if code.values else []
            if not (is_ours(module) or is_installed_plugin(module) or plugin_file_of(module)):
                pickles.append((*plugin, _pickled(plugin.entry, plugin)))
                modules.update(file for file in code.files if not is_ours(file.name))
        return cls(tuple(pickles), tuple(sorted(modules)), tuple(sys.path) if pickles or values else (), tuple(values))

    def load(self) -> None:
        sys.path += [path for path in self.import_paths if path not in sys.path]
        freeze(self.modules)
        for kind, name, content in self.pickles:
            entry = cloudpickle.loads(content)
            if isinstance(entry, type):
                entry.name = name  # type: ignore[attr-defined]
            REGISTRIES[kind].add(name, entry)
        for content in self.values:
            for (module, path), value in cloudpickle.loads(content).items():
                *owners, name = path.split(".")
                setattr(functools.reduce(getattr, owners, importlib.import_module(module)), name, value)


def _pickled(value: Any, plugin: Plugin) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UserError(
            f"the {plugin} cannot be sent to workers ({describe(error)}); put it into a plugin file, or "
            'train in this process with command_launcher="inline"'
        ) from None
