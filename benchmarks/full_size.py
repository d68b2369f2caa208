"""ERM on JPEG files at 224 pixels beside DomainBed's loaders and update, and memory at ten times the pictures (Linux).

    python benchmarks/full_size.py --domainbed CHECKOUT [--pictures FOLDER] [--network resnet50 --device cuda]

Both sides get the same files, backbone, augmentation and batch. Each is a new process, and they take turns.
DomainBed's `datasets` imports the package wilds, which must be installed.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from picture_trees import CLASSES, DOMAINS, dataset_text, write_tree
from tabulate import tabulate

SIZE, WARM_UP_STEPS, TRAINING_DOMAINS = 224, 3, len(DOMAINS) - 1
THEIRS = "DomainBed"
PIXEL_CACHE_GB = {"cagl-bench, pixel cache": "inf", "cagl-bench, decoding every batch": "0"}


def their_step(args: argparse.Namespace) -> Callable[[], object]:
    sys.path.insert(0, str(args.domainbed))
    sys.dont_write_bytecode = True
    import torch
    from domainbed import algorithms, datasets, hparams_registry, networks
    from domainbed.lib.fast_data_loader import InfiniteDataLoader

    from cagl_bench import Network, Recipe
    from cagl_bench.code.installed import load_installed_plugins

    load_installed_plugins()
    torch.set_num_threads(args.threads)
    ours = Network(Recipe(network=args.network), (3, SIZE, SIZE), len(CLASSES))
    ours.features.n_outputs = ours.n_features
    networks.Featurizer = lambda *_: ours.features
    hparams = hparams_registry.default_hparams("ERM", "PACS")
    data = datasets.MultipleEnvironmentImageFolder(args.root, [TRAINING_DOMAINS], True, hparams)
    workers = args.loader_workers or min(data.N_WORKERS, math.ceil(args.cores / TRAINING_DOMAINS))
    loaders = [iter(InfiniteDataLoader(data[k], None, args.batch_size, workers)) for k in range(TRAINING_DOMAINS)]
    erm = algorithms.ERM(data.input_shape, data.num_classes, TRAINING_DOMAINS, hparams).to(args.device)
    return lambda: erm.update([[tensor.to(args.device) for tensor in next(loader)] for loader in loaders])


def our_trainer(args: argparse.Namespace, steps: int):
    from cagl_bench.plugin.dataset import expand_dataset
    from cagl_bench.testing import make_trainer
    from cagl_bench.training.process import prepare_process
    from cagl_bench.training.settings import WorkerSettings

    settings = prepare_process(WorkerSettings(device=args.device, threads=args.threads))
    hparams = {"network": args.network, "batch_size": args.batch_size, "batches": "per_domain", "evaluations": 1}
    (dataset,) = expand_dataset(dataset_text(args.root, SIZE))
    return make_trainer("ERM", dataset, {**hparams, "steps": steps}, settings.device)


def speed(args: argparse.Namespace) -> dict[str, float]:
    """Pictures a second once the loaders run, by the clock and by the CPU time of all the side's processes."""
    import torch

    def clocks() -> tuple[float, float]:
        if args.device == "cuda":
            torch.cuda.synchronize()
        workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
        return time.perf_counter(), time.process_time() + workers

    # Our run is longer than the measurement, so that it still reads ahead in the last timed step, as theirs does.
    step = their_step(args) if args.side == THEIRS else our_trainer(args, 100 + args.steps).advance
    for _ in range(WARM_UP_STEPS):
        step()
    before = clocks()
    for _ in range(args.steps):
        step()
    wall, cpu = (end - start for start, end in zip(before, clocks(), strict=True))
    pictures = args.steps * args.batch_size * TRAINING_DOMAINS
    return {"wall": pictures / wall, "cpu": pictures / cpu}


def memory(args: argparse.Namespace) -> dict[str, float]:
    """A whole short run, and a pass that reads every training picture."""
    trainer = our_trainer(args, WARM_UP_STEPS)
    for _ in trainer.algorithm.train_set.batches():
        pass
    while not trainer.finished:
        trainer.advance()
    return {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6}


def in_child(measure: str, side: str, root: Path) -> dict[str, float]:
    limit = PIXEL_CACHE_GB.get(side, "")
    environment = {**os.environ, "CAGL_CACHE_DIR": f"{root}-cache-{limit}", "CAGL_PIXEL_CACHE_GB": limit}
    command = [sys.executable, *sys.argv, "--measure", measure, "--side", side, "--root", str(root)]
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    if child.returncode:
        sys.exit(f"{child.stderr}\n{side} failed")
    return json.loads(child.stdout.splitlines()[-1])


def compare_speed(args: argparse.Namespace, root: Path) -> None:
    sides = [THEIRS, *PIXEL_CACHE_GB]
    turns = [{side: in_child("speed", side, root) for side in sides} for _ in range(args.repeats)]
    rows = []
    for side in sides:
        rows.append([side])
        for clock in ("wall", "cpu"):
            ratios = ", ".join(f"{turn[side][clock] / turn[THEIRS][clock]:.2f}" for turn in turns)
            rows[-1] += [round(statistics.median(turn[side][clock] for turn in turns)), ratios]
    print(f"{args.network}, {TRAINING_DOMAINS} × {args.batch_size} pictures a step, {args.cores} cores, {args.device}")
    headers = ["", "pictures a second", "ratio in each turn", "pictures a CPU second", "ratio in each turn"]
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)


def compare_memory(args: argparse.Namespace, small: Path, large: Path) -> None:
    peaks = {side: [in_child("memory", side, root)["peak"] for root in (small, large)] for side in PIXEL_CACHE_GB}
    rows = [[side, round(few), round(many), many / few] for side, (few, many) in peaks.items()]
    headers = ["peak resident MB", f"{args.count:,} pictures", f"{10 * args.count:,} pictures", "ratio"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--domainbed", type=Path, help="a checkout; without it, only memory is measured")
    parser.add_argument("--pictures", type=Path, help="any folder with JPEG files; by default they are made up")
    parser.add_argument("--count", type=int, default=400, help="pictures in the smaller set")
    parser.add_argument("--network", default="cnn")
    parser.add_argument("--batch_size", type=int, default=32, help="from each domain")
    parser.add_argument("--steps", type=int, default=20, help="many more than twice the loader workers, which buffer")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)), help="that each side may use")
    parser.add_argument("--threads", type=int, default=1, help="torch's, on both sides")
    parser.add_argument("--loader_workers", type=int, help="DomainBed's, a domain; by default they fill the cores")
    parser.add_argument("--skip_memory", action="store_true")
    parser.add_argument("--measure", choices=("speed", "memory"), help=argparse.SUPPRESS)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--root", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    if args.measure:
        return print(json.dumps({"speed": speed, "memory": memory}[args.measure](args)))
    with tempfile.TemporaryDirectory() as folder:
        small = write_tree(Path(folder, "small"), args.count, args.pictures)
        if args.domainbed:
            compare_speed(args, small)
        if not args.skip_memory:
            compare_memory(args, small, write_tree(Path(folder, "large"), 10 * args.count, args.pictures))


if __name__ == "__main__":
    main()
