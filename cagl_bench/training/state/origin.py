"""Where a run's state begins, and what it is before the first step."""

import contextlib
import copy
import re
import types
from collections.abc import Sequence
from typing import Any

from ...code import bytecode
from ...code.variables import Variables
from ...plugin.algorithm import Algorithm, Stage
from ...plugin.dataset import Dataset
from ..batch_norm import HOOKS
from .catalogue import Catalogue
from .kinds import GENERATORS, UnsavableState, class_of, reaches, state_attributes
from .packing import KnownObjects, Packer

_STAGE_PARTS = ("loss", "update", "optimizers", "sampler", "augment", "start")
_DRAWS = re.compile(r"rand|normal(?!i)|uniform|permutation|choice|shuffle|^nn$")


def roots(algorithm: Algorithm, stages: Sequence[Stage], catalogue: Catalogue | None = None) -> dict[str, Any]:
    """All state is reached from these. Their names begin the paths that errors give."""
    parts = {f"stages()[{k}].{part}": getattr(stage, part) for k, stage in enumerate(stages) for part in _STAGE_PARTS}
    shared = catalogue.global_values(GENERATORS) if catalogue else {}
    tensors = (*algorithm.parameters(), *algorithm.buffers())  # a scripted module keeps its own out of sight
    plugins = {"dataset": algorithm.train_set._dataset, "self": algorithm}
    return {**plugins, **parts, **shared, "tensors": tensors, "hooks": HOOKS}


def separate_generators(dataset: Dataset) -> None:
    """Give a run's copy of a data set generators of its own, so that no run goes on where another left off."""
    memo: dict[int, Any] = {id(dataset.data): dataset.data}
    for name, value in state_attributes(dataset).items():
        if reaches(value, lambda part: isinstance(part, GENERATORS)):
            with contextlib.suppress(TypeError):  # it also holds a file or an iterator
                vars(dataset)[name] = copy.deepcopy(value, memo)


def _draws(cache: Any) -> bool:
    """Whether the cached function names something that draws random numbers."""
    code = getattr(cache.__wrapped__, "__code__", None)
    if code is None:
        return False
    used = bytecode.uses(code)
    return any(map(_DRAWS.search, used.variables | used.attributes))


class RunStart(KnownObjects):
    def __init__(self, algorithm: Algorithm, stages: Sequence[Stage]) -> None:
        self._algorithm, self._stages = algorithm, stages
        plugins = [type(algorithm), class_of(algorithm.train_set._dataset)]
        self.variables = Variables([*plugins, *(type(module) for module in algorithm.modules())])
        self._hashes = self.variables.hashes()
        self._misses = {cache: cache.cache_info().misses for cache in self.variables.caches() if _draws(cache)}
        packer = Packer(algorithm.train_set.device, catalogue=Catalogue(plugins))
        packer.pack_roots(roots(algorithm, stages, packer.catalogue))
        # The objects are kept, so that no other can take their ids.
        self.objects = {node["path"]: value for node, value in zip(packer.nodes, packer.objects, strict=True)}
        nodes = {
            id(value): {key: node.get(key) for key in ("path", "class", "attribute_names", "digest", "hooks")}
            for node, value in zip(packer.nodes, packer.objects, strict=True)
        }
        super().__init__(Catalogue(plugins), nodes, [])
        self.catalogue.further = [
            value if isinstance(value, type | types.FunctionType) else type(value) for value in packer.objects
        ]
        self.catalogue.further += self.variables.classes
        self.catalogue.name_of(RunStart)  # read now, before training can change what the plugin's closures hold

    def changed_variables(self) -> dict[str, Any]:
        """Those of modules, classes and functions that training has changed, by their labels."""
        for cache, misses in self._misses.items():
            if cache.cache_info().misses != misses:
                raise UnsavableState(
                    f"{cache.__qualname__} has cached what may be a random draw, which a resumed run would draw anew; "
                    "call it in setup(), or keep its result on self"
                )
        variables, hashes = self.variables.all(), self.variables.hashes()
        return {label: variables[label].get() for label in hashes if hashes[label] != self._hashes.get(label)}

    def note_hook(self) -> None:
        """Call it after a stage's `start`. A file that a step opens will be opened again, but not one that it did."""
        packer = Packer(self._algorithm.train_set.device, catalogue=self.catalogue)
        packer.pack_roots(roots(self._algorithm, self._stages))
        kinds = (node["kind"] for node in packer.nodes)
        self.opened_by_hooks += [value for value, kind in zip(packer.objects, kinds, strict=True) if kind == "outlet"]
