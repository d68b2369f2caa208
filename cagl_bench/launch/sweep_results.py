"""What a launch returns."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..messages import say
from ..protocol.metric_catalogue import USUAL
from ..report.additions import Additions, sections
from ..report.formats import as_html
from ..report.printing import report
from ..results.loading import read_sweep
from ..results.pooling import pooled
from ..results.runs import Results, Run
from ..results.scores import TableView
from ..results.tables import build_views
from ..store.plan import StoredPlan
from .order import LaunchOrder
from .status import survey
from .stopping import StopFlag

if TYPE_CHECKING:
    import pandas as pd

    from ..report.charts.api import Charts


class SweepResults:
    """Printing it gives the tables, and a notebook shows them as HTML."""

    def __init__(self, order: LaunchOrder, plan: StoredPlan, stop: StopFlag | None = None, preview: str = "") -> None:
        """`stop` is what ended the launch early, and `preview` what the dummy launcher would have done."""
        self.output_dir: Path = order.root
        self.stop, self.preview = stop, preview
        self.states = {run.state for run in survey(order.root, plan.run_paths(), tolerate_silence=True).values()}
        self._view, self._additions = TableView(order.request.selection), Additions(test_bias=order.request.test_bias)
        self._results = _own_results(order.root, plan) if preview else _results_in(order.root, plan)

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
        return self.preview or self.table().removesuffix("\n")

    def _repr_html_(self) -> str | None:
        if self.preview:
            return None
        parts = sections(build_views(self._results, self._additions.views(self._view)), self._view, self._additions)
        return "\n".join(as_html(sheet) for part in parts for sheet in part.sheets.values())


def _results_in(root: Path, plan: StoredPlan) -> Results:
    """All that the folder holds, unless a later launch has superseded some of this one's cells."""
    stored = {cell.key: set(cell.runs) for cell in StoredPlan.read(root).cells}
    for cell in plan.cells:
        if not stored.get(cell.key, set()).issuperset(cell.runs):
            say(f"a later launch into {root} has superseded {cell}; these are this launch's own results")
            return _own_results(root, plan)
    return pooled([(root, read_sweep(root))])


def _own_results(root: Path, plan: StoredPlan) -> Results:
    cells = [(cell, [Run(run, root) for run in cell.runs]) for cell in plan.cells]
    return pooled([(root, Results(plan.name, cells, plan.skipped))])
