"""Names for the classes and functions that a checkpoint may refer to.

They are the plugin's own and those of a few libraries, so that a checkpoint cannot bring other code into a run.
"""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...code.built_ins import PACKAGES
from ...code.module_files import is_users

_LIBRARIES = (
    "cagl_bench.plugin.",
    "cagl_bench.vision.",
    "sklearn.",
    "timm.",
    "torch.amp.",
    "torch.distributions.",
    "torch.nn.",
    "torch.optim.",
    "torch.utils.data.",
    "torch.utils.hooks.",
    "torchvision.models.",
    "torchvision.transforms.",
)
_BASICS = (bool, int, float, str, list, dict, set, tuple, frozenset, types.SimpleNamespace, torch.Tensor)
_COLLECTIONS = (collections.OrderedDict, collections.defaultdict, collections.Counter, collections.deque)
_STANDARD = {f"standard:{cls.__name__}": cls for cls in (*_BASICS, *_COLLECTIONS)}


class Catalogue:
    def __init__(self, plugins: Sequence[type]) -> None:
        bases = [base for plugin in plugins for base in plugin.__mro__]
        self.classes = [base for base in bases if base.__module__.split(".")[0] not in ("builtins", "torch")]
        self._packages = {base.__module__.split(".")[0] for base in self.classes} - {"cagl_bench"}
        self.further: list[Any] = []
        """Classes and functions that a new run holds, which no module may name."""

    def is_own(self, module: str | None) -> bool:
        """Whether the module is the plugin's, or one of the user's that is not installed."""
        package = (module or "").partition(".")[0]
        is_loose = hasattr(sys.modules.get(package), "__file__") and (is_users(module) or package in PACKAGES)
        return package in self._packages or is_loose

    def name_of(self, code: Any) -> str | None:
        module, name = getattr(code, "__module__", None), getattr(code, "__name__", "")
        for candidate in (f"standard:{name}", f"{module}:{getattr(code, '__qualname__', '')}", f"torch:{name}"):
            if self.find(candidate) is code:
                return candidate
        return self._own_names.get(id(code))

    def find(self, name: str) -> Any:
        module, _, path = name.partition(":")
        if module == "own":
            return self._own.get(name)
        if module == "torch":
            return getattr(torch._C._VariableFunctions, path, None)
        if f"{module}.".startswith(_LIBRARIES) or module == "torch._C._nn":
            found: Any = sys.modules.get(module)
            for part in path.split("."):
                found = getattr(found, part, None)
            return found if getattr(found, "__module__", None) == module else None
        return _STANDARD.get(name)

    def globals_of(self, code: types.CodeType) -> dict[str, Any]:
        return self._contents[id(code)][1]

    def global_values(self, kinds: tuple[type, ...]) -> dict[str, Any]:
        """The variables of these kinds that the plugin's classes hold, or that its functions name in their modules."""
        found = {f"{cls.__name__}.{name}": value for cls in self.classes for name, value in vars(cls).items()}
        for code, namespace in self._contents.values():
            if isinstance(code, types.CodeType):
                found.update({f"{name} of {code.co_qualname}": namespace.get(name) for name in code.co_names})
        return {name: value for name, value in found.items() if isinstance(value, kinds)}

    @functools.cached_property
    def _contents(self) -> dict[int, tuple[Any, dict[str, Any]]]:
        """The plugin's classes, functions and their code, with all that those name, in an order that is fixed."""
        found: dict[int, tuple[Any, dict[str, Any]]] = {}
        pending = collections.deque[tuple[Any, dict[str, Any]]]((code, {}) for code in (*self.classes, *self.further))
        while pending:
            code, namespace = pending.popleft()
            if id(code) not in found and self._belongs(code):
                found[id(code)] = code, namespace
                pending.extend(self._named_by(code, namespace))
        return found

    def _belongs(self, code: Any) -> bool:
        if isinstance(code, type | types.FunctionType):
            return self.is_own(code.__module__)
        return isinstance(code, types.CodeType)

    def _named_by(self, code: Any, namespace: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
        if isinstance(code, type):
            for member in (*code.__bases__, *vars(code).values()):
                wrapped = (getattr(member, name, None) for name in ("__func__", "fget", "func"))
                yield from ((part, {}) for part in (member, *wrapped))
        elif isinstance(code, types.FunctionType):
            yield code.__code__, code.__globals__
            for cell in code.__closure__ or ():
                with contextlib.suppress(ValueError):  # an empty cell
                    yield cell.cell_contents, {}
        else:
            yield from ((constant, namespace) for constant in code.co_consts)
            for value in map(namespace.get, code.co_names):
                yield value, {}
                if isinstance(value, types.ModuleType) and self.is_own(value.__name__):
                    yield from ((vars(value).get(name), {}) for name in code.co_names)

    @functools.cached_property
    def _own(self) -> dict[str, Any]:
        """A plugin's module is named after its path, which may change, so these names leave the module out."""
        names, count = {}, collections.Counter[str]()
        for code, _ in self._contents.values():
            name = f"code of {code.co_qualname}" if isinstance(code, types.CodeType) else code.__qualname__
            count[name] += 1
            names[f"own:{name} {count[name]}"] = code
        return names

    @functools.cached_property
    def _own_names(self) -> dict[int, str]:
        return {id(code): name for name, code in self._own.items()}
