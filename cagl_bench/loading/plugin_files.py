"""Loading the files that `--plugin` names."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..code.built_ins import is_ours
from ..code.installed import load_installed_plugins
from ..code.module_files import TRAVELLING, ModuleFile, as_loaded, closure, freeze, is_library, locate
from ..code.outside import files_changed, watch_loading
from ..errors import UserError, describe
from ..hashing import digest
from ..plugin.registry import Loadable
from .domainbed.checkout import Checkout
from .domainbed.layout import is_checkout

_PREFIX = "cagl_plugin_"
_plugin_files: dict[str, "PluginFile"] = {}


@dataclass(frozen=True)
class PluginFile:
    """Workers get the text as it was at launch, so an edit never reaches a queued or requeued run."""

    file: ModuleFile
    helpers: tuple[ModuleFile, ...] = ()
    """The user's own modules that it imports."""

    @classmethod
    def read(cls, path: Path) -> "PluginFile":
        place = str(path.resolve())
        name = f"{_PREFIX}{Path(place).stem.replace('.', '_')}_{digest(place)[:6]}"
        plugin = cls(ModuleFile(name, place, ModuleFile.read(name, str(path)).source))
        importlib.invalidate_caches()

        def find(name: str) -> ModuleFile | None:
            if name == plugin.file.name:
                return plugin.file
            found = None if is_ours(name) else locate(name, beside=str(Path(plugin.path).parent))
            return ModuleFile.read(name, found) if found and not is_library(found) else None

        files = closure([plugin.file.name], find, parents=lambda _: True)
        return cls(plugin.file, tuple(file for file in files if file != plugin.file))

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def sources(self) -> dict[str, str]:
        """Its own text first, and then its helpers', each by the path at which it can be imported beside it."""
        helpers = {h.name.replace(".", "/") + ("/__init__.py" if h.is_package else ".py"): h for h in self.helpers}
        others = {name: helper.source for name, helper in helpers.items() if helper.path != self.path}
        return {Path(self.path).name: self.file.source, **others}

    def load(self) -> None:
        load_installed_plugins()
        self._import()
        if files_changed([self.file.name]):  # it has made a file that it looked for, which every later load will read
            self._import()

    def _import(self) -> None:
        files, name = (self.file, *self.helpers), self.file.name
        has_new_helpers = freeze(self.helpers, anew=files_changed(file.name for file in files))
        is_current = _plugin_files.pop(name, None) == self or not name.startswith(_PREFIX)
        freeze([self.file], anew=has_new_helpers or not is_current)
        if (folder := str(Path(self.path).parent)) not in sys.path:
            sys.path.append(folder)  # so that it can import the files beside it
        try:
            with watch_loading():
                importlib.import_module(name)
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
            place = f"{self.path}, line {lines[-1]}," if lines else self.path
            raise UserError(f"plugin {place} failed to load: {describe(error)}. Mend it and try again") from None
        _plugin_files[name] = self
        TRAVELLING.update(files)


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
    # A plugin that another imports is loaded once, under the name by which it is imported.
    imported = {os.path.realpath(helper.path): helper for helper in by_name.values()}
    named = (PluginFile(imported.get(plugin.path, plugin.file), plugin.helpers) for plugin in plugins)
    everything: tuple[Loadable, ...] = (*checkouts, *named)
    for code in everything:
        code.load()
    return everything


def plugin_file_of(module: str) -> PluginFile | None:
    """The loaded plugin file that is this module, or whose text of it is the one in use."""
    file = as_loaded(module)
    plugins = sorted(_plugin_files.values(), key=lambda plugin: plugin.file == file)
    return next((plugin for plugin in reversed(plugins) if file == plugin.file or file in plugin.helpers), None)
