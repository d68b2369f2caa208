"""Runs per hour of whole sweeps on Colored MNIST at 99: the launcher against conventional.py, start-up included.

The sides run one after another, as new processes, with the same number of processes at a time.
"""

import argparse
import functools
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from processes import COLORED_MNIST, LAUNCH, prepare_data, run_all
from tabulate import tabulate

from cagl_bench.results.frame import load_results
from cagl_bench.sources.folders import default_data_dir

ALGORITHMS, SIDES = ("ERM", "IRMCon-IPW"), ("cagl-bench", "conventional")
STEPS_PER_EPOCH = 60_000 / 256
HEADER = ("", "runs an hour", "wall s", "CPU s a run", "test accuracy", "cagl-bench's speed-up", "in CPU time")


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    accuracies: list[float]


def time_launcher(args: argparse.Namespace, algorithm: str, flags: tuple[str, ...] = ()) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        command = [*LAUNCH, "--datasets", COLORED_MNIST, "--algorithms", algorithm, "--n_trials", args.runs]
        command += ["--workers", args.workers, "--device", args.device, "--data_dir", args.data_dir, *flags]
        command += ["--cuda_graphs"] if args.cuda_graphs else []
        if args.epochs:
            command += ["--steps", round(args.epochs * STEPS_PER_EPOCH)]
            command += ["--checkpoint_freq", round(5 * STEPS_PER_EPOCH)]
        started = time.perf_counter()
        (finished,) = run_all([[*command, "--output_dir", folder]], 1)
        return Measured(time.perf_counter() - started, finished.cpu_seconds, load_results(folder).acc.tolist())


def time_script(words: list[str], args: argparse.Namespace, algorithm: str) -> Measured:
    """A command that does one run, started once for each."""
    commands = [
        [word.replace("{algorithm}", algorithm).replace("{run}", str(run)) for word in words]
        for run in range(args.runs)
    ]
    started = time.perf_counter()
    runs = run_all(commands, args.workers)
    seconds = time.perf_counter() - started
    accuracies = [float(text) for run in runs for text in re.findall(r"test accuracy: ([\d.]+)", run.output)[-1:]]
    return Measured(seconds, sum(run.cpu_seconds for run in runs), accuracies)


def conventional_command(args: argparse.Namespace) -> list[str]:
    words = [sys.executable, Path(__file__).with_name("conventional.py"), "{algorithm}", "--seed", "{run}"]
    words += ["--device", args.device, "--data_dir", args.data_dir, "--loader_workers", args.loader_workers]
    return [str(word) for word in (*words, *(("--epochs", args.epochs) if args.epochs else ()))]


def table(results: dict[str, Measured], runs: int) -> str:
    ours, rows = results.get("cagl-bench"), []
    for name, (seconds, cpu_seconds, accuracies) in results.items():
        accuracy = statistics.mean(accuracies) if accuracies else None
        ratios = (seconds / ours.seconds, cpu_seconds / ours.cpu_seconds) if ours else (None, None)
        rows.append((name, 3600 * runs / seconds, seconds, cpu_seconds / runs, accuracy, *ratios))
    return tabulate(rows, HEADER, "github", floatfmt=("", ".1f", ".1f", ".1f", ".1f", ".2f", ".2f"))


def named_command(text: str) -> tuple[str, list[str]]:
    name, _, command = text.partition("=")
    if name in ("", *SIDES) or not command.strip():
        raise argparse.ArgumentTypeError(f"write NAME=COMMAND, with a name other than {' or '.join(SIDES)}")
    return name, shlex.split(command)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--cuda_graphs", action="store_true", help="for the launcher")
    add("--onednn", action="store_true", help="two more sides: the launcher with this flag, and with --no_onednn")
    add("--workers", type=int, default=2, help="processes at a time, on every side")
    add("--runs", type=int, default=4, help="for each algorithm and side; best a multiple of --workers")
    add("--sides", nargs="*", choices=SIDES, default=SIDES)
    add("--data_dir", type=Path, default=default_data_dir())
    add("--loader_workers", type=int, default=0, help="for each conventional run")
    add("--epochs", type=int, help="shorten the runs of both sides, though not those of --other")
    add(
        "--other",
        type=named_command,
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="one more side: a command that does one run, and may print 'test accuracy: PERCENT'. "
        "{algorithm} and {run} in it are filled in",
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    sides: dict[str, Callable[[argparse.Namespace, str], Measured]] = {}
    if "cagl-bench" in args.sides:
        sides["cagl-bench"] = time_launcher
    if args.onednn:
        for flag in ("--onednn", "--no_onednn"):
            sides[f"cagl-bench {flag}"] = functools.partial(time_launcher, flags=(flag,))
    if "conventional" in args.sides:
        sides["conventional"] = functools.partial(time_script, conventional_command(args))
    sides.update({name: functools.partial(time_script, words) for name, words in args.other})
    if args.sides:
        prepare_data(args.data_dir)
    for algorithm in args.algorithms:
        results = {}
        for name, measure in sides.items():
            results[name] = measure(args, algorithm)
            print(f"{algorithm}, {name}: {results[name].seconds:.1f} s", file=sys.stderr, flush=True)
        print(f"\n{algorithm} on {args.device}: {args.runs} runs, {args.workers} at a time")
        print(table(results, args.runs), flush=True)


if __name__ == "__main__":
    main()
