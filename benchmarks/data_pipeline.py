"""What the data costs on Corrupted CIFAR-10 and BAR: preparing it, opening it, and its share of a ResNet-18 step.

    python benchmarks/data_pipeline.py --data_dir DIR

It also compares the methods' steps on Colored MNIST. All times are CPU seconds on one thread.
"""

import argparse
import os
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.sources.folders import default_data_dir
from cagl_bench.testing import make_trainer
from cagl_bench.training.process import tune_for_speed
from cagl_datasets.biased.cifar import BATCH_MD5, cifar10, frost_photos

CIFAR, BAR = "CorruptedCIFAR10:ratio=95,recipe=paper", "BAR:ratio=95,recipe=paper"


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def opened(text, data_dir):
    (dataset,) = expand_dataset(text, data_dir)
    assert dataset.fingerprint
    return dataset


def write_full_size_cifar(data_dir, target):
    """60,000 images as the official batches; a smaller copy's images are repeated."""
    clean, folder = cifar10(data_dir), target / "cifar10/cifar-10-batches-py"
    folder.mkdir(parents=True)
    order = np.resize(np.random.RandomState(0).permutation(len(clean["train"])), (len(BATCH_MD5), 10_000))
    for name, rows in zip(BATCH_MD5, order, strict=True):
        batch = {"data": clean["train"][rows].reshape(len(rows), -1), "labels": clean["train_labels"][rows].tolist()}
        (folder / name).write_bytes(pickle.dumps(batch))
    frost_photos(data_dir)
    for frost in data_dir.glob("cifar10/frost*"):
        (target / "cifar10" / frost.name).symlink_to(frost)


def data_share(dataset, steps):
    """Batches and updates alternate, as in training. The first step is left out."""
    trainer = make_trainer("ERM", dataset, {"epochs": 1})
    algorithm, seconds = trainer.algorithm, []
    for step in range(steps + 1):
        fetching, batch = timed(lambda step: algorithm.train_set.fetch(trainer.samplers[0](step)), step)
        seconds.append((fetching, timed(algorithm.update, batch)[0]))
    fetching, updating = np.mean(seconds[1:], 0)
    return f"{fetching / (fetching + updating):.1%} of a step ({1000 * fetching:.1f} ms of {fetching + updating:.2f} s)"


def step_costs(dataset, rounds=5, steps=10):
    """Each method's step as a multiple of ERM's. The methods take turns, so that load weighs on all alike."""
    trainers = {name: make_trainer(name, dataset) for name in ("ERM", "Rebias", "EnD", "IRM")}
    trainers["Feat-Aug"] = make_trainer("Feat-Aug", dataset, {"swap_from": 0})
    seconds = [
        [sum(timed(t.train_step)[0] for _ in range(steps)) for t in trainers.values()] for _ in range(rounds + 1)
    ]
    totals = np.sum(seconds[1:], 0)
    return ", ".join(f"{name} {total / totals[0]:.1f}" for name, total in zip(trainers, totals, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=lambda text: Path(text).absolute(), default=default_data_dir())
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    tune_for_speed()
    torch.manual_seed(0)
    print(f"ColoredMNIST, cost of a step: {step_costs(opened('ColoredMNIST:ratio=99', args.data_dir))}", flush=True)
    for text in (CIFAR, BAR):
        opened(text, args.data_dir)
        seconds, dataset = timed(opened, text, args.data_dir)
        print(f"{dataset.name}: opens in {seconds:.3f} s; batches take {data_share(dataset, args.steps)}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        write_full_size_cifar(args.data_dir, Path(folder))
        os.environ["CAGL_CACHE_DIR"] = f"{folder}/cache"
        first, again = (timed(opened, CIFAR, Path(folder))[0] for _ in range(2))
        print(f"CorruptedCIFAR10, 60,000 images: prepared in {first:.1f} s, opens in {again:.3f} s")


if __name__ == "__main__":
    main()
