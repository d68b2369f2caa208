"""Importing plugins, from entry points and from files, and hashing the source of those that users wrote."""

import functools
import importlib.metadata
import pkgutil
import sys
import tokenize
import traceback
import types
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UserError, describe
from ..hashing import digest

ENTRY_POINT_GROUP = "cagl_bench.plugins"

# Module name → source hash, for every plugin that does not ship with the package.
_user_sources: dict[str, str] = {}


@dataclass(frozen=True)
class PluginFile:
    """Workers get the text as it was at launch, so an edit never reaches a queued or requeued run."""

    path: str
    source: str

    @classmethod
    def read(cls, path: Path) -> "PluginFile":
        try:
            with tokenize.open(path) as file:
                return cls(str(path.resolve()), file.read())
        except (OSError, SyntaxError, UnicodeError) as error:
            raise UserError(f"cannot read plugin {path} ({describe(error)}); give a UTF-8 Python file") from None

    def load(self) -> None:
        load_installed_plugins()
        path = Path(self.path)
        name = f"cagl_plugin_{path.stem.replace('.', '_')}_{digest(self.path)[:6]}"
        if _user_sources.get(name) == digest(self.source):
            return
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = self.path
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that it can import the files beside it
        try:
            exec(compile(self.source, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
            place = f"{path}, line {lines[-1]}," if lines else str(path)
            raise UserError(f"plugin {place} failed to load: {describe(error)}. Mend it and try again") from None
        _user_sources[name] = digest(self.source)


def load_plugin_files(paths: Iterable[Path]) -> tuple[PluginFile, ...]:
    plugins = tuple(dict.fromkeys(PluginFile.read(path) for path in paths))
    for plugin in plugins:
        plugin.load()
    return plugins


@functools.cache
def load_installed_plugins() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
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


def source_hashes(*plugins: Any) -> list[str]:
    """Hashes of the user's files that define these classes (with their bases) and functions."""
    modules = {part.__module__ for plugin in plugins if plugin for part in getattr(plugin, "__mro__", [plugin])}
    return sorted({_user_sources[module] for module in modules if module in _user_sources})
