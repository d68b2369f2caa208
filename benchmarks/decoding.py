"""How decoding scales from 10,000 to 100,000 pictures, and training on a set larger than the memory allowed.

Linux only. Run: python benchmarks/decoding.py
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from joblib import cpu_count
from PIL import Image
from tabulate import tabulate

MB = 1e6


def write_tree(root: Path, count: int) -> None:
    """Distinct 32×32 JPEG files in four domains and ten classes."""
    random = np.random.default_rng(0)
    for number in range(count):
        folder = root / f"domain{number % 4}" / f"class{number // 4 % 10}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(folder / f"{number}.jpg")


def prepare(root: str, image_size: int) -> None:
    """List, decode and cache in this process, and print what that took, without the time to import torch."""
    from cagl_bench import get_dataset_class

    dataset = get_dataset_class("ImageFolder")({"root": root, "test_env": "domain0", "image_size": image_size})
    me, peak, done = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with contextlib.suppress(psutil.NoSuchProcess):
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in (me, *me.children())))

    threading.Thread(target=watch, daemon=True).start()
    start, own_start = time.perf_counter(), time.process_time()
    _ = dataset.fingerprint
    seconds, own = time.perf_counter() - start, time.process_time() - own_start
    done.set()
    workers = [sum(child.cpu_times()[:2]) for child in me.children() if "resource_tracker" not in str(child.cmdline())]
    cpu = own + sum(workers)
    row = {"seconds": seconds, "CPU seconds": cpu, "workers": len(workers), "cores busy": cpu / seconds}
    print(json.dumps({**row, "peak MB, all processes": peak[0] / MB}))


def measure(root: Path, image_size: int, cache: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--prepare", str(root), "--image_size", str(image_size)]
    return json.loads(subprocess.check_output(command, env={**os.environ, "CAGL_CACHE_DIR": cache}))


def scaling(scratch: Path, counts: list[int], repeats: int) -> None:
    runs: dict[int, list[dict[str, float]]] = {count: [] for count in counts}
    for count in counts * repeats:  # interleaved, so that both sides meet the same load
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            runs[count].append(measure(scratch / str(count), 32, cache))
    small, large = ({key: statistics.median(run[key] for run in rows) for key in rows[0]} for rows in runs.values())
    table = [[key, small[key], large[key], large[key] / small[key] if small[key] else None] for key in small]
    print(f"Median of {repeats}, on {cpu_count()} cores")
    print(tabulate(table, ["", *(f"{count:,} pictures" for count in counts), "ratio"], "github", floatfmt=".2f"))


def larger_than_memory(scratch: Path, root: Path, image_size: int, limit_mb: int) -> None:
    """RLIMIT_DATA caps all that a process allocates, but not files that it maps read-only, which the kernel evicts."""
    cache, limit = scratch / "cache", int(limit_mb * MB)
    command = [sys.executable, "-m", "cagl_bench.train", "--device", "cpu", "--output_dir", str(scratch / "run")]
    command += ["--dataset", f"ImageFolder:root={root},test_env=domain0,image_size={image_size}", "--steps", "20"]
    subprocess.run(
        [*command, "--checkpoint_freq", "20", "--hparams", '{"network": "mlp"}'],
        env={**os.environ, "CAGL_CACHE_DIR": str(cache), "OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
        stdout=subprocess.DEVNULL,
        check=True,
    )
    size = sum(file.stat().st_size for file in cache.rglob("images.npy"))
    print(f"\nDecoded, trained and evaluated on a cache of {size / MB:,.0f} MB with {limit_mb:,} MB a process.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--image_size", type=int, default=96, help="of the set that exceeds the limit")
    parser.add_argument("--limit_mb", type=int, default=1500)
    parser.add_argument("--prepare", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.prepare:
        return prepare(args.prepare, args.image_size)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for count in args.counts:
            write_tree(scratch / str(count), count)
        scaling(scratch, args.counts, args.repeats)
        larger_than_memory(scratch, scratch / str(args.counts[1]), args.image_size, args.limit_mb)


if __name__ == "__main__":
    main()
