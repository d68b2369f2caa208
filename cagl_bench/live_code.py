"""Hashing a class or function as it stands in memory, for those that no importable file holds.

A notebook's cell, a script and a function's body are such places. What counts is the bytecode, and all that it can
reach: defaults, closures, bases, and the globals that it names. Comments, docstrings and line numbers don't.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import itertools
import re
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from .hashing import digest

_PLAIN = (bool, int, float, complex, str, bytes, range, slice, PurePath, enum.Enum, types.NoneType)
_BOOKKEEPING = {"__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"}
_COLLECTING = {"append", "extend", "add", "write", "add_scalar"}


def is_live(definition: Any) -> bool:
    """Whether importing a file would not give this class or function."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "")
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return True
    has_file = hasattr(module, "__file__") or module.__name__.partition(".")[0] in sys.stdlib_module_names
    if not has_file or "<locals>" in (name := getattr(definition, "__qualname__", "<locals>")):
        return True
    # Reloading a module leaves its old classes with whoever holds them.
    present: Any = module
    for part in name.split("."):
        present = getattr(present, part, None)
    return isinstance(definition, type) and isinstance(present, type) and present is not definition


def live_hash(definition: Any) -> str:
    return Inspection(definition).hash


class Inspection:
    """`definition` is always looked into; what it reaches is too, if that is live, and else is only named."""

    def __init__(self, definition: Any) -> None:
        self.modules: set[str] = set()
        """Those that it reaches, whose files the hash does not cover."""
        self.texts: set[str] = set()
        """The strings that it holds."""
        self._root, self._seen = definition, dict[int, tuple[int, Any]]()
        self.hash = digest(self._describe(definition))

    def _describe(self, value: Any) -> Any:
        if isinstance(value, str):
            self.texts.add(value)
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | types.FunctionType) and value is not self._root and not is_live(value):
            self.modules.add(value.__module__)
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(item)) for item in sorted(value, key=repr))
        if isinstance(value, tuple):
            return [self._describe(item) for item in value]
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = (len(self._seen), value)  # kept, so that its id is not used again
        return [type(value).__name__, self._describe(self._parts(value))]

    def _parts(self, value: Any) -> tuple[Any, ...]:
        match value:
            case type():
                return value.__bases__, *_members(value)
            case types.FunctionType():
                cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
                named = {name: value.__globals__[name] for name in _inputs(value.__code__) if name in value.__globals__}
                return value.__code__, value.__defaults__, value.__kwdefaults__, cells, named
            case types.CodeType():
                steps = [step for step in dis.get_instructions(value) if step.opname not in ("NOP", "EXTENDED_ARG")]
                self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
                place = functools.partial(_place, [step.offset for step in steps])
                return tuple((s.opname, place(s.argval) if s.opcode in dis.hasjrel else s.argval) for s in steps)
            case types.MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return (value.__func__,)
            case property():
                return value.fget, value.fset
            case functools.partial():
                return value.func, value.args, value.keywords
            case functools.cached_property():
                return (value.func,)
            case dataclasses.Field():
                return value.default, value.default_factory, value.metadata.get("search")
            case Mapping():
                return tuple(value.items())
            case list():
                return tuple(value)
        return _contents(value)


def _members(cls: type) -> list[tuple[str, Any]]:
    """Without what `dataclass` writes, which the fields determine."""

    def is_generated(name: str, member: Any) -> bool:
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        is_special = dataclasses.is_dataclass(cls) and name.startswith("__")
        return is_special and code is not None and code.co_filename in ("<string>", dataclasses.__file__)

    members = sorted(vars(cls).items(), key=lambda item: item[0])
    skipped = _BOOKKEEPING | {"__module__", "__annotations__", "_abc_impl"}
    return [(n, m) for n, m in members if n not in skipped and (n == "__post_init__" or not is_generated(n, m))]


def _inputs(code: types.CodeType) -> list[str]:
    """The globals that the code reads. One that it only counts up or collects into, such as a log, is an output."""
    pairs = [pair for part in _nested(code) for pair in itertools.pairwise(dis.get_instructions(part))]
    read = {
        step.argval
        for step, following in pairs
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        and not (following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _COLLECTING)
    }
    return sorted(read - {step.argval for step, _ in pairs if step.opname == "STORE_GLOBAL"})


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _place(offsets: list[int], target: int) -> int:
    """A jump's target, counted in the instructions that do something."""
    return sum(offset < target for offset in offsets)


def _contents(value: Any) -> tuple[Any, ...]:
    """Of an object that is neither code nor a container."""
    if hasattr(value, "detach") and hasattr(value, "untyped_storage"):  # a tensor; this module loads no torch
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if hasattr(value, "__array_interface__") and hasattr(value, "dtype") and not value.dtype.hasobject:
        return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
    if hasattr(value, "__wrapped__"):
        return (value.__wrapped__,)
    if hasattr(value, "to_numpy") or hasattr(value, "tolist"):
        return ((value.to_numpy() if hasattr(value, "to_numpy") else value).tolist(),)
    shows_nothing = type(value).__repr__ is object.__repr__
    if shows_nothing or is_live(type(value)) or dataclasses.is_dataclass(value) or hasattr(value, "state_dict"):
        return type(value), getattr(value, "__dict__", None) or _shown(value)
    # A library's object, such as a logger: its insides change by themselves.
    return type(value), _shown(value)


def _shown(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
