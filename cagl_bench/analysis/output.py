"""Where an analysis leaves its figures and numbers."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ..cli import say

FOLDER = "analysis"


def save(input_dir: Path, name: str, numbers: pd.DataFrame, figure: Figure) -> None:
    """NAME.csv, NAME.png and NAME.pdf."""
    folder = input_dir / FOLDER
    folder.mkdir(exist_ok=True)
    numbers.apply(lambda column: column.map(_as_text)).to_csv(folder / f"{name}.csv", index=False, float_format="%.6g")
    for suffix in ("png", "pdf"):
        figure.savefig(folder / f"{name}.{suffix}", dpi=130)
    say(f"wrote {folder / name}.png, .pdf and .csv")


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that looks like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value


def plain(text: str) -> str:
    """A name that matplotlib shows as it is, and not as mathematics."""
    return text.replace("$", r"\$")
