"""What a plugin reads from outside its text: files while it loads, the environment, and variables that others set."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..hashing import digest
from . import opened_files
from .built_ins import is_ours
from .inspection import members, value_hash
from .module_files import ModuleFile, as_loaded, is_users, travels
from .variables import UNSET, Variable, Variables, is_data

FILE, ENVIRONMENT, VARIABLES, REASSIGNED = "file:", "environment:", "variables:", "reassigned:"
_SET_BY_THE_MACHINE = ("SLURM_", "CUDA_", "OMP_", "MKL_", "CAGL_", "_")


class _AtLoad(NamedTuple):
    module: ModuleType
    folder: str
    files: dict[str, str | None]
    listings: dict[str, str | None]
    """They may list outputs, which only a run can tell, so they are no part of the plugin's code."""
    variables: dict[str, str]


_at_load: dict[str, _AtLoad] = {}


@contextlib.contextmanager
def watch_loading(package: str = "") -> Iterator[None]:
    """Note what the user's modules that are imported inside have read, and what their variables then hold."""
    before = dict(sys.modules)
    with opened_files.watching() as opened:
        yield
    inputs = {path: readers for path, readers in opened.inputs().items() if path not in opened.listings}
    for name, module in list(sys.modules.items()):
        if before.get(name) is not module and is_users(name, [package]) and getattr(module, "__file__", None):
            folder = os.path.dirname(str(module.__file__))
            names = (opened_files.file_name(path, folder) for path, readers in inputs.items() if name in readers)
            files = {file: opened_files.file_hash(file, folder) for file in names}
            variables = {path: value_hash(variable.get()) for path, variable in _paths(module).items()}
            _at_load[name] = _AtLoad(module, folder, files, opened.listings, variables)


def _loaded(name: str) -> _AtLoad | None:
    known = _at_load.get(name)
    return known if known and known.module is sys.modules.get(name) else None


def files_read(modules: Iterable[str]) -> set[str]:
    return {FILE + digest(*item) for known in map(_loaded, modules) if known for item in known.files.items()}


def note_listings(opened: opened_files.OpenedFiles, modules: Iterable[str]) -> None:
    """A run depends on the folders that these modules listed as they loaded."""
    for known in filter(None, map(_loaded, modules)):
        for name in (name for name in known.listings if "*" in name):
            opened.listings[name] = known.listings[name]
            opened.note(name, {known.module.__name__})


def files_changed(modules: Iterable[str]) -> bool:
    return any(
        opened_files.file_hash(name, known.folder) != read
        for known in filter(None, map(_loaded, modules))
        for name, read in (known.files | known.listings).items()
    )


def environment_read(variables: Variables, files: Iterable[ModuleFile]) -> set[str]:
    """The environment variables that are named by code which looks at the environment."""
    looks = {"environ", "getenv"}
    texts = set(variables.texts) if looks & (variables.uses.variables | variables.uses.attributes) else set()
    texts.update(text for file in files if any(word in file.source for word in looks) for text in file.syntax.texts)
    names = (
        name for name in (texts - variables.signals) & os.environ.keys() if not name.startswith(_SET_BY_THE_MACHINE)
    )
    return {ENVIRONMENT + digest(name, os.environ[name]) for name in names}


def unexplained(variables: Variables, files: Iterable[ModuleFile]) -> dict[tuple[str, str], Any]:
    """By module and path, the values that a plugin reaches, and that importing these files may not give again."""
    reached = {(id(variable.owner), variable.name) for variable in variables.all().values()}
    found = {}
    for file in files:
        if file.name not in sys.modules or as_loaded(file.name) != file:
            continue
        known = _loaded(file.name)
        for path, variable in _paths(sys.modules[file.name]).items():
            if (id(variable.owner), variable.name) not in reached:
                continue
            if known:
                is_explained = known.variables.get(path) == value_hash(variable.get())
            else:
                is_explained = _is_as_written(variable, path, file)
            if not is_explained:
                found[file.name, path] = variable.get()
    return found


def variables_read(values: dict[tuple[str, str], Any]) -> set[str]:
    def movable(module: str, value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            return value
        return opened_files.file_name(os.path.join(value, ""), os.path.dirname(str(sys.modules[module].__file__)))

    hashes = sorted((path, value_hash(movable(module, value))) for (module, path), value in values.items())
    return {VARIABLES + digest(hashes)} if hashes else set()


def _is_as_written(variable: Variable, path: str, file: ModuleFile) -> bool:
    value = variable.get()
    if is_data(variable):
        return path in file.syntax.constants and value_hash(file.syntax.constants[path]) == value_hash(value)
    for wrapped in ("__func__", "fget", "func"):
        value = getattr(value, wrapped, value) if not isinstance(value, type | ModuleType) else value
    return not isinstance(value, type | FunctionType) or (value.__qualname__ == path and value.__module__ != "__main__")


def _paths(module: ModuleType) -> dict[str, Variable]:
    """Its variables, those of its classes, and its functions' defaults. Registering sets a class's name."""
    found = {name: Variable(name, vars(module), name) for name in vars(module) if not name.startswith("__")}
    definitions = dict(vars(module))
    for name, cls in list(vars(module).items()):
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            inside = (member for member, _ in members(cls) if member != "name" and not member.startswith("__"))
            found |= {f"{name}.{member}": Variable(member, cls, member) for member in inside}
            definitions |= {f"{name}.{member}": value for member, value in members(cls)}
    for path, function in definitions.items():
        if type(function) is FunctionType and function.__code__.co_qualname == path:
            parts = (part for part in ("__defaults__", "__kwdefaults__") if getattr(function, part))
            found |= {f"{path}.{part}": Variable(part, function, part) for part in parts}
    return found


def reassigned(file: ModuleFile) -> dict[tuple[str, str], Any]:
    """By module and path, the constants that now hold something else, as after `config.ALPHA = 2` in a notebook, and
    the user's functions that a program has put into a built-in."""
    found = {}
    if file.name in sys.modules and as_loaded(file.name) == file:
        for path, variable in _paths(sys.modules[file.name]).items():
            written, value = file.syntax.constants.get(path, UNSET), variable.get()
            # A list, a dictionary or None may be there to be filled.
            are_constants = all(isinstance(v, int | float | str | tuple) for v in (written, value))
            is_patch = is_ours(file.name) and type(value) is FunctionType and is_users(value.__module__)
            if (are_constants and repr(written) != repr(value)) or (is_patch and not travels(value.__module__)):
                found[file.name, path] = value
    return found
