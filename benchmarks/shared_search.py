"""A search over IRMCon-IPW's last stage against as many ERM runs, on Colored MNIST at 99.

The two launchers start together, with one worker each, and are charged the CPU time of their process trees.
"""

import argparse
import tempfile
from pathlib import Path

from processes import COLORED_MNIST, LAUNCH, prepare_data, run_all

from cagl_bench.commands.flags import at_least_one
from cagl_bench.results.frame import load_results
from cagl_bench.sources.folders import default_data_dir

SEARCHES = {"ERM": "", "IRMCon-IPW": "[search]\nweight_base = {log_uniform = [1e-5, 1e-1]}\n"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, default=default_data_dir())
    parser.add_argument("--draws", type=at_least_one, default=8)
    parser.add_argument("--steps", type=at_least_one, help="shorten the last stage; the others scale with it")
    args = parser.parse_args()
    prepare_data(args.data_dir)
    flags = ["--n_hparams", args.draws, "--n_trials", 1, "--workers", 1, "--device", "cpu", "--data_dir", args.data_dir]
    flags += ["--steps", args.steps] if args.steps else []
    with tempfile.TemporaryDirectory() as folder:
        commands = []
        for name, search in SEARCHES.items():
            sweep = Path(folder, f"{name}.toml")
            sweep.write_text(f'datasets = ["{COLORED_MNIST}"]\nalgorithms = ["{name}"]\n{search}')
            commands.append([*LAUNCH, sweep, *flags, "--output_dir", Path(folder, name)])
        erm, irmcon = (finished.cpu_seconds for finished in run_all(commands, len(commands)))
        for name, seconds in zip(SEARCHES, (erm, irmcon), strict=True):
            runs = load_results(Path(folder, name), selection=None).run.nunique()
            accuracy = load_results(Path(folder, name)).acc.item()
            print(f"{name}: {runs} runs in {seconds:.1f} CPU s; the selected one's test accuracy is {accuracy:.1f}")
    print(f"The search costs {irmcon / erm:.2f}× the ERM runs")


if __name__ == "__main__":
    main()
