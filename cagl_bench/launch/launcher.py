"""The one launcher: plan, record the plan, and run or submit what is missing."""

import dataclasses
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from joblib import cpu_count

from ..code.reader import LIVE, REASSIGNED
from ..errors import UserError, describe
from ..loading.carrying import Carried
from ..loading.run_plugins import PluginReader, edited_since_import
from ..messages import say
from ..protocol.selection import RULES
from ..results.loading import Results, Run, load_folders
from ..store.exports import is_export
from ..store.plan import Cell, StoredPlan, sweep_lock
from ..store.run_folder import RunFolder
from ..store.spec import RunSpec
from ..training.process import available_devices
from .adoption import Sources
from .executors.inline import Inline
from .executors.local import Pool
from .executors.slurm import arrays, scheduler, waiting
from .executors.slurm.remarks import remarks
from .order import Execution, Order
from .plan import Plan, make_plan
from .request import SweepRequest
from .scoring import check_names, settle_scoring
from .search import Search
from .single import check_folder, into_own_folder
from .status import Standing, summary, survey
from .stopping import StopFlag, stop_on
from .submissions import local_submission

SECONDS_BETWEEN_LOOKS = 0.15


@dataclass(frozen=True)
class Launched:
    """Where a sweep stands when its launcher returns."""

    root: Path
    plan: Plan
    standings: dict[str, Standing]
    stopped: bool = False
    signal: int | None = None
    """The one that stopped it, unless `sweep cancel` did."""
    preview: str | None = None
    """What the dummy launcher would have done."""

    @property
    def states(self) -> set[str]:
        return {standing.state for standing in self.standings.values()}

    def results(self) -> Results:
        """All that the folder holds, unless a later launch has superseded some of this one's cells."""
        ours = self.plan.manifest
        if self.preview is None:
            stored = {cell.key: cell for cell in StoredPlan.read(self.root).cells}
            lost = [cell for cell in ours.cells if cell.key not in stored or not _holds(stored[cell.key], cell)]
            if not lost:
                return load_folders([self.root])
            say(f"a later launch into {self.root} has superseded {lost[0]}; these are this launch's own results")
        cells = [(cell, [Run(run, self.root) for run in cell.runs]) for cell in ours.cells]
        return Results(ours.name, cells, ours.skipped)


def _holds(cell: Cell, other: Cell) -> bool:
    return set(other.runs) <= set(cell.runs)


def launch_sweep(order: Order) -> Launched:
    root, launcher = order.root, order.execution.command_launcher
    if launcher == "slurm":
        scheduler.require_slurm()
        arrays.check_output_dir(root)
        arrays.check_signal()
    elif launcher != "dummy":
        worker_devices(order.execution)  # a missing GPU is named before any data is prepared
    if is_export(root):
        raise UserError(
            f"{root} holds an export, which keeps no run folders to go on from; choose another --output_dir"
        )
    sources = Sources(PluginReader(for_workers=launcher != "inline"), root)
    plan, order = _planned(order, sources)
    for item in plan.manifest.skipped:
        say(f"skipping {item.row} on {item.table}: {item.reason}")
    for remark in remarks(order) if launcher in ("slurm", "dummy") else ():
        say(remark)
    if launcher == "dummy":
        standings = survey(root, plan.specs, tolerate_silence=True)
        return Launched(root, plan, standings, preview=_preview(order, plan, standings))

    root.mkdir(parents=True, exist_ok=True)
    if order.request.halving or order.request.reseed:
        stopped = _carry_out_in_rounds(order, plan, sources)
    else:
        stopped = _carry_out(order, plan, sources, plan.specs)
    return stopped or Launched(root, plan, survey(root, plan.specs, tolerate_silence=True))


def _carry_out_in_rounds(order: Order, plan: Plan, sources: Sources) -> Launched | None:
    root = order.root
    with sweep_lock(root):
        _record(order, plan, sources)
    if order.execution.command_launcher == "slurm" and not order.execution.wait:
        say("this search goes in rounds, so the launcher waits for each; if it is ended, launch again to go on")
        order = dataclasses.replace(order, execution=dataclasses.replace(order.execution, wait=True))
    with local_submission(root, []) as claim:  # through it, `cancel` reaches the search between two rounds
        for specs in filter(None, Search(root, plan, order.request, order.execution.retry_failed).rounds()):
            if claim.file(root, "cancel").exists():
                break
            if stopped := _carry_out(order, plan, sources, specs):
                return stopped
        if claim.file(root, "cancel").exists():
            return _stopped(root, plan)
    return None


def _carry_out(order: Order, plan: Plan, sources: Sources, specs: Mapping[str, RunSpec]) -> Launched | None:
    """Run or submit what is missing of these runs. It returns something only if it was told to stop."""
    root, launcher = order.root, order.execution.command_launcher
    with ExitStack() as claim:
        with sweep_lock(root):
            standings = survey(root, specs)
            _record(order, plan, sources)
            missing = _runs_to_do(order, standings)
            if launcher == "slurm":
                tasks = arrays.pack({path: plan.pixels[path] for path in missing}, order.slurm)
                submitter = arrays.Submitter(root, specs, tasks, order.slurm, order.settings)
                submitter.submit()
            else:
                cancel_file = claim.enter_context(local_submission(root, missing)).file(root, "cancel")
        if launcher == "slurm":
            if submitter.waiting and not order.execution.wait:
                raise submitter.refusal()
            waiting.submit_as_room_frees(submitter, list(specs))
        else:
            with stop_on(signal.SIGINT, signal.SIGTERM) as stop:
                executor = _executor(order, {path: specs[path] for path in missing})
                if len(executor.run(_throttled(stop, cancel_file))) < len(missing):
                    return _stopped(root, plan, stop.signal)
    if order.execution.wait:
        waiting.wait_for(root, list(specs))
    return None


def _stopped(root: Path, plan: Plan, by_signal: int | None = None) -> Launched:
    say("stopped and saved; launch again to resume")
    return Launched(root, plan, {}, stopped=True, signal=by_signal)


def _throttled(stop: StopFlag, cancel_file: Path) -> Callable[[], bool]:
    """An inline run asks at every step, which is too often for a network file system."""
    looked_at, is_cancelled = time.monotonic(), False

    def should_stop() -> bool:
        nonlocal looked_at, is_cancelled
        if time.monotonic() - looked_at > SECONDS_BETWEEN_LOOKS:
            looked_at, is_cancelled = time.monotonic(), is_cancelled or cancel_file.exists()
        return stop() or is_cancelled

    return should_stop


def _planned(order: Order, sources: Sources) -> tuple[Plan, Order]:
    """With the launcher made definite, and with all that its workers need."""
    request, launcher = order.request, order.execution.command_launcher
    check_names(request, order.root)
    reader = sources.reader
    trials = None if order.single_trial is None else [order.single_trial]
    try:
        plan = make_plan(request, order.hparams, order.settings.data_dir, trials, sources)
    except SystemExit as error:
        raise UserError(f"a plugin ended the program: {describe(error)}. Raise an exception instead") from None
    _check_selection(request, plan)
    scoring = settle_scoring(request, plan.manifest, order.root, reader)
    plan.plugins.update(scoring.plugins())
    hashes = (text for plugin in plan.plugins for text in reader.code(plugin).own)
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
    execution = dataclasses.replace(order.execution, command_launcher=launcher)
    plan = plan if order.single_trial is None else into_own_folder(plan)
    return plan, dataclasses.replace(order, settings=settings, execution=execution)


def _check_selection(request: SweepRequest, plan: Plan) -> None:
    """Refuse now a rule that would give no table once everything has run."""
    rule = RULES[request.selection]
    has_holdout = any(spec.holdout_fraction for spec in plan.specs.values())
    has_partners = any(run.also_held_out for cell in plan.manifest.cells for run in cell.runs)
    if ("train_val" in rule.splits and not has_holdout) or (rule.needs_partners and not has_partners):
        raise UserError(f"selection {request.selection} needs {rule.requirement}")


def worker_devices(execution: Execution) -> list[str]:
    """One for each local worker."""
    devices = available_devices("cuda" if execution.command_launcher == "multi_gpu" else execution.device)
    usual = max(1, cpu_count() // execution.threads) if devices == ["cpu"] else len(devices) * execution.runs_per_gpu
    return [devices[slot % len(devices)] for slot in range(execution.workers or usual)]


def _executor(order: Order, specs: Mapping[str, RunSpec]) -> Inline | Pool:
    if order.execution.command_launcher == "inline":
        return Inline(order.root, specs, order.settings)
    return Pool(order.root, specs, order.settings, worker_devices(order.execution))


def _record(order: Order, plan: Plan, sources: Sources) -> None:
    """Write the plan into the folder. The caller holds the sweep's lock."""
    root = order.root
    existing = StoredPlan.read(root) if StoredPlan.exists(root) else StoredPlan(plan.manifest.name)
    if order.single_trial is not None:
        check_folder(root, existing, plan)
        existing.cells = []  # it is the same run, whatever its table is called now
    merged, superseded = existing.merged(plan.manifest)
    for cell in superseded:
        say(f"the settings, data or code of {cell} changed: its earlier runs are superseded, and stay on disk")
    for cell in merged.cells:
        sources.note_edits(cell)
    merged.write(root)


def _runs_to_do(order: Order, standings: dict[str, Standing]) -> list[str]:
    root = order.root
    missing = _missing(standings, order.execution.retry_failed, share=order.execution.command_launcher != "slurm")
    _announce(root, standings, missing)
    for path in missing:
        RunFolder(root / path).forget_failure()
    return missing


def _missing(standings: dict[str, Standing], retry_failed: bool, *, share: bool) -> list[str]:
    """With `share`, also the runs of other local launchers: whichever worker locks a run first does it."""
    states = {"not launched", "interrupted", "damaged", "paused", "stopped", *(["failed"] if retry_failed else [])}
    return [
        path
        for path, standing in standings.items()
        if standing.state in states or (share and standing.state in ("running", "queued") and not standing.on_slurm)
    ]


def _announce(root: Path, standings: dict[str, Standing], missing: list[str]) -> None:
    say(f"{len(standings)} runs in {root}: {summary(standings.values())}; {len(missing)} to do")
    for path, standing in standings.items():
        if standing.state == "unreadable":
            say(f"leaving {path} alone: {standing.cause}")


def _preview(order: Order, plan: Plan, standings: dict[str, Standing]) -> str:
    missing = _missing(standings, order.execution.retry_failed, share=False)
    tasks = arrays.pack({path: plan.pixels[path] for path in missing}, order.slurm)
    lines = [f"{standing.state}: {path}" for path, standing in standings.items()]
    lines += ["", f"{len(standings)} runs: {summary(standings.values())}. On Slurm: {len(tasks)} tasks."]
    try:
        arrays.check_output_dir(order.root)
        options = order.slurm.for_threads(order.settings.threads)
        lines += ["", arrays.sbatch_script(order.root, len(tasks), options, order.settings.device)] if tasks else []
    except UserError as refusal:
        lines += ["", f"There is no sbatch script: {refusal}"]
    return "\n".join(lines)
