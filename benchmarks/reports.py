"""The HTML report of a large simulated sweep: the time to write it, its size, and the time until it is usable.

    python benchmarks/reports.py [FOLDER]

The sweep takes longer to simulate than to report on; it is kept in FOLDER, if one is given.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from simulated_sweep import write_sweep

METHODS, DATASETS, TRIALS, DRAWS, CHECKPOINTS = 30, 6, 3, 20, 10
FLAGS = ["--format", "html", "--published", "--compare", "ERM"]
# The page's own clock, which starts when the browser is told to open the file.
WATCH = """window.times = {};
new MutationObserver(() => {
  const note = (name, selector) => document.querySelector(selector) && (times[name] ??= performance.now() / 1000);
  note("answer and tables shown", "#sheets table");
  note("controls answer", "#methods input");
  note("first curves drawn", "[data-kind=curves] svg");
  note("all charts drawn", "main[aria-busy=false]");
}).observe(document, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });"""


def simulate(folder: Path) -> None:
    """Every run has all the metrics on four splits, and 10 × 10 groups."""
    levels = {"ERM": 0.5, **{f"Method{k}": 0.5 + 0.3 * k / METHODS for k in range(1, METHODS)}}
    for number in range(DATASETS):
        if not (root := folder / f"Data{number}").exists():
            shifted = {name: level + 0.013 * number for name, level in levels.items()}
            write_sweep(root, shifted, ("",), TRIALS, DRAWS, CHECKPOINTS, current=True, dataset=root.name)


def write_page(folder: Path, page: Path) -> None:
    command = [sys.executable, "-m", "cagl_bench.collect_results", "--input_dir", folder, *FLAGS]
    before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
    page.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    cpu, wall = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.monotonic() - started
    print(f"{METHODS * DATASETS * TRIALS * DRAWS:,} runs: written in {wall:.1f} s ({cpu:.1f} CPU s; the limit is 30)")
    print(f"{page.stat().st_size / 1e6:.1f} MB (the limit is 15)", flush=True)


def open_page(file: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        page.add_init_script(WATCH)
        page.goto(file.as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        for name, seconds in page.evaluate("times").items():
            print(f"{name} after {seconds:.1f} s")
        print("(it must be usable after 3 s)")
        browser.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sweep = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute()
        simulate(sweep)
        write_page(sweep, Path(scratch, "report.html"))
        open_page(Path(scratch, "report.html"))
