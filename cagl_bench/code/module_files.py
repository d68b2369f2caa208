"""The files behind modules: finding them, knowing the text that was loaded, and importing the text of a launch."""

import contextlib
import functools
import importlib.util
import itertools
import os
import site
import sys
import sysconfig
import tokenize
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from ..errors import UserError, describe
from .built_ins import is_ours
from .syntax import Syntax, read_syntax


class ModuleFile(NamedTuple):
    name: str
    path: str
    source: str

    @classmethod
    def read(cls, name: str, path: str) -> "ModuleFile":
        try:
            with tokenize.open(path) as file:
                return cls(name, path, file.read())
        except (OSError, SyntaxError, UnicodeError) as error:
            raise UserError(f"cannot read plugin {path} ({describe(error)}); give a UTF-8 Python file") from None

    @property
    def is_package(self) -> bool:
        return os.path.basename(self.path) == "__init__.py"

    @property
    def syntax(self) -> Syntax:
        try:
            return read_syntax(self.source)
        except (SyntaxError, ValueError):  # importing it, if anything does, says what is wrong
            return read_syntax(f"unreadable = {self.source!r}")

    def imported(self, exists: Callable[[str], Any]) -> set[str]:
        """The modules that it names. `from a import b` names `a.b` if that `exists`, and else `a`."""
        package, names = self.name if self.is_package else self.name.rpartition(".")[0], set()
        for module, member in self.syntax.imports:
            with contextlib.suppress(ImportError):  # a relative import outside any package
                module = importlib.util.resolve_name(module, package)
                inner = f"{module}.{member}"
                names.add(inner if member and exists(inner) else module)
        return names


def closure(
    roots: Iterable[str], find: Callable[[str], ModuleFile | None], *, parents: Callable[[str], bool]
) -> list[ModuleFile]:
    """These modules and all that they import, as far as `find` gives them, with the packages that `parents` picks."""
    find, found, waiting = functools.cache(find), dict[str, ModuleFile | None](), list(roots)
    while waiting:
        if (name := waiting.pop()) and name not in found:
            found[name] = file = find(name)
            waiting += file.imported(find) if file else ()
            waiting += [name.rpartition(".")[0]] if parents(name) else []
    return sorted(file for file in found.values() if file)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in (*folders, *site.getsitepackages()) if folder != sys.prefix)


def is_library(path: str) -> bool:
    return path.startswith(_library_folders()) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def is_users(module: str | None, packages: Collection[str] = ()) -> bool:
    """Whether the module is in one of these packages, or else is neither ours nor a library's."""
    package = (module or "").partition(".")[0]
    if package in packages:
        return True
    if not module or is_ours(module) or package in sys.stdlib_module_names:
        return False
    files = [getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in (module, package)]
    return module == "__main__" or not any(isinstance(file, str) and is_library(file) for file in files)


def locate(name: str, beside: str | None = None) -> str | None:
    """A module's Python file. One in the folder `beside` comes before any other but a library's."""
    top, *rest = name.split(".")
    if top in sys.stdlib_module_names:
        return None
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        spec = None
    if beside and not (spec and is_library(spec.origin or "")) and (sibling := PathFinder.find_spec(top, [beside])):
        spec = sibling if sibling.origin or not (spec and spec.origin) else spec
    for part in rest:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    return spec.origin if spec and spec.origin and spec.origin.endswith(".py") else None


class _Loaded(NamedTuple):
    token: Any
    """The module's spec, which a reload replaces."""
    file: ModuleFile


_loaded: dict[str, _Loaded] = {}
_libraries: set[str] = set()
WAITING: dict[str, ModuleFile] = {}
"""The texts that the next imports of these names will get."""
TRAVELLING: set[ModuleFile] = set()
"""The plugin files and their helpers, whose text goes to the workers."""


def note_loaded(file: ModuleFile) -> None:
    _loaded[file.name] = _Loaded(sys.modules[file.name].__spec__, file)


def as_loaded(name: str) -> ModuleFile | None:
    """The text that the module was, or will be, loaded from, if that is known."""
    if (module := sys.modules.get(name)) is None:
        return WAITING.get(name)
    known = _loaded.get(name)
    return known.file if known and known.token is module.__spec__ else None


def travels(module: str) -> bool:
    """Whether its text travels to the workers with a plugin file."""
    return as_loaded(module) in TRAVELLING


def note_new_modules() -> None:
    """Read the files of the modules that were imported since the last call, before anyone edits them."""
    for name in sys.modules.keys() - _libraries:
        path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if not (isinstance(path, str) and path.endswith(".py") and os.path.isabs(path)) or is_library(path):
            _libraries.add(name)
        elif as_loaded(name) is None:
            with contextlib.suppress(UserError):
                note_loaded(ModuleFile.read(name, path))


def note_definition(definition: Any) -> None:
    """A user's file is being imported, so this is the moment to read what it says."""
    if not is_ours(definition.__module__):
        note_new_modules()


class TextFinder:
    """For `sys.meta_path`. `importlib.reload` passes it by, since that means the file as it is now."""

    def __init__(self, find: Callable[[str], ModuleFile | None], execute: Callable[[ModuleFile, ModuleType], None]):
        self.find, self.execute = find, execute

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if target is not None or (file := self.find(name)) is None:
            return None
        loader = SourceFileLoader(name, file.path)
        loader.exec_module = lambda module: self.execute(file, module)  # type: ignore[method-assign]
        return importlib.util.spec_from_file_location(name, file.path, loader=loader)


def _execute(file: ModuleFile, module: ModuleType) -> None:
    note_loaded(WAITING.pop(file.name, file))
    exec(compile(file.source, file.path, "exec", dont_inherit=True), vars(module))


_FINDER = TextFinder(WAITING.get, _execute)


def freeze(files: Sequence[ModuleFile], *, anew: bool = False) -> bool:
    """Make importing these modules give these texts. Returns whether any that are loaded must run `anew` for it."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    note_new_modules()
    # All of them go, since each may hold names that it took from another.
    anew = anew or not all(_is_loaded(file) for file in files if file.name in sys.modules)
    if anew:
        for parts in (file.name.split(".") for file in files):
            for name in itertools.accumulate(parts, "{}.{}".format):  # with its packages, which may have no file
                sys.modules.pop(name, None)
    WAITING.update({file.name: file for file in files if file.name not in sys.modules})
    return anew


def _is_loaded(file: ModuleFile) -> bool:
    loaded = as_loaded(file.name)
    return bool(
        loaded and loaded.source == file.source and os.path.realpath(loaded.path) == os.path.realpath(file.path)
    )
