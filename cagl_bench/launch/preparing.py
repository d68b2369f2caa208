"""From an order to a plan that its workers can carry out, and the record of that plan in the sweep's folder."""

import dataclasses
from pathlib import Path

from ..code.installed import load_installed_plugins
from ..code.outside import REASSIGNED
from ..code.reader import LIVE
from ..errors import UserError, describe
from ..loading.carrying import Carried
from ..loading.plugin_files import PluginFile
from ..loading.run_plugins import PluginReader, edited_since_import
from ..messages import say
from ..protocol.metric_catalogue import find_metric, registered_metrics
from ..protocol.selection import RULES, check_rule, find_rule
from ..results.recorded_metrics import stored_metrics
from ..store.plan import FILE_NAME, Cell, StoredPlan, sweep_lock
from ..store.run_folder import RunFolder
from ..store.sweep_files import keep_plugin
from ..training.scoring import Scoring
from .cells import Plan
from .order import LaunchOrder
from .plan import make_plan
from .request import SweepRequest
from .run_sources import Sources

HERE = "."
"""The path of a single run, which has the output folder to itself."""


def prepare(order: LaunchOrder, sources: Sources) -> tuple[Plan, LaunchOrder]:
    """The order comes back with the launcher made definite, and with all that its workers need."""
    request, reader, stored = order.request, sources.reader, _stored_plan(order.root)
    _check_names(request, stored)
    trials = None if order.single_trial is None else [order.single_trial]
    try:
        plan = make_plan(request, order.hparams, order.settings.data_dir, trials, sources)
    except SystemExit as error:
        raise UserError(f"a plugin ended the program: {describe(error)}. Raise an exception instead") from None
    _check_selection(request, plan)
    scoring = _settle_scoring(request, plan.manifest, stored, reader)
    plan.plugins.update(scoring.plugins())
    hashes = (text for plugin in plan.plugins for text in reader.code(plugin).own)
    launcher = order.command_launcher
    launcher = launcher or ("inline" if any(text.startswith((LIVE, REASSIGNED)) for text in hashes) else "local")
    settings = dataclasses.replace(order.settings, scoring=scoring)
    for path in edited_since_import(plan.plugins):
        fix = "reload it with importlib.reload, or start Python again"
        if launcher == "inline":
            raise UserError(
                f"{path} has changed since it was imported, so this process would train its old code; {fix}"
            )
        say(f"{path} has changed since it was imported: workers run the new code with the old defaults; {fix}")
    if launcher not in ("inline", "dummy"):
        files = filter(None, (plugin.source for plugin in sorted(plan.plugins)))
        plugins = tuple(dict.fromkeys([*settings.plugins, *files]))
        settings = dataclasses.replace(settings, plugins=plugins, carried=Carried.of(sorted(plan.plugins), reader))
    if len({(spec.fingerprint, spec.algorithm, spec.trial) for spec in plan.specs.values()}) < len(plan.specs):
        settings = dataclasses.replace(settings, shared_dir=order.root / "shared")
    if order.single_trial is not None:
        (spec,), (cell,) = plan.specs.values(), plan.manifest.cells
        plan.specs, cell.runs = {HERE: spec}, [cell.runs[0]._replace(path=HERE)]
    return plan, dataclasses.replace(order, settings=settings, command_launcher=launcher)


def _stored_plan(root: Path) -> StoredPlan:
    return StoredPlan.read(root) if (root / FILE_NAME).exists() else StoredPlan("")


def _check_names(request: SweepRequest, stored: StoredPlan) -> None:
    """Before any data is prepared."""
    if not find_rule(request.selection).uses_every_draw and request.halving:
        raise UserError(f"--selection {request.selection} compares no draws, so drop --halving or use another rule")
    if request.select_by:
        check_rule(request.selection, request.select_by)
    for name in filter(None, (request.metric, request.select_by)):
        find_metric(name, stored_metrics(stored.cells))


def _check_selection(request: SweepRequest, plan: Plan) -> None:
    """Refuse now a rule that would give no table once everything has run."""
    rule = RULES[request.selection]
    has_holdout = any(spec.holdout_fraction for spec in plan.specs.values())
    has_partners = any(run.also_held_out for cell in plan.manifest.cells for run in cell.runs)
    if ("train_val" in rule.splits and not has_holdout) or (rule.needs_partners and not has_partners):
        raise UserError(f"selection {request.selection} needs {rule.requirement}")


def _settle_scoring(request: SweepRequest, manifest: StoredPlan, stored: StoredPlan, reader: PluginReader) -> Scoring:
    """What runs record and select by: the flags, then what the folder remembers, then the data set's own."""
    load_installed_plugins()
    metrics = registered_metrics(reader)
    flags = {"metric": request.metric, "select_by": request.select_by}
    manifest.asked = stored.asked | {key: name for key, name in flags.items() if name}
    manifest.impose({name: metric._asdict() for name, metric in metrics.items()})
    for name in sorted({name for cell in manifest.cells for name in (cell.metric, cell.select_by) if name}):
        find_metric(name)  # new runs must record it, so its plugin must be loaded
    sight = find_rule(request.selection).sight
    rules = {request.selection: sight} if sight else {}
    return Scoring(manifest.asked.get("select_by", ""), metrics, rules, request.selection)


def record_plan(order: LaunchOrder, plan: Plan, sources: Sources) -> None:
    order.root.mkdir(parents=True, exist_ok=True)
    with sweep_lock(order.root):
        existing = _stored_plan(order.root)
        if order.single_trial is not None:
            _check_single_folder(order.root, existing, plan)
            existing.cells = []  # it is the same run, whatever its table is called now
        kept = [
            keep_plugin(order.root, file.sources) for file in order.settings.plugins if isinstance(file, PluginFile)
        ]
        for asked in (asked for cell in plan.manifest.cells for asked in cell.asked):
            asked["plugins"] = kept
        merged, superseded = existing.merged(plan.manifest)
        for cell in superseded:
            say(f"the settings, data or code of {cell} changed: its earlier runs are superseded, and stay on disk")
        for cell in merged.cells:
            sources.note_edits(cell)
            for asked in cell.asked:
                asked["protocol"] |= merged.asked
        merged.write(order.root)


def _check_single_folder(root: Path, existing: StoredPlan, plan: Plan) -> None:
    """Refuse a folder in which a single run would take another's place."""
    folder, (cell,) = RunFolder(root), plan.manifest.cells
    if not existing.cells:
        for name in folder.own_names():
            if (root / name).exists():
                raise UserError(f"{root} already holds {name}, which a run would replace; choose another --output_dir")
    elif [old.runs for old in existing.cells] != [cell.runs] or not _is_same_run(existing.cells[0], folder, plan):
        raise UserError(f"{root} holds a sweep, or a run with other settings or code; choose another --output_dir")
    if folder.is_live():
        raise UserError(f"another process is training in {root}; wait for it, or choose another --output_dir")


def _is_same_run(old: Cell, folder: RunFolder, plan: Plan) -> bool:
    try:
        return folder.description()["identity"] == plan.specs[HERE].identity
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return old.matches(plan.manifest.cells[0])
