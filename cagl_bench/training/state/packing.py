"""Turning a graph of objects into a list of nodes that hold only plain data and tensors."""

import collections
import enum
import functools
import hashlib
import inspect
import io
import logging
import pathlib
import pickle
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import describe
from ...plugin.data import Data, Split
from . import kinds
from .catalogue import Catalogue
from .kinds import UnsavableState

Node = dict[str, Any]
MAKE_IN_SETUP = "create it in setup(), or keep what it holds in numbers, tensors and containers"
OWN_STATE_DICT = "hold it in an object that setup() creates, with the methods state_dict and load_state_dict"
SMALLEST_ID = 2**24


@dataclass
class KnownObjects:
    """Those that a run starts with. A new process makes the same ones, so a checkpoint can refer to them."""

    catalogue: Catalogue
    nodes: dict[int, Node]
    """By the objects' ids."""
    opened_by_hooks: list[Any]


class Packer:
    """With no `origin` it takes every object as one that the run starts with, and refuses nothing."""

    def __init__(
        self,
        device: torch.device,
        origin: KnownObjects | None = None,
        catalogue: Catalogue | None = None,
        gradients: bool = True,
        leaves_out: Callable[[Any], bool] = lambda value: False,
    ) -> None:
        self.device, self.origin, self.gradients, self.leaves_out = device, origin, gradients, leaves_out
        self.catalogue = origin.catalogue if origin else catalogue
        self.nodes: list[Node] = []
        self.objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._sets: list[tuple[Node, list[Any]]] = []

    def pack_roots(self, roots: Mapping[str, Any]) -> dict[str, Any]:
        try:
            packed = {name: self.pack(value, name) for name, value in roots.items()}
        except RecursionError:
            if self.origin is None:
                return {}
            raise UnsavableState("cannot save objects that are nested hundreds deep; keep them in a list") from None
        for node, members in self._sets:  # last, since a set's order cannot give an object a lasting path
            node["items"] = [self.pack(member, f"{node['path']}{{{id(member)}}}") for member in members]
        return packed

    def pack(self, value: Any, path: str) -> Any:
        """A plain value as it is, another immutable one as a tuple that begins with its kind, and others as nodes."""
        if type(value) is int and value > SMALLEST_ID and self.origin and (first := self.origin.nodes.get(value)):
            return "id", first["path"]  # as in {id(parameter): ...}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if (constant := self._pack_immutable(value, path)) is not None:
            return constant
        if self.leaves_out(value):
            return None
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.nodes)
            first = self.origin.nodes.get(id(value)) if self.origin else None
            node = {
                "path": path,
                "origin": first and first["path"],
                "class": kinds.class_of(value).__name__,
                "kind": "",
            }
            self.nodes.append(node)
            self.objects.append(value)
            if first and first["class"] != node["class"]:
                self._refuse(path, f"it was a {first['class']} and is now a {node['class']}", "change it in setup()")
            try:
                self._fill(node, value, first or {})
            except (UnsavableState, RecursionError):
                raise
            except Exception as error:  # reading a stranger's object must not end a run that is never saved
                self._refuse(path, f"reading it fails ({describe(error)})", OWN_STATE_DICT)
        return "node", self._numbers[id(value)]

    def _pack_immutable(self, value: Any, path: str) -> tuple[Any, ...] | None:
        if type(value) in (tuple, torch.Size):
            return type(value).__name__, [self.pack(item, f"{path}[{k}]") for k, item in enumerate(value)]
        if isinstance(value, np.generic) and value.dtype.kind != "O":
            return "number", _pack_array(np.asarray(value))
        if type(value) is bytes:
            return "bytes", value.hex()
        if type(value) is complex:
            return "complex", value.real, value.imag
        if type(value) in (range, slice):
            return type(value).__name__, self.pack((value.start, value.stop, value.step), path)
        if isinstance(value, torch.dtype | torch.device | np.dtype | pathlib.Path):
            kind = "path" if isinstance(value, pathlib.Path) else "numpy dtype" if isinstance(value, np.dtype) else ""
            return (kind, str(value)) if kind else ("torch", value)
        if isinstance(value, logging.Logger):
            return "logger", value.name
        if isinstance(value, enum.Enum):
            return "member", self.pack(type(value), f"{path}.__class__"), self.pack(value.value, f"{path}.value")
        return None

    def _fill(self, node: Node, value: Any, first: Node) -> None:
        path = node["path"]
        if isinstance(value, torch.UntypedStorage):
            content = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
            node.update(kind="storage", bytes=content, on_host=value.device.type != self.device.type)
        elif isinstance(value, Tensor):
            self._fill_tensor(node, value, first)
        elif isinstance(value, np.ndarray):
            self._fill_array(node, value)
        elif isinstance(value, kinds.GENERATORS):
            on_host = not isinstance(value, torch.Generator) or value.device.type == "cpu"
            family = next(cls for cls in kinds.GENERATORS if isinstance(value, cls))
            state = self.pack(kinds.generator_state(value), f"{path}.state")
            node.update(kind="generator", family=kinds.GENERATORS.index(family), state=state, on_host=on_host)
        elif isinstance(value, types.FunctionType):
            self._fill_function(node, value)
        elif isinstance(value, types.CellType):
            contents = [self.pack(value.cell_contents, path + " ")] if value != types.CellType() else []
            node.update(kind="cell", contents=contents)
        elif isinstance(value, types.MethodType):
            node.update(kind="method", name=value.__name__, owner=self.pack(value.__self__, f"{path}.__self__"))
            if getattr(value.__self__, value.__name__, None) != value:
                node["function"] = self.pack(value.__func__, f"{path}.__func__")
        elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType) and _has_owner(value):
            node.update(kind="method", name=value.__name__, owner=self.pack(value.__self__, f"{path}.__self__"))
        elif isinstance(value, functools.partial):
            node.update(kind="partial", parts=self.pack((value.func, value.args, value.keywords), path))
        elif type(value) is weakref.ref:
            node.update(kind="weak", target=self.pack(value(), f"{path}()"))
        elif isinstance(value, tuple | frozenset):
            node.update(kind="frozen", type=self._name(type(value), node))
            self._fill_items(node, value)
        elif isinstance(value, (*kinds.CODE, Data, Split)):
            node.update(kind="constant", name=self._name(value, node))
        elif self._is_outlet(value):
            node["kind"] = "outlet"
            self._name(value, node)
        elif kinds.saves_itself(value) and (first or not self.origin):
            node.update(kind="stateful", state=self._pack_state_dict(value, path))
            if not self.origin:  # so that what it holds is known, should another object refer to that
                self.pack(kinds.attributes(value), f"{path}.__dict__")
        elif self._is_unchanged_stranger(node, value, first):
            node["kind"] = "constant"
        elif kinds.is_transparent(value) and not isinstance(value, torch.utils.data.dataloader._BaseDataLoaderIter):
            self._fill_object(node, value, first)
        else:
            self._fill_opaque(node, value, first)

    def _fill_tensor(self, node: Node, tensor: Tensor, first: Node) -> None:
        path, hooks = node["path"], len(tensor._backward_hooks or ()) + len(tensor._post_accumulate_grad_hooks or ())
        if hooks != (first.get("hooks") or 0):
            self._refuse(path, "training changed its gradient hooks", "register them in setup(), with a flag to test")
        if nn.parameter.is_lazy(tensor):
            node.update(kind="constant", name=self._name(tensor, node))
            return
        node.update(kind="tensor", hooks=hooks, is_parameter=isinstance(tensor, nn.Parameter))
        node["requires_grad"] = tensor.requires_grad and tensor.is_leaf
        if tensor.layout != torch.strided:
            node.update(sparse=tensor.detach(), on_host=tensor.device.type != self.device.type)
        else:
            node["storage"] = self.pack(tensor.untyped_storage(), f"{path}.storage")
            node["view"] = tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        node["grad"] = self.pack(tensor.grad, f"{path}.grad") if self.gradients and tensor.is_leaf else None

    def _fill_array(self, node: Node, array: np.ndarray) -> None:
        path, base = node["path"], array.base
        if node["origin"] and not array.flags.writeable or isinstance(array, np.memmap) and array.mode == "r":
            node.update(kind="constant", name=self._name(array, node))
        elif array.dtype.hasobject:
            node.update(kind="objects", shape=array.shape, items=self.pack(tuple(array.ravel().tolist()), path))
        elif isinstance(base, np.ndarray) and base.flags.c_contiguous and array.size and not node["origin"]:
            offset = array.ctypes.data - base.ctypes.data
            view = np.lib.format.dtype_to_descr(array.dtype), offset, array.shape, array.strides
            node.update(kind="view", base=self.pack(base, f"{path}.base"), view=view)
        else:
            node.update(kind="array", array=_pack_array(array))

    def _fill_function(self, node: Node, function: types.FunctionType) -> None:
        """A closure's variables are state like any other."""
        path, cells = node["path"], zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        node.update(kind="function", name=None, code=None)
        if self.origin and not node["origin"]:
            node["name"] = self.origin.catalogue.name_of(function)
            node["code"] = None if node["name"] else self._name(function.__code__, node)
        if function.__globals__.get("__name__", "").startswith("torch."):  # such as `compile` around the user's
            wrapped = {name: item for name, item in vars(function).items() if name == "__wrapped__"}
            node.update(cells=[], defaults=None, attributes=self.pack(wrapped, f"{path}.__dict__"))
            return
        node["cells"] = [self.pack(cell, f"{path}.<{name}>") for name, cell in cells]
        node["defaults"] = self.pack((function.__defaults__, function.__kwdefaults__), f"{path}.__defaults__")
        node["attributes"] = self.pack(vars(function), f"{path}.__dict__")

    def _fill_object(self, node: Node, value: Any, first: Node) -> None:
        found = kinds.state_attributes(value)
        node.update(kind="object", type=self._name(type(value), node, required=False))
        if self.origin and not first and not node["type"]:
            self._refuse(node["path"], f"it is a {node['class']} that was made during training", MAKE_IN_SETUP)
        if self.origin:
            node["deleted"] = sorted(set(first.get("attribute_names") or ()) - kinds.attributes(value).keys())
        else:
            node["attribute_names"] = list(found)
        node["attributes"] = {
            name: self.pack(item, f"{node['path']}.{name}")
            for name, item in found.items()
            if not (first and self._is_reopened(item))
        }
        if isinstance(value, collections.defaultdict):
            node["factory"] = self.pack(value.default_factory, f"{node['path']}.default_factory")
        if isinstance(value, collections.deque):
            node["maxlen"] = value.maxlen
        if isinstance(value, kinds.CONTAINERS):
            self._fill_items(node, value)

    def _fill_items(self, node: Node, container: Any) -> None:
        path = node["path"]
        if isinstance(container, set | frozenset):
            self._sets.append((node, list(container)))
        elif isinstance(container, dict):
            node["items"] = [
                (
                    self.pack(key, f"{path}.keys()[{k}]"),
                    self.pack(item, f"{path}[{key!r}]" if type(key) is str else f"{path}.values()[{k}]"),
                )
                for k, (key, item) in enumerate(list(container.items()))
            ]
        else:
            node["items"] = [self.pack(item, f"{path}[{k}]") for k, item in enumerate(container)]

    def _fill_opaque(self, node: Node, value: Any, first: Node) -> None:
        """An object whose inside cannot be restored, which is harmless as long as it stays as it was."""
        path, what = node["path"], node["class"]
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            if not (first and inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED):
                fix = "compute its next value from self.step or from a count, or give the stage a sampler"
                self._refuse(path, f"it is a live iterator ({what})", fix)
        elif self.catalogue:
            node["digest"] = _digest(value)
            if first and first["digest"] != node["digest"]:
                self._refuse(path, f"it is a {what} that training has changed", OWN_STATE_DICT)
        node.update(kind="constant", name=self._name(value, node))
        node["attributes"] = self.pack(getattr(value, "__wrapped__", None), f"{path}.__wrapped__")

    def _pack_state_dict(self, value: Any, path: str) -> Any:
        # Before the first step it may have nothing to tell yet, and what it returns is no lasting object.
        return None if self.catalogue and not self.origin else self.pack(value.state_dict(), f"{path}.state_dict()")

    def _is_unchanged_stranger(self, node: Node, value: Any, first: Node) -> bool:
        """Another library's object, such as a data frame, may fill caches of its own while its value stays the same."""
        if not self.catalogue or not self._is_stranger(value) or (self.origin and not first):
            return False
        if not kinds.reaches(value, lambda part: isinstance(part, kinds.TRAINED)):
            node["digest"] = _digest(value)
        return bool(first.get("digest")) and first["digest"] == node.get("digest")

    def _is_stranger(self, value: Any) -> bool:
        module = type(value).__module__
        if isinstance(value, (*kinds.CONTAINERS, nn.Module, torch.optim.Optimizer, Iterator, types.SimpleNamespace)):
            return False
        return not module.startswith("cagl_bench.") and not (self.catalogue and self.catalogue.is_own(module))

    def _is_outlet(self, value: Any) -> bool:
        """Whether it is a file that is written, a thread or the like, or a library's object around one."""
        if isinstance(value, io.IOBase):
            return value.closed or value.writable()
        if self._is_stranger(value) and not kinds.saves_itself(value):
            return kinds.reaches(value, lambda part: isinstance(part, kinds.HANDLES))
        return isinstance(value, kinds.HANDLES)

    def _is_reopened(self, value: Any) -> bool:
        """Whether it is an outlet that a step opened on finding none, as a resumed run's first step will again."""
        if not self.origin or isinstance(
            value, (int, float, str, Tensor, *kinds.CODE, types.FunctionType, types.MethodType)
        ):
            return False
        if self.origin.nodes.get(id(value)) or any(value is opened for opened in self.origin.opened_by_hooks):
            return False
        return not isinstance(value, tuple | functools.partial) and self._is_outlet(value)

    def _name(self, code: Any, node: Node, required: bool = True) -> str | None:
        """What to build the node from, if a new process does not start with its object."""
        if self.origin is None:
            return None
        name = self.origin.catalogue.name_of(code)
        if required and not name and not node["origin"]:
            self._refuse(node["path"], f"it is a {node['class']} that was made during training", MAKE_IN_SETUP)
        return name

    def _refuse(self, path: str, cause: str, fix: str) -> None:
        if self.origin:
            raise UnsavableState(f"cannot save {readable(path)}, because {cause}; {fix}")


def readable(path: str) -> str:
    """The path as a user would write it."""
    for table in ("_modules", "_parameters", "_buffers"):
        head, *rest = path.split(f".{table}['")
        path = head + "".join("." + part.replace("']", "", 1) for part in rest)
    return path.replace("> ", ">")


def _has_owner(method: Any) -> bool:
    return method.__self__ is not None and not isinstance(method.__self__, types.ModuleType | type)


def _pack_array(array: np.ndarray) -> tuple[Any, ...]:
    content = np.frombuffer(array.tobytes(), np.uint8).copy()
    return np.lib.format.dtype_to_descr(array.dtype), array.shape, torch.from_numpy(content)


def _digest(value: Any) -> str | None:
    """None for what has no value to pickle, such as a lock or a connection."""
    try:
        if isinstance(value, io.IOBase):
            return str(value.tell())
        with warnings.catch_warnings(action="ignore"):
            return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except Exception:
        return None
