"""Loading the files that `--plugin` names."""

import importlib
import sys
import traceback
import types
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from ..code.built_ins import is_ours
from ..code.installed import load_installed_plugins
from ..code.module_files import (
    TRAVELLING,
    ModuleFile,
    as_loaded,
    closure,
    freeze,
    is_library,
    locate,
    note_loaded,
)
from ..errors import UserError, describe
from ..hashing import digest
from ..plugin.registry import Loadable
from .domainbed.checkout import Checkout, is_checkout

_plugin_files: dict[str, "PluginFile"] = {}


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
        if not freeze(self.helpers) and _plugin_files.get(name) == self:
            return
        _plugin_files.pop(name, None)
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
        _plugin_files[name] = self
        TRAVELLING.update((self.file, *self.helpers))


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
