"""Times the audit from folder to page, first with an empty cache and then with a full one.

python benchmarks/audit_speed.py PICTURES
python benchmarks/audit_speed.py PICTURES --samples 2595 25950 --image_size 56
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from cagl_bench.auditing.duplicates import find_copies
from cagl_bench.auditing.pictures import list_examples, load_pictures
from cagl_bench.auditing.run import FEATURES, IMAGE_SIZE
from cagl_bench.examples.collection import read_collection
from cagl_bench.examples.finding import manifest_path
from cagl_bench.vision.frozen import Backbone


def measure(source: Path, image_size: int, work: Path) -> dict[str, float]:
    os.environ["CAGL_CACHE_DIR"] = str(work / "cache")
    command = [sys.executable, "-m", "cagl_bench.audit", source, "--output_dir", work, "--image_size", image_size]
    row = {}
    for name in ("first time, s", "cached, s"):
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
        row[name] = time.perf_counter() - start
    pictures = load_pictures(source, *list_examples(source, read_collection(source)), Backbone(FEATURES, image_size))
    start = time.perf_counter()
    find_copies(pictures.copies.exact, pictures.pooled, pictures.thumbnails)
    row["duplicate search, s"] = time.perf_counter() - start
    return {"pictures": len(pictures.examples), **row, "page, MB": (work / "report.html").stat().st_size / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--samples", type=int, nargs="+", help="audit random samples of these sizes instead")
    parser.add_argument("--image_size", type=int, default=IMAGE_SIZE)
    args, rows = parser.parse_args(), []
    for count in args.samples or [None]:
        with tempfile.TemporaryDirectory() as work:
            source = args.pictures.absolute()
            if count:
                sample = random.Random(0).sample(read_collection(source).examples, count)
                table = pd.DataFrame([{"path": manifest_path(e.file), "label": e.label} for e in sample])
                table.to_csv(source := Path(work, "sample.csv"), index=False)
            rows.append(measure(source, args.image_size, Path(work)))
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
