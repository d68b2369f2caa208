"""Importing plugins, from entry points and from files."""

import functools
import importlib.metadata
import pkgutil
import sys
import traceback
import types
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, Protocol

from ..errors import UserError, describe
from ..hashing import digest
from .domainbed.checkout import Checkout, is_checkout
from .module_files import ModuleFile, as_loaded, closure, freeze, is_library, locate, note_loaded, note_new_modules
from .released import is_built_in

ENTRY_POINT_GROUP = "cagl_bench.plugins"

# Module name → the hash of its whole text, by which format 1 knew a plugin that does not ship with the package.
_user_sources: dict[str, str] = {}
_plugin_files: dict[str, "PluginFile"] = {}


class Loadable(Protocol):
    """Code as it was at launch, which registers its plugins in any process."""

    @property
    def path(self) -> str: ...

    def load(self) -> None: ...


@dataclass(frozen=True)
class PluginFile:
    """Workers get the text as it was at launch, so an edit never reaches a queued or requeued run."""

    path: str
    source: str
    helpers: tuple[ModuleFile, ...] = ()
    """The user's own modules that it imports."""

    @classmethod
    def read(cls, path: Path) -> "PluginFile":
        plugin = cls(str(path.resolve()), ModuleFile.read("", str(path)).source)
        importlib.invalidate_caches()

        def find(name: str) -> ModuleFile | None:
            if name == plugin.file.name:
                return plugin.file
            found = None if is_ours(name) else locate(name, beside=str(Path(plugin.path).parent))
            return ModuleFile.read(name, found) if found and not is_library(found) else None

        files = closure([plugin.file.name], find, parents=lambda _: True)
        return cls(plugin.path, plugin.source, tuple(file for file in files if file != plugin.file))

    @property
    def file(self) -> ModuleFile:
        name = f"cagl_plugin_{Path(self.path).stem.replace('.', '_')}_{digest(self.path)[:6]}"
        return ModuleFile(name, self.path, self.source)

    def load(self) -> None:
        load_installed_plugins()
        path, name = Path(self.path), self.file.name
        if not freeze(self.helpers) and name in _user_sources and _plugin_files.get(name) == self:
            return
        _user_sources.pop(name, None)
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__, module.__spec__ = self.path, ModuleSpec(name, None, origin=self.path)
        note_loaded(self.file)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that it can import the files beside it
        try:
            exec(compile(self.source, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
            place = f"{path}, line {lines[-1]}," if lines else str(path)
            raise UserError(f"plugin {place} failed to load: {describe(error)}. Mend it and try again") from None
        _user_sources[name], _plugin_files[name] = digest(self.source), self


def load_plugin_files(paths: Iterable[Path]) -> tuple[Loadable, ...]:
    """One of the paths may be a DomainBed checkout."""
    paths = list(paths)
    plugins = tuple(dict.fromkeys(PluginFile.read(path) for path in paths if not is_checkout(path)))
    checkouts = tuple(dict.fromkeys(Checkout.read(path) for path in paths if is_checkout(path)))
    if len(checkouts) > 1:
        raise UserError(
            f"{checkouts[0].path} and {checkouts[1].path} are both DomainBed checkouts, and Python keeps one module a "
            "name; launch them one after the other"
        )
    by_name: dict[str, ModuleFile] = {}
    for helper in (helper for plugin in plugins for helper in plugin.helpers):
        if (twin := by_name.setdefault(helper.name, helper)).syntax.hash != helper.syntax.hash:
            raise UserError(
                f"the plugins import two modules called '{helper.name}', {twin.path} and {helper.path}, and Python "
                "keeps one module a name; rename one, or launch the plugins one after the other"
            )
    everything: tuple[Loadable, ...] = (*checkouts, *plugins)
    for code in everything:
        code.load()
    return everything


def plugin_file_of(module: str) -> PluginFile | None:
    """The loaded plugin file that is this module, or whose text of it is the one in use."""
    file = as_loaded(module)
    return next((p for p in reversed(_plugin_files.values()) if file == p.file or file in p.helpers), None)


def note_definition(definition: Any) -> None:
    """A user's file is being imported, so this is the moment to read what it says."""
    if not is_ours(definition.__module__):
        note_new_modules()


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "cagl_bench" or is_built_in(module)


@functools.cache
def _entry_points() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)


def is_installed_plugin(module: str) -> bool:
    """Whether it is in a package that every process loads by itself."""
    return any(entry.module.partition(".")[0] == module.partition(".")[0] for entry in _entry_points())


@functools.cache
def load_installed_plugins() -> None:
    for entry in _entry_points():
        distribution = entry.dist.name if entry.dist else entry.name
        try:
            modules = [root := importlib.import_module(entry.module)]
            for child in pkgutil.iter_modules(getattr(root, "__path__", [])):
                modules.append(importlib.import_module(f"{entry.module}.{child.name}"))
        except Exception as error:
            raise UserError(
                f"installed plugin {entry.module} failed to load: {describe(error)}. Mend or uninstall {distribution}"
            ) from None
        if distribution.replace("_", "-") != "cagl-bench":
            sources = [Path(module.__file__).read_bytes().hex() for module in modules if module.__file__]
            _user_sources.update(dict.fromkeys((module.__name__ for module in modules), digest(sources)))
    note_new_modules()


def source_hashes(*plugins: Any) -> list[str]:
    """Format 1's hashes of the user's files that define these classes (with their bases) and functions."""
    modules = {part.__module__ for plugin in plugins if plugin for part in getattr(plugin, "__mro__", [plugin])}
    return sorted({_user_sources[module] for module in modules if module in _user_sources})
