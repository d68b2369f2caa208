"""The variables that plugins keep outside their instances: in modules, on classes and in functions."""

import contextlib
import copy
import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinMethodType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..errors import UserError, describe
from . import bytecode
from .built_ins import is_ours
from .inspection import Inspection, is_library_method, members, value_hash
from .module_files import is_library, is_users, locate

_ANY_NAME = {"getattr", "vars", "__dict__"}
UNSET: Any = type("Unset", (), {})


class Variable(NamedTuple):
    label: str
    """As a user would write it. It leaves out the module, which is named after a path that may change."""
    owner: Any
    """A class, a function, a closure's cell, or the dictionary of a module."""
    name: str

    def get(self) -> Any:
        if isinstance(self.owner, type | dict):
            return (vars(self.owner) if isinstance(self.owner, type) else self.owner).get(self.name, UNSET)
        with contextlib.suppress(ValueError):  # an empty cell
            return getattr(self.owner, self.name)
        return UNSET

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if not isinstance(self.owner, dict):
            delattr(self.owner, self.name) if value is UNSET else setattr(self.owner, self.name, value)
        elif value is UNSET:
            del self.owner[self.name]
        else:
            self.owner[self.name] = value


class Variables(Inspection):
    """Those that these classes and functions can reach in the user's code, or in these `packages`."""

    def __init__(self, entries: Sequence[Any], packages: Iterable[str] = ()) -> None:
        parts = dict.fromkeys(part for entry in entries for part in getattr(entry, "__mro__", [entry]))
        # The package of an algorithm or a data set is the user's own, even where it is installed.
        heirs = (e for e in entries if any(is_ours(base.__module__) for base in getattr(e, "__mro__", ())))
        self.packages = {*packages, *(e.__module__.partition(".")[0] for e in heirs if not is_ours(e.__module__))}
        self.classes: list[type] = []
        self._our_bases = [part for part in parts if isinstance(part, type) and is_ours(part.__module__)]
        self.signals: set[str] = set()
        """The words of the functions that may halt."""
        self._found: list[Variable] = []
        self.uses = bytecode.Uses(set(), set(), set(), set())
        # One of our classes may hold the user's code: a patched method, or the DomainBed class that it adapts.
        held = (member for part in parts if is_ours(part.__module__) for member in vars(part).values())
        super().__init__((*parts, *(member for member in held if isinstance(member, type | FunctionType))))

    def looks_into(self, definition: Any) -> bool:
        return is_users(definition.__module__, self.packages)

    def parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, type):
            self.classes.append(value)
        if not isinstance(value, FunctionType):
            return super().parts(value)
        used, name = bytecode.uses(value.__code__), value.__qualname__
        self.signals.update(used.attributes if bytecode.may_halt(value.__code__) else ())
        for names, new in zip(self.uses, used, strict=True):
            names.update(new)
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        found = [Variable(f"{free} in {name}", cell, "cell_contents") for free, cell in cells]
        found += [Variable(f"{name}.{part}", value, part) for part in ("__defaults__", "__kwdefaults__", "__dict__")]
        found += [Variable(word, value.__globals__, word) for word in sorted(used.variables | used.written)]
        modules = [*(variable.get() for variable in found), *self._imported(used, value.__globals__)]
        for module in modules:  # it grows meanwhile
            if isinstance(module, ModuleType) and is_users(module.__name__, self.packages):
                words = vars(module) if _ANY_NAME & (used.variables | used.attributes) else used.attributes
                inside = [Variable(word, vars(module), word) for word in sorted({*words, *used.written})]
                inside = [variable for variable in inside if not variable.name.startswith("__")]
                found += inside
                modules += [v.get() for v in inside if isinstance(v.get(), ModuleType) and v.get() not in modules]
        self._found += found
        return value.__code__, *(variable.get() for variable in found if not self._is_output(variable, used))

    def _imported(self, used: bytecode.Uses, namespace: dict[str, Any]) -> Iterator[ModuleType]:
        """The user's modules that a function imports, now, so that their variables are known before it runs."""
        for module in sorted(used.imports):
            for name in (module, *(f"{module}.{attribute}" for attribute in sorted(used.attributes))):
                for candidate in (name, f"{namespace.get('__package__')}.{name}".replace("..", ".")):
                    path = locate(candidate) if candidate and not is_ours(candidate) else None
                    if path and not is_library(path):
                        with contextlib.suppress(Exception):  # the function will say so, if it ever gets there
                            yield importlib.import_module(candidate)
                            yield sys.modules[candidate.partition(".")[0]]

    @staticmethod
    def _is_output(variable: Variable, used: bytecode.Uses) -> bool:
        name = variable.label.partition(" ")[0].rpartition(".")[2]
        return name in used.written and name not in used.variables and name not in used.attributes

    def all(self) -> dict[str, Variable]:
        """By distinct labels. What the code only logs into cannot change a number, and is left out."""
        of_classes = (Variable(f"{c.__qualname__}.{name}", c, name) for c in self.classes for name, _ in members(c))
        on_ours = (
            Variable(f"{c.__name__}.{name}", c, name) for c in self._our_bases for name in sorted(self.uses.written)
        )
        distinct = {(id(v.owner), v.name): v for v in (*self._found, *of_classes, *on_ours)}
        labelled: dict[str, Variable] = {}
        for variable in distinct.values():
            label = variable.label
            while label in labelled:
                label += "'"
            labelled[label] = variable
        return {label: variable for label, variable in labelled.items() if not self._is_output(variable, self.uses)}

    def find(self, label: str) -> Variable:
        """A class may not have it yet."""
        owner, _, name = label.rpartition(".")
        return self.all().get(label) or Variable(label, next(c for c in self.classes if c.__qualname__ == owner), name)

    def caches(self) -> list[Any]:
        """The functions under `functools.cache` or `lru_cache`."""
        return [value for value in self.uncopied if hasattr(type(value), "cache_clear")]

    def hashes(self) -> dict[str, str]:
        return {label: value_hash(v.get()) for label, v in self.all().items() if is_data(v)}


def is_data(variable: Variable) -> bool:
    value = variable.get()
    is_code = isinstance(value, type | ModuleType) or hasattr(type(value), "__get__") or is_library_method(value)
    return not is_code and not (isinstance(variable.owner, type) and variable.name.startswith("__"))


@contextlib.contextmanager
def isolated(entries: Sequence[Any]) -> Iterator[Variables]:
    """Inside, the plugins work on copies of their variables, so that nothing passes from one run to the next."""
    variables = Variables(entries)
    before = [(variable, variable.get()) for variable in variables.all().values()]
    environment = dict(os.environ) if "environ" in variables.uses.attributes | variables.uses.variables else None
    copies = {id(value): value for value in variables.uncopied}
    try:
        for variable, value in before:
            if is_data(variable):
                variable.set(_copy(variable.label, value, copies))
        for cache in variables.caches():
            cache.cache_clear()
        yield variables
    finally:
        for variable in variables.all().values():
            if isinstance(variable.owner, type) and variable not in (known for known, _ in before):
                variable.set(UNSET)
        for variable, value in before:
            variable.set(value)
        if environment not in (None, os.environ):
            os.environ.clear()
            os.environ.update(environment or {})


def _copy(label: str, value: Any, copies: dict[int, Any]) -> Any:
    try:
        if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, list | dict | set):  # as `seen.append`
            return getattr(copy.deepcopy(value.__self__, copies), value.__name__)
        return copy.deepcopy(value, copies)
    except Exception as error:
        raise UserError(
            f"the plugin's variable {label} cannot be copied ({describe(error)}), so it would carry its state from one "
            "run to the next; create it in setup(), as an attribute of self"
        ) from None
