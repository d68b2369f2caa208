"""Saving and restoring all that a run's plugins hold, so that they resume exactly without any code for it.

The state is a graph of objects. Each one that a new run starts with is known by where it is then found, and is restored
in place, wherever training has put it since. Those that training made are built again. What is neither is an error.
"""

from collections.abc import Sequence
from typing import Any

from ...plugin.algorithm import Algorithm, Stage
from ...plugin.sampling import PerGroupSampler, ShuffledSampler
from . import format1
from .kinds import UnsavableState
from .origin import RunStart, roots, separate_generators
from .packing import Packer
from .unpacking import Unpacker

__all__ = ["RunStart", "UnsavableState", "capture", "outline", "restore", "separate_generators"]
_VARIABLE = "the variable "


def capture(algorithm: Algorithm, stages: Sequence[Stage], origin: RunStart | None = None) -> dict[str, Any]:
    """Plain data and tensors, which load with `weights_only=True`. `origin` is taken before the first step."""
    origin = origin or RunStart(algorithm, stages)
    packer = Packer(algorithm.train_set.device, origin)
    variables = {_VARIABLE + label: value for label, value in origin.changed_variables().items()}
    return {"roots": packer.pack_roots(roots(algorithm, stages, origin.catalogue) | variables), "nodes": packer.nodes}


def restore(
    algorithm: Algorithm, stages: Sequence[Stage], state: dict[str, Any], origin: RunStart | None = None
) -> None:
    if "nodes" not in state:
        return format1.restore(algorithm, stages, state)
    origin = origin or RunStart(algorithm, stages)
    unpacker = Unpacker(state["nodes"], algorithm.train_set.device, origin)
    for name, packed in state["roots"].items():
        value = unpacker.unpack(packed)
        if name.startswith(_VARIABLE):
            origin.variables.find(name.removeprefix(_VARIABLE)).set(value)


def outline(algorithm: Algorithm, stages: Sequence[Stage]) -> list[Any]:
    """What a step may depend on, for comparing two moments of one process. Gradients and samplers are left out."""

    def is_sampler(value: Any) -> bool:
        return isinstance(value, ShuffledSampler | PerGroupSampler) or any(value is stage.sampler for stage in stages)

    packer = Packer(algorithm.train_set.device, gradients=False, leaves_out=is_sampler)
    return [packer.pack_roots(roots(algorithm, stages)), packer.nodes]
