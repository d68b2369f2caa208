"""Frozen features: extraction beside a bare timm loop, memory at ten times the pictures, and a run on the cache.

Linux only. Run: python benchmarks/features.py [--data_dir DIR]
With --data_dir it also times a Waterbirds run, after filling the usual cache if that is needed. To rehearse a
processor with only AVX2, set ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from joblib import cpu_count
from PIL import Image
from tabulate import tabulate

MODEL, SIZE = "vit_small_patch14_dinov2.lvd142m", 224


def write_tree(root: Path, count: int) -> None:
    """JPEG files of Waterbirds' usual size. Noise of one grain would look so alike that it got float32."""
    random = np.random.default_rng(0)
    for number in range(count):
        folder = root / ("train", "test")[number % 2] / f"class{number // 2 % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        grain = (*(2 ** random.integers(1, 8, size=2)), 3)
        picture = Image.fromarray(random.integers(256, size=grain, dtype=np.uint8))
        picture.resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg")


def bare_loop(root: str) -> None:
    """What a user would write: one batch after another, on all cores or on the GPU, keeping nothing on disk."""
    import timm
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(cpu_count())
    model = timm.create_model(MODEL, pretrained=True, num_classes=0, img_size=SIZE).eval().to(device)
    config = {**timm.data.resolve_model_data_config(model), "input_size": (3, SIZE, SIZE), "crop_mode": "squash"}
    transform, paths, found = timm.data.create_transform(**config), sorted(Path(root).rglob("*.jpg")), []
    with torch.inference_mode():
        for start in range(0, len(paths), 16):
            x = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths[start : start + 16]])
            found.append(model(x.to(device)).cpu())


def extraction(root: str) -> None:
    from cagl_bench import get_dataset_class

    data = get_dataset_class("ImageFolder")({"root": root, "features": "dinov2"}).data
    print(f"extracted in {data.precision}", file=sys.stderr)


def in_child(side: str, root: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--side", side, "--root", str(root)]
        return json.loads(subprocess.check_output(command, env={**os.environ, "CAGL_CACHE_DIR": cache}))


def timed(work: Callable[[], object]) -> dict[str, float]:
    start, cpu_start = time.perf_counter(), time.process_time()
    work()
    return {
        "seconds": time.perf_counter() - start,
        "CPU seconds": time.process_time() - cpu_start,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
    }


def compare(count: int, repeats: int) -> None:
    """Each side is a new process, timed from after its imports, so building the model counts."""
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth = Path(folder, "whole"), Path(folder, "tenth")
        write_tree(whole, count)
        turns = [(in_child("bare", whole), in_child("ours", whole)) for _ in range(repeats)]
        write_tree(tenth, count // 10)
        few = in_child("ours", tenth)
    bare, ours = (
        {key: statistics.median(run[key] for run in side) for key in few} for side in zip(*turns, strict=True)
    )
    rows = [("bare timm loop", count, bare), ("features=dinov2", count, ours), ("features=dinov2", count // 10, few)]
    table = [[name, n, n / row["seconds"], *row.values()] for name, n, row in rows]
    print(f"On {cpu_count()} cores; the first two rows are medians of {repeats}")
    print(tabulate(table, ["", "pictures", "pictures a second", *few], "github", floatfmt=".1f"))
    speed, by_cpu = (bare[key] / ours[key] for key in ("seconds", "CPU seconds"))
    print(f"\nExtraction runs at {speed:.2f} times the bare loop's speed ({by_cpu:.2f} by CPU time).")
    print(f"Ten times the pictures take {ours['peak MB'] / few['peak MB']:.2f} times the memory.")


def cached_runs(data_dir: Path, dataset_text: str) -> None:
    """As a worker does them, on one thread: the first run also opens the cache."""
    from cagl_bench import testing
    from cagl_bench.plugin.dataset import expand_dataset
    from cagl_bench.training.process import tune_for_speed

    subprocess.run(
        [sys.executable, "-m", "cagl_bench.data", "prepare", dataset_text, "--data_dir", data_dir], check=True
    )
    tune_for_speed()
    dataset = expand_dataset(dataset_text, data_dir)[0]

    def run(algorithm: str) -> None:
        trainer = testing.make_trainer(algorithm, dataset)
        while not trainer.finished:
            trainer.advance()

    rows = [("open the cache", timed(lambda: dataset.fingerprint)["CPU seconds"])]
    for name, algorithm in (("ERM, a worker's first run", "ERM"), ("ERM", "ERM"), ("GroupDRO", "GroupDRO")):
        rows.append((name, timed(lambda algorithm=algorithm: run(algorithm))["CPU seconds"]))
    print("\n" + tabulate(rows, [dataset_text, "CPU seconds"], "github", floatfmt=".2f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="pictures; 0 leaves the extraction out")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data_dir", type=Path, help="holds the data of --dataset")
    parser.add_argument("--dataset", default="Waterbirds")
    parser.add_argument("--side", choices=("bare", "ours"), help=argparse.SUPPRESS)
    parser.add_argument("--root", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        import timm  # noqa: F401

        from cagl_bench import get_dataset_class

        get_dataset_class("ImageFolder")
        return print(json.dumps(timed(lambda: {"bare": bare_loop, "ours": extraction}[args.side](args.root))))
    if args.count:
        compare(args.count, args.repeats)
    if args.data_dir:
        cached_runs(args.data_dir, args.dataset)


if __name__ == "__main__":
    main()
