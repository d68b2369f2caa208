"""Planning, `status` and `collect_results` on 1,000 and on 10,000 run folders (Linux).

The folders are copies of one real run. Each command is a new process, so its time includes its imports.
"""

import os
import subprocess
import sys
import tempfile
import time

DRAWS = 20
PREPARE = """
import sys
from pathlib import Path
from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest
from cagl_bench.training.settings import WorkerSettings
from cagl_bench.training.process import tune_for_speed
from cagl_bench.training.run import Runner

tune_for_speed()
root, draws, trials = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
request = SweepRequest(datasets=("ColoredDigits",), algorithms=("ERM", "LfF"), n_hparams=draws, n_trials=trials)
plan = make_plan(request, {}, None)
path, spec = next(iter(plan.specs.items()))
Runner(WorkerSettings(skip_model_save=True))(spec, root / path)
files = {name: (root / path / name).read_bytes() for name in ("run.json", "results.jsonl", "done")}
for other in plan.specs:
    (root / other).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / other / name).write_bytes(content)
plan.manifest.write(root)
"""


def measure(*words: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak resident MB of a Python command."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words} failed")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def main() -> None:
    print("import torch alone: {:.1f} s ({:.1f} CPU), {:.0f} MB".format(*measure("-c", "import torch")))
    for runs in (1000, 10_000):
        with tempfile.TemporaryDirectory() as root:
            trials = runs // (2 * DRAWS)
            measure("-c", PREPARE, root, DRAWS, trials)
            sweep = [
                "--datasets",
                "ColoredDigits",
                "--algorithms",
                "ERM",
                "LfF",
                "--n_hparams",
                DRAWS,
                "--n_trials",
                trials,
            ]
            commands = {
                "planning": ["cagl_bench.sweep", "launch", *sweep, "--command_launcher", "dummy", "--output_dir"],
                "status": ["cagl_bench.sweep", "status", "--output_dir"],
                "collect_results": ["cagl_bench.collect_results", "--input_dir"],
            }
            for name, words in commands.items():
                print(
                    "{:,} runs, {}: {:.1f} s ({:.1f} CPU), {:.0f} MB".format(runs, name, *measure("-m", *words, root))
                )


if __name__ == "__main__":
    main()
