"""`sweep launch`: plan, record the plan, run or submit what is missing, and print the tables."""

import argparse
import dataclasses
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from joblib import cpu_count

from ..errors import UserError
from ..launch.plan import Plan, make_plan
from ..launch.pool import Pool
from ..launch.request import Request, read_sweep, with_values
from ..launch.slurm import arrays as slurm
from ..launch.slurm import scheduler
from ..launch.slurm.options import SlurmOptions
from ..launch.status import Standing, summary, survey
from ..launch.stopping import stop_on
from ..launch.submissions import local_submission
from ..messages import say
from ..plugin.algorithm import get_algorithm_class
from ..plugin.dataset import parse_dataset
from ..protocol.selection import RULES
from ..results.additions import Additions
from ..results.loading import load_folders
from ..results.report import report
from ..results.scores import View
from ..store.plan import FILE_NAME, StoredPlan, sweep_lock
from ..store.run_folder import RunFolder
from ..training.process import available_devices
from ..training.settings import WorkerSettings
from . import flags
from .cli import user_path
from .slurm_flags import slurm_options

_REQUEST_FLAGS = (*flags.PROTOCOL_FLAGS, "n_hparams", "n_hparams_from", "n_trials", "leave_one_out", "selection")


def launch(args: argparse.Namespace) -> int:
    request = read_sweep(args.sweep or "quick") if args.sweep or not args.datasets else Request()
    settings = flags.worker_settings(args, request.plugins)
    request = _with_flags(request, args)
    options = slurm_options(request.slurm, args)
    root = args.output_dir or user_path(f"runs/{request.name}")
    on_slurm = args.command_launcher == "slurm"
    if on_slurm:
        scheduler.require_slurm()
        slurm.check_output_dir(root)
    devices = [] if args.command_launcher in ("slurm", "dummy") else _worker_devices(args)
    if devices and (unused := flags.given(args, [f"slurm_{name}" for name in vars(options)])):
        raise UserError(f"--{next(iter(unused))[6:]} is for Slurm; add --command_launcher slurm, or leave it out")

    plan = make_plan(request, args.hparams, settings.data_dir)
    _check_selection(request, plan)
    for item in plan.manifest.skipped:
        say(f"skipping {item.row} on {item.table}: {item.reason}")
    if args.command_launcher == "dummy":
        return _describe(plan, root, options, settings, args.retry_failed)

    if len({(spec.fingerprint, spec.algorithm, spec.trial) for spec in plan.specs.values()}) < len(plan.specs):
        settings = dataclasses.replace(settings, shared_dir=root / "shared")
    root.mkdir(parents=True, exist_ok=True)
    with ExitStack() as claim:
        with sweep_lock(root):
            standings = survey(root, plan.specs)
            _record(plan, root)
            missing = _missing(standings, args.retry_failed, share=not on_slurm)
            _announce(root, standings, missing)
            for path in missing:
                RunFolder(root / path).failure.unlink(missing_ok=True)
            if on_slurm:
                slurm.submit(
                    root, plan.specs, slurm.pack({p: plan.pixels[p] for p in missing}, options), options, settings
                )
            else:
                cancel_file = claim.enter_context(local_submission(root, missing)).file(root, "cancel")
        if not on_slurm:
            with stop_on(signal.SIGINT, signal.SIGTERM) as stop:
                pool = Pool(root, {path: plan.specs[path] for path in missing}, settings, devices)
                if len(pool.run(lambda: stop() or cancel_file.exists())) < len(missing):
                    say("stopped and saved; launch again to resume")
                    return stop.exit_code if stop() else 1
    if args.wait:
        slurm.wait_for(root, list(plan.specs))
    return _conclude(root, plan, request)


def _with_flags(request: Request, args: argparse.Namespace) -> Request:
    values = flags.given(args, _REQUEST_FLAGS)
    values["datasets"] = [flags.with_test_envs(text, args) for text in args.datasets or request.datasets]
    if args.algorithms:
        # A name picks the sweep file's variants of that name or algorithm; without any, the plain algorithm.
        values["algorithms"], values["variants"] = [], []
        listed = {get_algorithm_class(name) for name in request.algorithms}
        for name in args.algorithms:
            variants = [variant for variant in request.variants if variant.name.lower() == name.lower()]
            algorithm = None if variants else get_algorithm_class(name)
            variants = variants or [v for v in request.variants if get_algorithm_class(v.algorithm) is algorithm]
            values["variants"] += variants
            values["algorithms"] += [name] if algorithm in listed or not variants else []
    if args.datasets:
        narrowed = [(v, _narrowed(v.datasets, values["datasets"])) for v in values.get("variants", request.variants)]
        values["variants"] = [dataclasses.replace(v, datasets=own) for v, own in narrowed if own or not v.datasets]
        if narrowed and not values["variants"] and not values.get("algorithms", request.algorithms):
            raise UserError("none of this sweep's rows runs on these --datasets; name one of its own")
    return with_values(request, values)


def _narrowed(own: tuple[str, ...], asked: list[str]) -> tuple[str, ...]:
    """Those of a variant's own data sets that `--datasets` names, with the flag's options where it gives any."""
    pairs = [(mine, text) for mine in own for text in asked if parse_dataset(mine)[0] is parse_dataset(text)[0]]
    return tuple(dict.fromkeys(text if parse_dataset(text)[1] else mine for mine, text in pairs))


def _check_selection(request: Request, plan: Plan) -> None:
    """Refuse now a rule that would give no table once everything has run."""
    possible = {
        "train_val": any(spec.holdout_fraction for spec in plan.specs.values()),
        "leave_one_out": any(run.also_held_out for cell in plan.manifest.cells for run in cell.runs),
    }
    if not possible.get(request.selection, True):
        raise UserError(f"selection {request.selection} needs {RULES[request.selection].requirement}")


def _worker_devices(args: argparse.Namespace) -> list[str]:
    devices = available_devices("cuda" if args.command_launcher == "multi_gpu" else args.device)
    usual = max(1, cpu_count() // args.threads) if devices == ["cpu"] else len(devices) * args.runs_per_gpu
    return [devices[slot % len(devices)] for slot in range(args.workers or usual)]


def _record(plan: Plan, root: Path) -> None:
    existing = StoredPlan.read(root) if (root / FILE_NAME).exists() else StoredPlan(plan.manifest.name)
    merged, superseded = existing.merged(plan.manifest)
    for cell in superseded:
        say(f"the settings, data or plugin of {cell} changed: its earlier runs are superseded, and stay on disk")
    merged.write(root)


def _missing(standings: dict[str, Standing], retry_failed: bool, *, share: bool) -> list[str]:
    """With `share`, also the runs of other local launchers: whichever worker locks a run first does it."""
    states = {"not launched", "interrupted", "damaged", *(["failed"] if retry_failed else [])}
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


def _describe(plan: Plan, root: Path, options: SlurmOptions, settings: WorkerSettings, retry_failed: bool) -> int:
    standings = survey(root, plan.specs, tolerate_silence=True)
    tasks = slurm.pack({path: plan.pixels[path] for path in _missing(standings, retry_failed, share=False)}, options)
    for path, standing in standings.items():
        print(f"{standing.state}: {path}")
    print(f"\n{len(standings)} runs: {summary(standings.values())}. On Slurm: {len(tasks)} tasks.")
    if tasks:
        print("\n" + slurm.sbatch_script(root, len(tasks), options, settings.device))
    return 0


def _conclude(root: Path, plan: Plan, request: Request) -> int:
    states = {standing.state for standing in survey(root, plan.specs, tolerate_silence=True).values()}
    if states & {"queued", "running", "unknown"}:
        say(f"follow it with: python -m cagl_bench.sweep status --output_dir {root}")
        return int("failed" in states)
    sys.stdout.write(
        report(load_folders([root]), View(request.selection), additions=Additions(test_bias=request.test_bias))
    )
    if "failed" in states:
        say("some runs failed; `sweep status` shows their logs, and --retry_failed runs them again")
    return int(states != {"done"})
