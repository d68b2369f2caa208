"""Taking plugins to workers that could not load them alone: those of a notebook, a script or an imported module."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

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

    @classmethod
    def of(cls, plugins: Iterable[Plugin], reader: PluginReader) -> "Carried":
        pickles, modules = [], set[ModuleFile]()
        for plugin in plugins:
            if is_ours(module := plugin.entry.__module__) or is_installed_plugin(module) or plugin_file_of(module):
                continue
            try:
                pickles.append((*plugin, cloudpickle.dumps(plugin.entry)))
            except Exception as error:
                raise UserError(
                    f"the {plugin} cannot be sent to workers ({describe(error)}); put it into a plugin file, or "
                    'train in this process with command_launcher="inline"'
                ) from None
            modules.update(file for file in reader.code(plugin).files if not is_ours(file.name))
        return cls(tuple(pickles), tuple(sorted(modules)), tuple(sys.path) if pickles else ())

    def load(self) -> None:
        sys.path += [path for path in self.import_paths if path not in sys.path]
        freeze(self.modules)
        for kind, name, content in self.pickles:
            entry = cloudpickle.loads(content)
            if isinstance(entry, type):
                entry.name = name  # type: ignore[attr-defined]
            REGISTRIES[kind].add(name, entry)
