"""`make gpu-check`: times bfloat16, prefetching, CUDA graphs and feature extraction, and runs the tests marked gpu.

It downloads nothing. With --rehearse, the timings run on the CPU at a tiny size, which only shows that they work.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from picture_trees import DOMAINS, dataset_text, write_tree
from tabulate import tabulate

from cagl_bench import UserError, picture_features, register_network
from cagl_bench.plugin import images
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.plugin.devices import features_on
from cagl_bench.plugin.networks import find_backbone
from cagl_bench.sources import rows
from cagl_bench.testing import make_trainer
from cagl_bench.training.loop import Trainer
from cagl_bench.training.process import check_bfloat16, prepare_process
from cagl_bench.training.settings import WorkerSettings
from cagl_bench.training.speed.cuda_graphs import CudaGraphs

WARM_UP_STEPS = 5
# A loss may differ by this share between two ways to take the same first steps: CUDA's kernels are not deterministic.
TOLERANCE = 0.05


class Scale(NamedTuple):
    network: str
    image_size: int
    pictures: int
    batch_size: int
    steps: int
    small_steps: int


FULL = Scale("resnet50", image_size=224, pictures=2000, batch_size=16, steps=40, small_steps=2000)
TINY = Scale("cnn", image_size=16, pictures=40, batch_size=2, steps=2, small_steps=5)


class Timing(NamedTuple):
    pictures_a_second: float
    first_loss: float
    """The mean over the steps of the warm-up."""


def timed(trainer: Trainer, steps: int) -> Timing:
    def clock() -> float:
        torch.get_device_module(trainer.device).synchronize()
        return time.perf_counter()

    trainer.set_lengths([100 + WARM_UP_STEPS + steps])  # so that no evaluation is due
    for _ in range(WARM_UP_STEPS):
        trainer.train_step()
    loss, start = float(torch.stack(trainer.algorithm.logged["loss"]).mean()), clock()
    for _ in range(steps):
        trainer.train_step()
    return Timing(steps * trainer.algorithm.train_set.batch_length / (clock() - start), loss)


def compared(title: str, timings: dict[str, Timing]) -> None:
    """Prints them, and fails unless each way has the first one's loss."""
    first = next(iter(timings.values()))
    table = [[way, round(speed), speed / first.pictures_a_second, loss] for way, (speed, loss) in timings.items()]
    print(tabulate(table, [title, "pictures a second", "ratio", "first loss"], "github", floatfmt=".3f"))
    for way, timing in timings.items():
        assert math.isclose(timing.first_loss, first.first_loss, rel_tol=TOLERANCE), f"another loss with '{way}'"


def full_size_training(scale: Scale, device: str, root: Path) -> None:
    def run(*, fits: bool = True, cached: bool = True, bf16: bool = False) -> Timing:
        cache = {"CAGL_CACHE_DIR": f"{root}-cache-{cached}", "CAGL_PIXEL_CACHE_GB": "inf" if cached else "0"}
        hparams = {"network": scale.network, "batch_size": scale.batch_size, "batches": "per_domain", "lr": 1e-5}
        with (
            mock.patch.dict(os.environ, cache),
            mock.patch.object(images, "MAX_SHARE_OF_FREE_GPU_MEMORY", 1 if fits else 0),
            mock.patch.object(rows, "LARGE_IMAGE_BYTES", math.inf if fits else 0),
        ):
            (dataset,) = expand_dataset(dataset_text(root, scale.image_size))
            trainer = make_trainer("ERM", dataset, {**hparams, "bf16_backbone": bf16}, device)
        assert trainer.algorithm.train_set.prefetches != fits
        return timed(trainer, scale.steps)

    timings = {
        "images on the device": run(),
        "prefetched from the pixel cache": run(fits=False),
        "prefetched from JPEG files": run(fits=False, cached=False),
    }
    try:
        check_bfloat16(torch.device(device))
    except UserError as error:
        print(f"Skipped bfloat16: {error}.")
    else:
        timings["bfloat16, images on the device"] = run(bf16=True)
        timings["bfloat16, prefetched from JPEG files"] = run(fits=False, cached=False, bf16=True)
    batch = f"{len(DOMAINS) - 1} × {scale.batch_size}"
    compared(f"ERM, {scale.network}, {batch} pictures of {scale.image_size} pixels", timings)


def cuda_graphs(scale: Scale, device: str, root: Path) -> None:
    (dataset,) = expand_dataset("ColoredDigits:ratio=95")
    timings = {"ordinary steps": timed(make_trainer("ERM", dataset, {}, device), scale.small_steps)}
    if device == "cpu":
        print("Skipped the replayed steps, which need a GPU.")
    else:
        trainer = make_trainer("ERM", dataset, {}, device, CudaGraphs())
        timings["as a CUDA graph"] = timed(trainer, scale.small_steps)
        assert trainer.replayer.replayed, f"no step was replayed: {trainer.replayer.obstacle}"
    compared("ERM, mlp, ColoredDigits", timings)


def feature_extraction(scale: Scale, device: str, root: Path) -> None:
    @register_network("untrained")
    def untrained(shape):
        """The same random weights on every device."""
        torch.manual_seed(0)
        return find_backbone(scale.network, False)(shape)

    files, start = sorted(root.rglob("*.jpg")), time.perf_counter()
    found = picture_features(files, "untrained", image_size=scale.image_size).pooled
    speed = len(files) / (time.perf_counter() - start)
    print(f"Features of {scale.network} from JPEG files: {speed:.0f} pictures a second, building the network included.")
    with (
        mock.patch.dict(os.environ, CAGL_CACHE_DIR=f"{root}-cache-on-cpu"),
        features_on("cpu"),
    ):
        on_cpu = picture_features(files[:4], "untrained", image_size=scale.image_size).pooled
    error = abs(found[:4] - on_cpu).max() / abs(on_cpu).max()
    assert error < TOLERANCE, f"the features differ from the CPU's by {error:.1%} of the largest"


def gpu_tests(scale: Scale, device: str, root: Path) -> None:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "4"]
    if device == "cpu":
        return print(f"Skipped `{' '.join(command[2:])}`, which needs a GPU.")
    torch.cuda.empty_cache()
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    if not (args.rehearse or torch.cuda.is_available()):
        print("SKIPPED: torch sees no CUDA device, so nothing was checked or timed.")
        return 0
    scale, failed = TINY if args.rehearse else FULL, []
    with tempfile.TemporaryDirectory() as folder:
        settings = WorkerSettings(cache_dir=Path(folder, "cache"), device="cpu" if args.rehearse else "cuda")
        device = prepare_process(settings).device
        name = "A rehearsal on the CPU" if args.rehearse else torch.cuda.get_device_name(device)
        print(f"{name}, {os.cpu_count()} cores, torch {torch.__version__}")
        root = write_tree(Path(folder, "pictures"), scale.pictures, side=2 * scale.image_size)
        for check in (full_size_training, cuda_graphs, feature_extraction, gpu_tests):
            print(flush=True)
            try:
                check(scale, device, root)
            except Exception:
                traceback.print_exc()
                failed.append(check.__name__)
    passed = "The rehearsal passed; it says nothing about a GPU." if args.rehearse else "All GPU checks passed."
    print(f"\nFAILED: {', '.join(failed)}" if failed else f"\n{passed}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
