"""Where an ERM step on Colored MNIST spends its time, and what each further lever would save."""

import argparse
import time
from pathlib import Path

import torch
from bare_loop import BATCH, FLOPS_PER_STEP, GRAPH, INPUTS, LEVERS, WIDTH, bare_loop
from processes import COLORED_MNIST
from tabulate import tabulate
from turns import in_turns

from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.testing import make_trainer
from cagl_bench.training.process import tune_for_speed
from cagl_bench.training.speed import onednn

STEPS, PRODUCTS, SIDE = 500, 100, 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args()
    tune_for_speed()
    (dataset,) = expand_dataset(COLORED_MNIST, args.data_dir)
    engine, spare = (make_trainer("ERM", dataset, device=args.device) for _ in range(2))
    spare.advance()
    shapes = (BATCH, INPUTS), (WIDTH, INPUTS), (BATCH, WIDTH), (SIDE, SIDE)
    x, weight, gradient, square = (torch.rand(shape, device=args.device) for shape in shapes)
    train_set = spare.algorithm.train_set
    sides = {
        "the engine": engine.advance,
        "part: the first layer's two products": lambda: (x @ weight.T, gradient.T @ x),
        "part: fetching a batch": lambda: train_set.fetch(torch.randint(len(train_set), (BATCH,), device=args.device)),
        "part: Adam": spare.algorithm.optimizer.step,
        "a bare loop": bare_loop(dataset, device=args.device),
    }
    if args.device == "cpu" and torch.backends.mkldnn.is_available():
        onednn.convert((converted := make_trainer("ERM", dataset)).algorithm)
        sides["the engine with --onednn"] = converted.advance
    for lever in (*LEVERS, *([GRAPH] if args.device == "cuda" else [])):
        sides[f"a bare loop with {lever}"] = bare_loop(dataset, lever, args.device)
    first_calls = []
    for side in sides.values():
        started = time.perf_counter()
        side()
        first_calls.append(time.perf_counter() - started)
    timed = [(side, STEPS) for side in sides.values()]
    *seconds, product = in_turns(*timed, (lambda: square @ square, PRODUCTS), turns=20, device=args.device)
    rows = zip(sides, (1e3 * s / STEPS for s in seconds), (s / seconds[0] for s in seconds), first_calls, strict=True)
    print(tabulate(rows, ("", "ms a step", "of the engine's", "first call, s"), "github", floatfmt=".2f"))
    rate, peak = STEPS * FLOPS_PER_STEP / seconds[0], PRODUCTS * 2 * SIDE**3 / product
    print(f"The engine: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a large matrix product's {peak / 1e9:.0f}")


if __name__ == "__main__":
    main()
