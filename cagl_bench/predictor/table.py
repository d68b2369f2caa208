"""Predictions as a table, with one row a picture."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import torch

from ..messages import say
from ..protocol.metric_catalogue import USUAL
from ..sources.cells import as_text_cell
from ..sources.depth import depth_doubt, sampled_peak
from ..sources.files import SourceFile
from ..store.outputs import write_owned
from .finding import Location, find_pictures
from .loading import load_model
from .models import Predictor
from .output import OUTPUT, check_output
from .probabilities import predict_files

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("path", "predicted", "probability", "error")
CLASS_PREFIX = "probability_"
TableCells = list[str | float | None]


def predict_pictures(
    run_dir: Location,
    pictures: Location | Iterable[Location],
    *,
    output: Location | None = None,
    selection: str = "test_val",
    select_by: str = USUAL,
    plugins: Iterable[Location] = (),
    weights: Location | None = None,
    device: str | torch.device = "cpu",
) -> "pd.DataFrame":
    """The table that `python -m cagl_bench.predict` prints. With `output`, it is also written there as CSV.

    `pictures` are folders, archives, lists and files. One that cannot be read has an `error` and no prediction.
    The other arguments are those of `load_model`.
    """
    import pandas as pd

    path = Path(output).expanduser() if output else None
    if path:
        check_output(path, ".csv")
    files = find_pictures(pictures)
    model = load_model(run_dir, selection, plugins=plugins, device=device, weights=weights, select_by=select_by)
    names, rows = header(model), list(table_rows(model, files))
    if path:
        with csv_file(path) as file:
            write_csv(file, names, rows)
    numbers = [name for name in names if name == "probability" or name.startswith(CLASS_PREFIX)]
    return pd.DataFrame(rows, columns=names).astype(dict.fromkeys(numbers, float))


def header(model: Predictor) -> list[str]:
    return [*COLUMNS, *(f"{CLASS_PREFIX}{name}" for name in model.classes)]


def table_rows(model: Predictor, files: Sequence[SourceFile]) -> Iterator[TableCells]:
    if model.guesses_format:
        channels, height, width = model.stored_shape
        say(
            f"This model's data set holds arrays, and does not say how a file becomes one. Each picture is squashed "
            f"to {width}×{height} {'grey' if channels == 1 else 'colour'} pixels in [0, 1]; give pictures like its own."
        )
    if doubt := depth_doubt(sampled_peak(files), model.grey_bits):
        say(doubt)
    for path, probabilities, error in predict_files(model, files):
        if probabilities is None:
            say(f"No prediction for {path}: {error}")
            yield [path, None, None, error, *(None for _ in model.classes)]
        else:
            best = int(probabilities.argmax())
            yield [path, model.classes[best], float(probabilities[best]), "", *probabilities.tolist()]


def write_csv(file: Any, names: Sequence[str], rows: Iterable[TableCells]) -> int:
    """TableCells by row, as they come. Returns the number that have an error."""
    writer, failed = csv.writer(file), 0
    writer.writerow(names)
    for row in rows:
        writer.writerow(map(_cell, row))
        failed += bool(row[COLUMNS.index("error")])
    return failed


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    return as_text_cell(value) if value else ""


@contextmanager
def csv_file(path: Path) -> Iterator[IO[str]]:
    with (
        write_owned(OUTPUT, path.parent, [path.name]) as scratch,
        # A picture's name may not be UTF-8.
        open(scratch / path.name, "w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
