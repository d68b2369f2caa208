"""Telling the kinds of object apart."""

import collections
import concurrent.futures
import contextlib
import gc
import io
import logging
import random
import socket
import subprocess
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import UserError
from ...features.feature_dataset import FeatureDataset
from ...plugin.algorithm import Algorithm
from ...plugin.composition import Composition
from ...plugin.data import Data, Split
from ...plugin.dataset import Dataset
from ...plugin.training_set import TrainingSet

GENERATORS = (torch.Generator, np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
CONTAINERS = (dict, collections.OrderedDict, collections.defaultdict, list, collections.deque, set)
CODE = (type, types.ModuleType, types.BuiltinFunctionType)
HANDLES = (io.IOBase, threading.Thread, socket.socket, subprocess.Popen, concurrent.futures.Executor)
TRAINED = (Tensor, Algorithm, TrainingSet, Dataset, Data, Split)
_NOT_SEARCHED = (type, types.ModuleType, logging.Logger, *TRAINED)
_DATA_SETS_OWN = frozenset({"data", "fingerprint", "options", "recipe", "data_dir", "trial"})
LARGEST_SAVED_DATA_SET_ARRAY = 4096


class UnsavableState(UserError):
    """The run holds something that a resumed run would lack."""


def class_of(value: Any) -> type:
    """A checkpoint knows a data set on frozen features by the class that it wraps."""
    return type(value.pictures if isinstance(value, FeatureDataset) else value)


def native_base(cls: type) -> type:
    """The nearest base that is not written in Python. What an object holds beyond its attributes is in there."""
    return next(base for base in cls.__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType))


def is_transparent(value: Any) -> bool:
    """Whether its attributes, and its items if it is a container, are all that it holds."""
    base = native_base(type(value))
    if base is object:
        return hasattr(value, "__dict__") or hasattr(type(value), "__slots__")
    return base in CONTAINERS or base is types.SimpleNamespace


def attributes(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # an empty slot
                    found[name] = slot.__get__(value)
    return found


def state_attributes(value: Any) -> dict[str, Any]:
    """Its attributes, without the data and what the engine saves by itself."""
    found = attributes(value)
    if isinstance(value, TrainingSet):
        return {
            name: found[name] for name in ("labels", "contexts", "_dataset", "_renderer", "composition", "validation")
        }
    if isinstance(value, Dataset):
        return {name: item for name, item in found.items() if name not in _DATA_SETS_OWN and _may_move(item)}
    if isinstance(value, Composition):
        found = {**found, **value._buffers}
        return {name: item for name, item in found.items() if _may_move(item) and name != "training"}
    if isinstance(value, nn.Module) and type(value).__module__.startswith(("torch._dynamo.", "torch.jit.")):
        return {name: found[name] for name in ("training", "_modules") if isinstance(found.get(name), bool | dict)}
    if isinstance(value, Algorithm):
        del found["logged"]
    if isinstance(value, torch.optim.Optimizer):
        found.pop("step", None)  # a scheduler's wrapper, which only serves its warnings
    return found


def _may_move(value: Any) -> bool:
    """Whether an attribute of a data set may be a count or random state. The rest is taken to be data."""
    if isinstance(value, np.ndarray | Tensor):
        return bool(np.prod(value.shape) <= LARGEST_SAVED_DATA_SET_ARRAY)
    return isinstance(value, int | float) or reaches(value, _is_stream)


def _is_stream(value: Any) -> bool:
    return isinstance(value, (*GENERATORS, Iterator)) and not isinstance(value, io.IOBase)


def reaches(value: Any, wanted: Callable[[Any], bool]) -> bool:
    """Whether it is, or holds at any depth, such an object."""
    pending, seen = [value], {id(value)}
    while pending:
        if wanted(part := pending.pop()):
            return True
        if not isinstance(part, _NOT_SEARCHED):
            inside = (part.__closure__ or ()) if isinstance(part, types.FunctionType) else gc.get_referents(part)
            pending += [item for item in inside if id(item) not in seen]
            seen.update(map(id, inside))
    return False


def saves_itself(value: Any) -> bool:
    """Torch's own classes are read attribute by attribute, which misses less than their `state_dict`."""
    if isinstance(value, nn.Module | torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
        return False
    return all(callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict"))


def generator_state(generator: Any) -> Any:
    match generator:
        case torch.Generator():
            return generator.get_state()
        case np.random.Generator():
            return generator.bit_generator.state
        case np.random.RandomState():
            return generator.get_state(legacy=False)
        case np.random.BitGenerator():
            return generator.state
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


def set_generator_state(generator: Any, state: Any) -> None:
    match generator:
        case torch.Generator():
            generator.set_state(state.cpu())
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.RandomState():
            generator.set_state(state)
        case np.random.BitGenerator():
            generator.state = state
        case _ if state is not None:
            generator.setstate(state)
