"""How far an exported model, run by the program of docs/predict.md, is from `predict`."""

import argparse
import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np

from cagl_bench import export_onnx, predict_pictures

PAGE = Path(__file__).resolve().parents[1] / "docs" / "predict.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of a run or an audit")
    parser.add_argument("pictures", type=Path, help="a folder of pictures")
    parser.add_argument("--count", type=int, default=200, help="how many of them to compare, drawn with a fixed seed")
    args = parser.parse_args()
    table = predict_pictures(args.run, args.pictures).dropna()
    table = table.sample(min(args.count, len(table)), random_state=0)
    program: dict = {}
    with tempfile.TemporaryDirectory() as folder:
        size = export_onnx(args.run, Path(folder, "model.onnx")).stat().st_size
        with contextlib.chdir(folder):
            exec(re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text("utf-8"))[-1], program)
    batches = [program["classify"](table.path.iloc[start : start + 8]) for start in range(0, len(table), 8)]
    classes, probabilities = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    difference = np.abs(probabilities - table.filter(like="probability_").to_numpy()).max()
    print(f"{size / 1e6:.0f} MB; the same class for {(classes == table.predicted).sum()} of {len(table)} pictures")
    print(f"The largest difference of a probability is {difference:.1e}.")


if __name__ == "__main__":
    main()
