"""Train one algorithm on one data set setting, in this process. Run it again to resume."""

import argparse
import signal
import sys
from collections.abc import Sequence

from ..errors import UserError
from ..launch.progress import Progress
from ..launch.request import Request, with_values
from ..launch.stopping import stop_on
from ..messages import say
from ..results.loading import load_folders
from ..results.report import report
from ..results.scores import View
from ..store.plan import FILE_NAME, StoredPlan
from ..store.run_folder import RunFolder
from . import flags
from .cli import Parser, exit_code, user_path


def _parser() -> Parser:
    parser = Parser(prog="python -m cagl_bench.train", description=__doc__)
    parser.add_argument("--dataset", required=True, metavar="NAME[:OPTION=VALUE,...]")
    parser.add_argument("--algorithm", default="ERM")
    parser.add_argument("--output_dir", type=user_path, default="train_output", help="the run's own folder")
    parser.add_argument("--trial_seed", type=int, default=0, help="the trial: its splits and its initialisation")
    parser.add_argument("--hparams_seed", type=int, default=0, help="the draw; 0 is the defaults")
    flags.add_run_flags(parser)
    return parser


def _plan_one(args: argparse.Namespace) -> Request:
    from ..plugin.dataset import expand_dataset

    text = flags.with_test_envs(args.dataset, args)
    if len(datasets := expand_dataset(text, args.data_dir)) > 1:
        example = f"{datasets[0].name}:{datasets[0].setting_option}={datasets[0].setting}"
        raise UserError(f"'{text}' stands for {len(datasets)} settings; name one, as in {example}")
    draws = {"n_hparams_from": args.hparams_seed, "n_hparams": args.hparams_seed + 1}
    return with_values(
        Request("train", datasets=(text,), algorithms=(args.algorithm,)),
        {**flags.given(args, flags.PROTOCOL_FLAGS), **draws},
    )


def _train(argv: Sequence[str] | None) -> int:
    args = _parser().parse_args(argv)
    from ..launch.plan import make_plan
    from ..training.process import prepare_process
    from ..training.run import Runner

    settings = prepare_process(flags.worker_settings(args))
    plan = make_plan(_plan_one(args), args.hparams, settings.data_dir, trials=[args.trial_seed])
    (spec,), (cell,), folder = plan.specs.values(), plan.manifest.cells, RunFolder(args.output_dir)
    cell.runs = [cell.runs[0]._replace(path=".")]
    if (folder.path / FILE_NAME).exists():
        if [(old.signature, old.runs) for old in StoredPlan.read(folder.path).cells] != [(cell.signature, cell.runs)]:
            raise UserError(f"{folder.path} holds a sweep, or a run with other settings; choose another --output_dir")
    elif (folder.path / "results.jsonl").exists():
        raise UserError(f"{folder.path} already holds results; choose another --output_dir")
    else:
        folder.path.mkdir(parents=True, exist_ok=True)
        plan.manifest.write(folder.path)
    if args.retry_failed:
        folder.failure.unlink(missing_ok=True)

    progress = Progress(1)
    with stop_on(signal.SIGINT, signal.SIGTERM) as stop:
        outcome = Runner(settings, stop, lambda done, total: progress.update(0, spec.path, done, total))(
            spec, folder.path
        )
    progress.close()
    if outcome.name == "busy":
        raise UserError(f"another process is training in {folder.path}; wait for it, or choose another --output_dir")
    if outcome.name == "interrupted":
        say("stopped and saved; run the same command to resume")
        return stop.exit_code
    if outcome.name == "failed":
        say(f"failed: {outcome.cause}. See {folder.failure}; --retry_failed runs it again")
        return 1
    sys.stdout.write(report(load_folders([folder.path]), View()))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _train(argv))
