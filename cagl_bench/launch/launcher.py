"""The one launcher: plan, record the plan, and run or submit what is missing."""

import dataclasses
import signal
from collections.abc import Iterable, Mapping

from ..errors import UserError
from ..loading.run_plugins import PluginReader
from ..messages import say
from ..store.exports import is_export
from ..store.plan import sweep_lock
from ..store.run_folder import RunFolder
from ..store.spec import RunSpec
from .executors.inline import train_here
from .executors.local import WorkerPool, worker_devices
from .executors.slurm import arrays, environment, waiting
from .order import LaunchOrder
from .plan import Plan
from .preparing import prepare, record_plan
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
            if not _train(order, missing, stop):
                return False
        claim.hold([])
    return waiting.follow(submitter)  # a local launcher's --wait is for the jobs of an earlier launch


def _train(order: LaunchOrder, specs: Mapping[str, RunSpec], stop: StopFlag) -> bool:
    if order.command_launcher == "inline":
        return train_here(order.root, specs, order.settings, stop)
    return WorkerPool(order, specs).run(stop)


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
