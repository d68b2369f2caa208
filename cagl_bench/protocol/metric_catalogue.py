"""The metrics by name: how each is read, and those that plugins add."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from ..code.installed import load_installed_plugins
from ..code.reader import CodeReader
from ..errors import UserError, unknown_name
from ..hashing import digest
from ..plugin.registry import Registry, normal_name

F = TypeVar("F", bound=Callable[..., Any])


class Usual(str):
    """Stands for "not given": the metric that the sweep or the data set names, and otherwise `acc`."""


USUAL = Usual("acc")


class Metric(NamedTuple):
    """All that a table must know of a metric. Runs store it for a plugin's, so that tables need no plugin."""

    description: str = ""
    higher_is_better: bool = True
    percent: bool = True
    needs_contexts: bool = False
    digits: int = 1
    code: str = ""
    """For a plugin's metric, a hash of the code that computes it."""

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    def heading(self, name: str) -> str:
        measure = f"{name} in percent" if self.percent else name
        return measure if self.higher_is_better else f"{measure} (lower is better)"


BUILT_IN = {
    "acc": Metric("accuracy; on domains, its mean over them"),
    "group_mean_acc": Metric("the mean accuracy of the class × context groups", needs_contexts=True),
    "worst_group_acc": Metric("the accuracy of the worst group", needs_contexts=True),
    "aligned_acc": Metric("accuracy in a class's own context", needs_contexts=True),
    "conflicting_acc": Metric("accuracy outside a class's own context", needs_contexts=True),
    "balanced_acc": Metric("the mean accuracy of the classes"),
    "worst_class_acc": Metric("the accuracy of the worst class"),
    "weighted_acc": Metric("the groups' accuracies, weighted by their shares of the training set", needs_contexts=True),
    "auroc": Metric("the area under the ROC curve, as the mean over each class against the rest"),
    "ece": Metric("the expected calibration error, in 15 bins of equal width", higher_is_better=False),
}
BY_CLASS_WITHOUT_CONTEXTS = {"group_mean_acc": "balanced_acc", "worst_group_acc": "worst_class_acc"}
FUNCTIONS = Registry("metric", in_identity=False)
_DECLARED: dict[str, Metric] = {}
_OTHER_KEYS = (
    "group_acc domain_acc biased_head_acc blind_acc blind_error usual dataset options setting algorithm trial draw "
    "step split run fresh_seed n_runs n_runs_expected warnings commit code"
)
_RESERVED = (*BUILT_IN, *_OTHER_KEYS.split())
"""A metric's name is a key of the records, and a column of `load_results`."""


def register_metric(
    name: str,
    *,
    higher_is_better: bool = True,
    percent: bool = True,
    needs_contexts: bool = False,
    digits: int | None = None,
) -> Callable[[F], F]:
    """Registers `function(probabilities, labels, contexts)`, which gives a number, or None where it has no meaning.

    `contexts` is None unless the metric `needs_contexts`. With `percent`, tables show a hundred times the number.
    """
    check_plugin_name("metric", name, _RESERVED)

    def decorate(function: F) -> F:
        description = add_function(FUNCTIONS, name, function)
        shown_digits = (1 if percent else 3) if digits is None else digits
        _DECLARED[name] = Metric(description, higher_is_better, percent, needs_contexts, shown_digits)
        return function

    return decorate


def check_plugin_name(kind: str, name: Any, taken: tuple[str, ...]) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w-]{0,59}", name, re.ASCII)):
        raise UserError(f'a {kind} needs a name of letters, digits and _, as in @register_{kind}("my_{kind}")')
    if normal_name(name) in map(normal_name, taken):
        raise UserError(f"the {kind} name '{name}' is taken by cagl_bench; choose another")


def add_function(registry: Registry, name: str, function: Any) -> str:
    """Returns the first line of its docstring."""
    if isinstance(function, type) or not (callable(function) and hasattr(function, "__qualname__")):
        raise UserError(f"the {registry.kind} {name} must be a function; write it with def")
    registry.add(name, function)
    return (function.__doc__ or "").strip().partition("\n")[0]


def registered_metrics(reader: CodeReader | None = None) -> dict[str, Metric]:
    """Those of the plugins that are loaded already."""
    reader = reader or CodeReader()
    return {name: _DECLARED[name]._replace(code=code_of(name, reader)) for name in FUNCTIONS.loaded()}


def code_of(name: str, reader: CodeReader) -> str:
    return digest(reader.read(FUNCTIONS.get(name)).own)[:12]


def check_biases(biases: Iterable[float]) -> None:
    """Those at which `--test_bias` mixes `aligned_acc` and `conflicting_acc`."""
    for bias in biases:
        if not 0 <= bias <= 100:
            raise UserError(f"a test bias is a percentage from 0 to 100, not {bias:g}")


def find_metric(name: str, stored: Mapping[str, Metric] | None = None) -> Metric:
    """A loaded plugin speaks for its metric, and otherwise what was `stored` with the runs."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    stored = stored or {}
    if name not in stored:
        load_installed_plugins()
    if name in FUNCTIONS.loaded():
        return _DECLARED[name]._replace(code=code_of(name, CodeReader()))
    if name not in stored:
        raise unknown_name("metric", name, [*BUILT_IN, *FUNCTIONS.loaded(), *stored])
    return stored[name]
