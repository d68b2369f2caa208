"""Restoring the nodes of a checkpoint: in place for the objects that a run starts with, and anew for the rest."""

import collections
import functools
import logging
import pathlib
import random
import types
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from . import kinds
from .kinds import UnsavableState
from .origin import RunStart
from .packing import Node, readable

_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}


class Unpacker:
    def __init__(self, nodes: list[Node], device: torch.device, origin: RunStart) -> None:
        self.nodes, self.device, self.origin = nodes, device, origin
        self._objects: dict[int, Any] = {}

    def unpack(self, packed: Any) -> Any:
        match packed:
            case "node", number:
                if number not in self._objects:
                    self._objects[number] = self._restore(number)
                return self._objects[number]
            case "id", path:
                return id(self.origin.objects[path])
            case "tuple" | "Size" as kind, items:
                return (tuple if kind == "tuple" else torch.Size)([self.unpack(item) for item in items])
            case "range" | "slice" as kind, bounds:
                return (range if kind == "range" else slice)(*self.unpack(bounds))
            case "number", array:
                return _unpack_array(array)[()]
            case "complex", real, imaginary:
                return complex(real, imaginary)
            case "member", cls, value:
                return self.unpack(cls)._value2member_map_[self.unpack(value)]
            case "torch", value:
                return self.device if isinstance(value, torch.device) and value.type == self.device.type else value
            case kind, text:
                return _FROM_TEXT[kind](text)
        return packed

    def _restore(self, number: int) -> Any:
        node = self.nodes[number]
        value = self.origin.objects.get(node["origin"])
        if value is not None and kinds.class_of(value).__name__ != node["class"]:
            raise self._missing(node)
        match node["kind"]:
            case "storage":
                return self._storage(node, value)
            case "tensor":
                return self._tensor(node, value)
            case "array":
                return _into(value, _unpack_array(node["array"]))
            case "view":
                description, offset, shape, strides = node["view"]
                return np.ndarray(shape, _dtype(description), self.unpack(node["base"]), offset, strides)
            case "objects":
                return _into(value, np.fromiter(self.unpack(node["items"]), object).reshape(node["shape"]))
            case "generator":
                return self._generator(node, value)
            case "cell":
                cell = self._objects[number] = types.CellType() if value is None else value
                for contents in node["contents"]:
                    cell.cell_contents = self.unpack(contents)
                return cell
            case "function":
                return self._function(number, value)
            case "method":
                owner = self.unpack(node["owner"])
                if "function" in node:
                    return types.MethodType(self.unpack(node["function"]), owner)
                return value or self._method(owner, node)
            case "partial":
                function, arguments, keywords = self.unpack(node["parts"])
                return value or functools.partial(function, *arguments, **keywords)
            case "weak":
                target = self.unpack(node["target"])
                return value or weakref.ref(set() if target is None else target)
            case "frozen":
                items = [self.unpack(item) for item in node["items"]]
                if value is None:
                    cls = self._named(node, "type")
                    return (tuple if issubclass(cls, tuple) else frozenset).__new__(cls, items)  # type: ignore[arg-type]
                return value
            case "object":
                return self._object(number, value)
            case "stateful" if value is not None:
                self._objects[number] = value
                value.load_state_dict(_copied(self.unpack(node["state"])))
                return value
        self._objects[number] = value = self._named(node, "name") if value is None else value
        self.unpack(node.get("attributes"))
        return value

    def _storage(self, node: Node, storage: torch.UntypedStorage | None) -> torch.UntypedStorage:
        saved: Tensor = node["bytes"]
        if storage is None or storage.nbytes() != len(saved):
            return saved.to("cpu" if node["on_host"] else self.device, copy=True).untyped_storage()
        current = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        if not torch.equal(current.cpu(), saved.cpu()):  # what never changes may lie in read-only memory
            current.copy_(saved)
        return storage

    def _tensor(self, node: Node, tensor: Tensor | None) -> Tensor:
        if "sparse" in node:
            content = node["sparse"].to("cpu" if node["on_host"] else self.device, copy=True)
        else:
            storage, (dtype, *view) = self.unpack(node["storage"]), node["view"]
            content = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *view)
        if tensor is None:
            tensor = nn.Parameter(content, requires_grad=False) if node["is_parameter"] else content
        elif tensor.is_leaf:
            tensor.requires_grad_(False).data = content
        else:
            return tensor
        tensor.requires_grad_(node["requires_grad"]).grad = self.unpack(node["grad"])
        return tensor

    def _generator(self, node: Node, generator: Any) -> Any:
        family, state = kinds.GENERATORS[node["family"]], self.unpack(node["state"])
        if generator is None and family is torch.Generator:
            generator = torch.Generator("cpu" if node["on_host"] else self.device)
        elif generator is None and family is random.Random:
            generator = random.SystemRandom() if state is None else random.Random()
        elif generator is None:
            bits = _BIT_GENERATORS[state["bit_generator"]]()
            generator = bits if family is np.random.BitGenerator else family(bits)
        kinds.set_generator_state(generator, state)
        return generator

    def _function(self, number: int, function: Any) -> Any:
        node = self.nodes[number]
        if function is None and node["name"]:
            function = self._named(node, "name")
        elif function is None:
            code = self._named(node, "code")
            cells = tuple(self.unpack(cell) for cell in node["cells"])
            if number in self._objects:  # one of the cells led back to it
                return self._objects[number]
            function = types.FunctionType(code, self.origin.catalogue.globals_of(code), closure=cells)
        self._objects[number] = function
        for cell in node["cells"]:
            self.unpack(cell)
        if node["defaults"]:
            function.__defaults__, function.__kwdefaults__ = self.unpack(node["defaults"])
        vars(function).update(self.unpack(node["attributes"]))
        return function

    def _method(self, owner: Any, node: Node) -> Any:
        if node["name"].startswith("__") and node["name"] not in ("__call__", "__getitem__", "__next__"):
            raise self._missing(node)
        return getattr(owner, node["name"])

    def _object(self, number: int, value: Any) -> Any:
        node = self.nodes[number]
        if value is None:
            cls = self._named(node, "type")
            value = kinds.native_base(cls).__new__(cls)  # type: ignore[call-overload]
            if "maxlen" in node:
                collections.deque.__init__(value, maxlen=node["maxlen"])
        self._objects[number] = value
        for name in node["deleted"]:
            if name in kinds.attributes(value):
                object.__delattr__(value, name)
        for name, packed in node["attributes"].items():
            _set_attribute(value, name, self.unpack(packed))
        if "factory" in node:
            value.default_factory = self.unpack(node["factory"])
        if "items" in node:
            self._refill(value, node["items"])
        if isinstance(value, torch.optim.Optimizer) and not hasattr(value, "optimizer"):  # not one that wraps another
            value.__setstate__({"state": value.state, "param_groups": value.param_groups})
        if isinstance(value, nn.Module):  # a hook that is registered later must not take a restored one's number
            tables = (value._forward_hooks, value._forward_pre_hooks, value._backward_hooks)
            RemovableHandle.next_id = max([RemovableHandle.next_id, *(key + 1 for table in tables for key in table)])
        return value

    def _refill(self, container: Any, packed: list[Any]) -> None:
        """Through the built-in base, since a subclass's `update` may add, or refuse."""
        base: Any = collections.OrderedDict if isinstance(container, collections.OrderedDict) else None
        base = base or kinds.native_base(type(container))
        if isinstance(container, dict):
            pairs = [(self.unpack(key), self.unpack(item)) for key, item in packed]
            base.clear(container)
            for key, item in pairs:
                base.__setitem__(container, key, item)
        else:
            items = [self.unpack(item) for item in packed]
            base.clear(container)
            (base.update if isinstance(container, set) else base.extend)(container, items)

    def _named(self, node: Node, key: str) -> Any:
        if not node.get(key) or (found := self.origin.catalogue.find(node[key])) is None:
            raise self._missing(node)
        return found

    def _missing(self, node: Node) -> UnsavableState:
        return UnsavableState(
            f"cannot restore {readable(node['path'])}, because a new run has no such {node['class']}; "
            "setup() and stages() must create the same objects every time"
        )


_FROM_TEXT: dict[str, Any] = {
    "bytes": bytes.fromhex,
    "path": pathlib.Path,
    "numpy dtype": np.dtype,
    "logger": logging.getLogger,
}


def _copied(state: Any) -> Any:
    """New containers, since a `state_dict` may return the very ones that its `load_state_dict` first clears."""
    if type(state) is dict:
        return {key: _copied(item) for key, item in state.items()}
    return [_copied(item) for item in state] if type(state) is list else state


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, nn.Module) and name in vars(owner).get("_buffers", ()):
        owner._buffers[name] = value
    elif isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
        object.__setattr__(owner, name, value)
    else:
        vars(owner)[name] = value


def _dtype(description: Any) -> np.dtype:
    dtype = np.lib.format.descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("an array of objects cannot be read from bytes")
    return dtype


def _unpack_array(packed: tuple[Any, ...]) -> np.ndarray:
    description, shape, content = packed
    return np.ndarray(shape, _dtype(description), content.numpy().copy())


def _into(current: np.ndarray | None, saved: np.ndarray) -> np.ndarray:
    if current is None or (current.shape, current.dtype) != (saved.shape, saved.dtype):
        return saved
    current[...] = saved
    return current
