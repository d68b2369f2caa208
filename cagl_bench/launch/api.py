"""`run_sweep`: the launcher for scripts and notebooks."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..code.reader import lives_in_memory
from ..errors import UserError
from ..plugin.algorithm import Algorithm, register_algorithm
from ..plugin.dataset import Dataset, register_dataset
from ..plugin.registry import ALGORITHMS, DATASETS
from ..protocol.metric_catalogue import USUAL
from ..report.additions import Additions, sections
from ..report.formats import as_html
from ..report.printing import report
from ..results.scores import TableView
from ..results.tables import build_views
from .launcher import Launched, launch_sweep
from .order import listed, make_order
from .request import SweepRequest

if TYPE_CHECKING:
    import pandas as pd

    from ..report.charts.api import Charts


class SweepResults:
    """Printing it gives the tables, and a notebook shows them as HTML."""

    def __init__(self, launched: Launched, request: SweepRequest) -> None:
        self.output_dir: Path = launched.root
        self._results, self._preview = launched.results(), launched.preview
        self._view, self._additions = TableView(request.selection), Additions(test_bias=request.test_bias)

    def frame(self, selection: str | None = "", select_by: str = USUAL) -> "pd.DataFrame":
        """As `load_results`, by default under the sweep's own selection rule."""
        from ..results.frame import results_frame

        return results_frame(self._results, self._view.selection if selection == "" else selection, select_by)

    def charts(self) -> "Charts":
        """As `load_charts`, under the sweep's own selection rule."""
        from ..report.charts.api import Charts

        return Charts(self._results, self._view)

    def table(self, format: str = "text") -> str:
        """As `collect_results --format`."""
        return report(self._results, self._view, format, self._additions)

    def __repr__(self) -> str:
        return self._preview or self.table().removesuffix("\n")

    def _repr_html_(self) -> str | None:
        if self._preview:
            return None
        parts = sections(build_views(self._results, self._additions.views(self._view)), self._view, self._additions)
        return "\n".join(as_html(sheet) for part in parts for sheet in part.sheets())


def run_sweep(sweep: str | os.PathLike[str] | None = None, **flags: Any) -> SweepResults:
    """Run what is missing of a sweep, and return its results.

    `sweep` is a built-in sweep's name or a sweep file. The keywords are the flags of `sweep launch` and the keys of a
    sweep file. `algorithms` and `datasets` take classes as well as names.
    """
    _follow_redefinitions()
    classes: dict[tuple[type, str], type] = {}
    for key, base in (("algorithms", Algorithm), ("datasets", Dataset)):
        if flags.get(key) is not None:
            flags[key] = [_name(item, base, classes) for item in listed(flags[key])]
    if flags.get("variants") is not None:
        flags["variants"] = [
            item | {"algorithm": _name(item.get("algorithm", ""), Algorithm, classes)}
            if isinstance(item, dict)
            else item
            for item in listed(flags["variants"])
        ]
    order = make_order(None if sweep is None else os.fspath(sweep), flags)
    launched = launch_sweep(order)
    if launched.signal:  # now that the runs are saved, it does what it would have done
        signal.raise_signal(launched.signal)
    return SweepResults(launched, order.request)


def _follow_redefinitions() -> None:
    """The name of a class that has since been defined again, with no decorator, now stands for the new one."""
    for registry, register, base in (
        (ALGORITHMS, register_algorithm, Algorithm),
        (DATASETS, register_dataset, Dataset),
    ):
        for name, old in registry.all().items():
            new = getattr(sys.modules.get(old.__module__), old.__qualname__, old)
            if new is not old and isinstance(new, type) and issubclass(new, base) and _own_name(new) == name:
                registry.forget(name)
                register(name)(new)


def _own_name(cls: type) -> str:
    """An inherited name would put its score under its parent's."""
    return vars(cls).get("name", cls.__name__)


def _name(item: Any, base: type, classes: dict[tuple[type, str], type]) -> str:
    """A class is registered, again if it was before, so that its name means this very class."""
    if isinstance(item, str):
        return item
    if not (isinstance(item, type) and issubclass(item, base)):
        raise UserError(f"{item!r} is neither a name nor a subclass of cagl_bench.{base.__name__}")
    name = _own_name(item)
    if classes.setdefault((base, name), item) is not item:
        raise UserError(f'two different classes are called {name}; give each its own, as in `name = "{name}2"`')
    registry, register = (ALGORITHMS, register_algorithm) if base is Algorithm else (DATASETS, register_dataset)
    if (earlier := registry.find(name)) and lives_in_memory(earlier):
        registry.forget(name)
    register(name)(item)
    return name
