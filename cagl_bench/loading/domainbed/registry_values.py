"""A checkout's hyper-parameter registry, as a schema with defaults and draws."""

import contextlib
import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

from ...errors import UserError
from ...plugin import fields
from ...plugin.dataset import Dataset
from ...plugin.hparams import Distribution
from ...plugin.recipe import Recipe

SHARED = ("lr", "weight_decay", "batch_size")
"""They mean the same in the registry and in a recipe. Any other name that both have gets `PREFIX`."""
PREFIX = "domainbed_"
FINE_TUNED, FROM_SCRATCH = "PACS", "RotatedMNIST"
"""A data set on each of the registry's two main branches."""
_DIGITS = (FROM_SCRATCH, "ColoredMNIST")

_NETWORK = 'the class gets the recipe\'s network; set "network", "pretrained" or "batch_norm" instead'
_NETWORK_KEYS = ("resnet18", "resnet50_augmix", "vit", "dinov2", "vit_attn_tune", "freeze_bn")
_OPTIMIZER = "the class makes its own optimisers and schedules; leave it out"
_OPTIMIZER_FIELDS = ("optimizer", "momentum", "decay_at", "warmup", "cosine")


def field_name(key: str) -> str:
    name = fields.public_name(re.sub(r"\W", "_", key))
    clashes = name in fields.field_types(Recipe) and name not in SHARED
    return PREFIX + name if clashes or not name[:1].isalpha() else name


class RegistryValues:
    """Those of one class."""

    def __init__(
        self,
        algorithm: str,
        registry: ModuleType,
        seed_hash: Callable[..., int],
        known: Collection[str],
        blame: Callable[[BaseException, str], UserError],
    ) -> None:
        """`known` are the names of the data sets that the checkout has."""
        self.algorithm, self._registry, self._seed_hash, self._blame = algorithm, registry, seed_hash, blame
        self._known = known
        self._values: dict[tuple[str, int, int], dict[str, Any]] = {}
        self.keys: dict[str, str] = {}
        """The registry's key for each of our names."""
        self.unregistered: dict[str, str] = {}
        """The same for the keys that only the class's code knows."""

    def values(self, dataset: str, draw: int = 0, trial: int = 0) -> dict[str, Any]:
        """What DomainBed's train.py takes for this `--hparams_seed` and `--trial_seed`."""
        if (dataset, draw, trial) not in self._values:
            try:
                if draw:
                    found = self._registry.random_hparams(self.algorithm, dataset, self._seed_hash(draw, trial))
                else:
                    found = self._registry.default_hparams(self.algorithm, dataset)
                plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in found.items()}
                json.dumps(plain)
            except Exception as error:
                raise self._blame(error, f"gives no hyper-parameters for {self.algorithm} on {dataset}") from None
            self.keys.update({field_name(key): key for key in plain})
            self._values[dataset, draw, trial] = {field_name(key): value for key, value in plain.items()}
        return self._values[dataset, draw, trial]

    def name_for(self, dataset: Dataset) -> str:
        """The registry takes any data set that it has not heard of for one that fine-tunes a ResNet."""
        name = dataset.name.removeprefix("DomainBed")
        return name if name in self._known or dataset.recipe.pretrained else FROM_SCRATCH

    def is_for_fine_tuning(self, dataset: Dataset) -> bool:
        return self.name_for(dataset) not in _DIGITS

    def defaults(self, dataset: Dataset) -> dict[str, Any]:
        return {name: value for name, value in self.values(self.name_for(dataset)).items() if name not in _NETWORK_KEYS}

    def search(self, dataset: Dataset) -> dict[str, Distribution]:
        def drawn(name: str, draw: int, trial: int) -> Any:
            return self.values(self.name_for(dataset), draw, trial)[name]

        # The first eight draws tell one search from another.
        samples = {name: tuple(drawn(name, draw, 0) for draw in range(1, 9)) for name in self.defaults(dataset)}
        return {name: Distribution("own", values, functools.partial(drawn, name)) for name, values in samples.items()}

    def schema(self, datasets: Collection[str], read_by_code: Collection[str]) -> type:
        """A key that only the code knows has no default, and reaches the class once the user sets it."""
        defaults: dict[str, Any] = {}
        for dataset in (FINE_TUNED, FROM_SCRATCH, *datasets):
            with contextlib.suppress(UserError):  # a class may be meant for some data sets only
                defaults |= {name: value for name, value in self.values(dataset).items() if name not in defaults}
        defaults = defaults or self.values(FINE_TUNED)
        read = {field_name(key): key for key in sorted(read_by_code) if key not in (*SHARED, *_NETWORK_KEYS)}
        self.unregistered = {name: key for name, key in read.items() if name not in defaults}
        recipe = fields.defaults(Recipe)
        fixed = {name: (defaults[name], _NETWORK) for name in _NETWORK_KEYS if name in defaults}
        fixed |= {name: (recipe[name], _OPTIMIZER) for name in _OPTIMIZER_FIELDS}
        declared = [_field(name, value, "fixed" * (name in fixed)) for name, value in defaults.items()]
        # `added` keeps them out of a run's identity while they are not set.
        declared += [_field(name, None, "not in the registry", added=True) for name in self.unregistered]
        declared += [_field(name, recipe[name], "fixed") for name in _OPTIMIZER_FIELDS]

        def check(hparams: Any) -> None:
            for name, (value, reason) in fixed.items():
                if getattr(hparams, name) != value:
                    own = f", or set the registry's own as {PREFIX}{name}" * (PREFIX + name in defaults)
                    raise ValueError(f"'{name}' has no effect on domainbed:{self.algorithm}, as {reason}{own}")

        namespace = {"__post_init__": check, "__module__": __name__}
        return dataclasses.make_dataclass("HParams", declared, namespace=namespace, frozen=True)

    def for_class(self, hparams: Any, recipe: Recipe) -> dict[str, Any]:
        """The dictionary that the class is given."""
        values = {fields.public_name(name): value for name, value in vars(hparams).items()}
        given = {name: getattr(recipe, name) for name in SHARED}
        given |= {key: values[name] for name, key in self.keys.items() if name in values}
        return given | {key: values[name] for name, key in self.unregistered.items() if values[name] is not None}


def _field(name: str, default: Any, help: str, added: bool = False) -> tuple[str, Any, Any]:
    metadata: Mapping[str, Any] = {"help": help, "added": added}
    if name in SHARED:
        metadata = {"within": fields.field_metadata(Recipe)[name]["within"]}
    kind = fields.field_types(Recipe).get(name) or _type_of(default)
    return fields.attribute_name(name), kind, dataclasses.field(default_factory=lambda: default, metadata=metadata)


def _type_of(default: Any) -> Any:
    if type(default) is int:
        return int | float  # a default of 1 may have draws of 0.7
    is_checked = type(default) in (bool, str, tuple) or (type(default) is float and math.isfinite(default))
    return type(default) if is_checked else Any
