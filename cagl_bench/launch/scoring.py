"""Settling what a launch records and selects by: its flags, then what its folder remembers, then the data set's."""

from pathlib import Path

from ..code.installed import load_installed_plugins
from ..errors import UserError
from ..loading.run_plugins import PluginReader
from ..protocol.metric_catalogue import find_metric, registered_metrics
from ..protocol.selection import check_rule, find_rule
from ..results.recorded_metrics import stored_metrics
from ..store.plan import StoredPlan
from ..training.scoring import Scoring
from .request import SweepRequest


def check_names(request: SweepRequest, root: Path) -> None:
    """Before any data is prepared."""
    if not find_rule(request.selection).uses_every_draw and request.halving:
        raise UserError(f"--selection {request.selection} compares no draws, so drop --halving or use another rule")
    if request.select_by:
        check_rule(request.selection, request.select_by)
    for name in filter(None, (request.metric, request.select_by)):
        find_metric(name, stored_metrics(_stored(root).cells))


def settle_scoring(request: SweepRequest, manifest: StoredPlan, root: Path, reader: PluginReader) -> Scoring:
    """Writes it into the manifest too."""
    load_installed_plugins()
    metrics, stored = registered_metrics(reader), _stored(root)
    flags = {key: name for key in ("metric", "select_by") if (name := getattr(request, key))}
    manifest.asked = stored.asked | flags
    manifest.impose({name: metric._asdict() for name, metric in metrics.items()})
    for name in sorted({name for cell in manifest.cells for name in (cell.metric, cell.select_by) if name}):
        find_metric(name)  # new runs must record it, so its plugin must be loaded
    sight = find_rule(request.selection).sight
    rules = {request.selection: sight} if sight else {}
    return Scoring(manifest.asked.get("select_by", ""), metrics, rules, request.selection)


def _stored(root: Path) -> StoredPlan:
    return StoredPlan.read(root) if StoredPlan.exists(root) else StoredPlan("")
