"""Hashing a class or function as it stands in memory, for those that no importable file holds.

A notebook's cell, a script and a function's body are such places. What counts is the bytecode, and all that it can
reach: defaults, closures, bases, and the globals that it names. Comments, docstrings and line numbers don't.
"""

import dataclasses
import enum
import functools
import hashlib
import re
import sys
import types
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..hashing import digest
from . import bytecode

_PLAIN = (bool, int, float, complex, str, bytes, range, slice, PurePath, enum.Enum, types.NoneType)
MAX_DEPTH = 40
# What is written to, such as a logger, a file or a progress bar. Its insides change by themselves.
_OUTLET_METHODS = ("write", "flush", "log", "add_scalar")
_BOOKKEEPING = {"__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"}


def is_live(definition: Any) -> bool:
    """Whether importing a file would not give this class or function."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "")
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return True
    has_file = hasattr(module, "__file__") or module.__name__.partition(".")[0] in sys.stdlib_module_names
    if not has_file or "<locals>" in (name := getattr(definition, "__qualname__", "<locals>")):
        return True
    if module.__name__.partition(".")[0] in sys.stdlib_module_names or "-packages" in str(module.__file__):
        return False
    # A reload leaves the old classes and functions with whoever holds them, and a factory's were never the module's.
    present: Any = module
    for part in name.split("."):
        present = getattr(present, part, None)
    return present is not definition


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
        self._depth = 0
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
        if self._depth > MAX_DEPTH:
            return _shown(value)
        self._depth += 1
        described = [type(value).__name__, self._describe(self._parts(value))]
        self._depth -= 1
        return described

    def _parts(self, value: Any) -> tuple[Any, ...]:
        match value:
            case type():
                return value.__bases__, *_members(value)
            case types.FunctionType():
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                outside = ChainMap({n: c.cell_contents for n, c in cells if _is_filled(c)}, value.__globals__)
                read = {name: outside[name] for name in sorted(bytecode.inputs(value.__code__)) if name in outside}
                return value.__code__, value.__defaults__, value.__kwdefaults__, read
            case types.CodeType():
                self.modules.update(bytecode.imports(value))
                return bytecode.steps(value)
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


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False


def _members(cls: type) -> list[tuple[str, Any]]:
    """Without what `dataclass` writes, which the fields determine."""

    def is_generated(name: str, member: Any) -> bool:
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        is_special = dataclasses.is_dataclass(cls) and name.startswith("__")
        return is_special and code is not None and code.co_filename in ("<string>", dataclasses.__file__)

    members = sorted(vars(cls).items(), key=lambda item: item[0])
    skipped = _BOOKKEEPING | {"__module__", "__annotations__", "_abc_impl"}
    return [(n, m) for n, m in members if n not in skipped and (n == "__post_init__" or not is_generated(n, m))]


def _contents(value: Any) -> tuple[Any, ...]:
    """Of an object that is neither code nor a container. Its class is asked, as the object may answer to any name."""
    kind = type(value)
    if hasattr(kind, "untyped_storage"):  # a tensor; this module loads no torch
        value = value.detach().cpu().to_dense()
        return str(value.dtype), (value.float() if value.is_floating_point() else value).numpy()
    if hasattr(kind, "__array_interface__") and hasattr(kind, "dtype"):
        content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
        return value.shape, str(value.dtype), content
    if hasattr(kind, "to_numpy"):
        return (value.to_numpy(),)
    attributes = vars(value) if kind.__dictoffset__ else {}
    if "__wrapped__" in attributes:
        return (attributes["__wrapped__"],)
    if not is_live(kind) and any(hasattr(kind, name) for name in _OUTLET_METHODS):
        return (kind,)
    if attributes:
        return kind, attributes
    try:
        _, arguments, *rest = value.__reduce_ex__(2)
        return kind, arguments, [list(part) if isinstance(part, Iterator) else part for part in rest]
    except Exception:  # it cannot be pickled
        return kind, _shown(value)


def _shown(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
