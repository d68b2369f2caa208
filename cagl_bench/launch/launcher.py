"""The one launcher: plan, record the plan, and run or submit what is missing."""

import dataclasses
import os
import signal
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ..code.reader import lives_in_memory
from ..errors import UserError
from ..loading.run_plugins import PluginReader
from ..messages import say
from ..plugin.algorithm import Algorithm, register_algorithm
from ..plugin.dataset import Dataset, register_dataset
from ..plugin.registry import ALGORITHMS, DATASETS
from ..store.exports import is_export
from ..store.plan import sweep_lock
from ..store.run_folder import RunFolder
from ..store.spec import RunSpec
from .cells import Plan
from .executors.inline import train_here
from .executors.local import WorkerPool, worker_devices
from .executors.slurm import arrays, environment
from .order import LaunchOrder, make_order
from .preparing import prepare, record_plan
from .request import listed
from .run_sources import Sources
from .search import SearchRounds
from .status import RunStanding, summary, survey
from .stopping import StopFlag, handling
from .submissions import Submission, local_submission
from .sweep_results import SweepResults


def launch_sweep(order: LaunchOrder) -> SweepResults:
    root, launcher = order.root, order.command_launcher
    if launcher == "slurm":
        arrays.check_can_submit(root)
    elif launcher != "dummy":
        worker_devices(order)  # a missing GPU is named before any data is prepared
    if is_export(root):
        raise UserError(
            f"{root} holds an export, which keeps no run folders to go on from; choose another --output_dir"
        )
    sources = Sources(PluginReader(for_workers=launcher != "inline"), root)
    plan, order = prepare(order, sources)
    for item in plan.manifest.skipped:
        say(f"skipping {item.row} on {item.table}: {item.reason}")
    for remark in environment.remarks(order) if launcher in ("slurm", "dummy") else ():
        say(remark)
    if launcher == "dummy":
        return SweepResults(order, plan.manifest, preview=_preview(order, plan))

    record_plan(order, plan, sources)
    rounds: Iterable[Mapping[str, RunSpec]] = [plan.specs]
    if order.request.halving or order.request.reseed:
        rounds = filter(None, SearchRounds(root, plan, order.request, order.retry_failed).rounds())
        if launcher == "slurm" and not order.wait:
            say("this search goes in rounds, so the launcher waits for each; if it is ended, launch again to go on")
            order = dataclasses.replace(order, wait=True)
    with local_submission(root, []) as claim:
        stop = StopFlag(claim.is_cancelled)
        for specs in rounds:
            if order.request.reseed:  # its fresh runs join the plan
                record_plan(order, plan, sources)
            if claim.is_cancelled() or not _carry_out(order, plan, specs, claim, stop):
                say("stopped and saved; launch again to resume")
                return SweepResults(order, plan.manifest, stop)
    return SweepResults(order, plan.manifest)


def _carry_out(order: LaunchOrder, plan: Plan, specs: Mapping[str, RunSpec], claim: Submission, stop: StopFlag) -> bool:
    """Run or submit what is missing of these runs. Returns False if it was told to stop."""
    on_slurm = order.command_launcher == "slurm"
    with sweep_lock(order.root):
        missing = {path: specs[path] for path in _runs_to_do(order, specs)}
        claim.hold(list(missing))
        tasks = arrays.pack(list(missing), plan.pixels, order.slurm) if on_slurm else []
        submitter = arrays.ArraySubmitter(order, specs, tasks, claim)
        submitter.submit()
    if not on_slurm:
        # A handler may run in the middle of an optimiser step, so it only sets the flag.
        with handling(stop.set, signal.SIGINT, signal.SIGTERM):
            if order.command_launcher == "inline":
                have_ended = train_here(order.root, missing, order.settings, stop)
            else:
                have_ended = WorkerPool(order, missing).run(stop)
        if not have_ended:
            return False
        claim.hold([])
    return arrays.follow(submitter)  # a local launcher's --wait is for the jobs of an earlier launch


def _runs_to_do(order: LaunchOrder, paths: Iterable[str]) -> list[str]:
    standings = survey(order.root, paths)
    missing = _missing(order, standings)
    say(f"{len(standings)} runs in {order.root}: {summary(standings.values())}; {len(missing)} to do")
    for path, standing in standings.items():
        if standing.state == "unreadable":
            say(f"leaving {path} alone: {standing.cause}")
    for path in missing:
        RunFolder(order.root / path).forget_failure()
    return missing


def _missing(order: LaunchOrder, standings: dict[str, RunStanding]) -> list[str]:
    states = {"not launched", "interrupted", "damaged", "paused", "stopped"}
    if order.retry_failed:
        states.add("failed")
    if order.command_launcher not in ("slurm", "dummy"):  # whichever local launcher's worker locks a run first does it
        states |= {"running", "queued"}
    return [
        path
        for path, standing in standings.items()
        if standing.state in states and (standing.state == "failed" or not standing.on_slurm)
    ]


def _preview(order: LaunchOrder, plan: Plan) -> str:
    standings = survey(order.root, plan.specs, tolerate_silence=True)
    tasks = arrays.pack(_missing(order, standings), plan.pixels, order.slurm)
    lines = [f"{standing.state}: {path}" for path, standing in standings.items()]
    lines += ["", f"{len(standings)} runs: {summary(standings.values())}. On Slurm: {len(tasks)} tasks."]
    try:
        lines += ["", arrays.sbatch_script(order, len(tasks))] if tasks else []
    except UserError as refusal:
        lines += ["", f"There is no sbatch script: {refusal}"]
    return "\n".join(lines)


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
    results = launch_sweep(make_order(None if sweep is None else os.fspath(sweep), flags))
    if results.stop and results.stop.signal:  # now that the runs are saved, it does what it would have done
        signal.raise_signal(results.stop.signal)
    return results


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
    earlier = registry.find(name)
    if earlier and lives_in_memory(earlier):
        registry.forget(name)
    register(name)(item)
    return name
