"""Drawing and saving figures in one way for all analyses."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..atomic import write_text
from ..messages import say
from ..results.formats import as_csv


def plain_style() -> AbstractContextManager[None]:
    """A `$` in a user's name stays a dollar sign."""
    style: Any = {"font.size": 9, "legend.frameon": False, "axes.spines.top": False, "axes.spines.right": False}
    return matplotlib.rc_context({"text.parse_math": False, **style})


def new_figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, wrap=True)
    return figure


def save_figure(figure: Figure, rows: Sequence[Mapping[str, Any]], folder: Path, stem: str) -> None:
    """Writes STEM.png, STEM.pdf and the numbers as STEM.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / f"{stem}.csv", as_csv(rows, dict.fromkeys(name for row in rows for name in row)))
    figure.savefig(folder / f"{stem}.pdf", metadata={"CreationDate": None})
    figure.savefig(folder / f"{stem}.png", dpi=110)
    say(f"wrote {folder / stem}.png, .pdf and .csv")


def as_picture(image: Tensor) -> np.ndarray:
    """From C×H×W to H×W×3 in [0, 1]."""
    image = image.detach().cpu()
    if image.min() < -0.01 or image.max() > 1.01:
        image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
    return (image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)).clamp(0, 1).permute(1, 2, 0).numpy()


def show_picture(axes: Axes, picture: np.ndarray) -> None:
    axes.imshow(picture, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def shortened(name: str, length: int = 14) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"


def spread_over(n: int, at_most: int) -> np.ndarray:
    """Evenly spaced numbers below `n`."""
    return np.linspace(0, n - 1, min(n, at_most)).round().astype(int)
