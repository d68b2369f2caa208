"""Predictions as a table, with one row a picture."""

import codecs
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
from .finding import Location, find_pictures
from .loading import load_model
from .models import Predictor
from .output import check_free, check_suffix, writing
from .probabilities import predict_files

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("path", "predicted", "probability", "error")
CLASS_PREFIX = "probability_"
Row = list[str | float | None]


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

    if path := Path(output).expanduser() if output else None:
        check_output(path)
    files = find_pictures(pictures)
    model = load_model(run_dir, selection, plugins=plugins, device=device, weights=weights, select_by=select_by)
    names, rows = header(model), list(table_rows(model, files))
    if path:
        with csv_file(path) as file:
            write_csv(file, names, rows)
    numbers = [name for name in names if name == "probability" or name.startswith(CLASS_PREFIX)]
    return pd.DataFrame(rows, columns=names).astype(dict.fromkeys(numbers, float))


def check_output(path: Path) -> None:
    check_free(path, is_own_csv)
    check_suffix(path, ".csv")


def header(model: Predictor) -> list[str]:
    return [*COLUMNS, *(f"{CLASS_PREFIX}{name}" for name in model.classes)]


def table_rows(model: Predictor, files: Sequence[SourceFile]) -> Iterator[Row]:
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


def write_csv(file: Any, names: Sequence[str], rows: Iterable[Row]) -> int:
    """Row by row, as they come. Returns the number that have an error."""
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
def csv_file(path: Path) -> Iterator[codecs.StreamWriter]:
    with writing(path, is_own_csv) as file:
        yield codecs.getwriter("utf-8")(file, "backslashreplace")  # a file's name may not be UTF-8


def is_own_csv(file: IO[bytes]) -> bool:
    """By the whole header, so that a table to which the user has added a column is theirs."""
    try:
        names = next(csv.reader(codecs.iterdecode(file, "utf-8")))
    except (UnicodeDecodeError, csv.Error, StopIteration):
        return False
    fixed, by_class = tuple(names[: len(COLUMNS)]), names[len(COLUMNS) :]
    return fixed == COLUMNS and bool(by_class) and all(name.startswith(CLASS_PREFIX) for name in by_class)
