"""The CPU time of the HTML report as a whole process, and its size, on simulated sweeps."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from simulated_sweep import write_sweep

FLAGS = ["--format", "html", "--published", "--compare", "ERM"]
# Rows and draws. Each has 5 ratios, 4 trials, 10 checkpoints a run, and 10 × 10 groups.
CASES = [(10, 5), (50, 1)]

for n_rows, draws in CASES:
    levels = {"ERM": 0.5, **{f"Method{k}": 0.5 + 0.3 * k / n_rows for k in range(1, n_rows)}}
    with tempfile.TemporaryDirectory() as folder:
        write_sweep(Path(folder), levels, ("99.8", "99.5", "99", "98", "95"), trials=4, draws=draws, checkpoints=10)
        command = [sys.executable, "-m", "cagl_bench.collect_results", "--input_dir", folder, *FLAGS]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        output = subprocess.run(command, capture_output=True, check=True).stdout
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    what = f"{20 * n_rows * draws:,} runs in {5 * n_rows} cells"
    print(f"{what}: {seconds:.1f} CPU s, {len(output) / 1e6:.2f} MB", flush=True)
