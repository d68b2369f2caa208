"""Drawing and saving figures in one way for all analyses."""

import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from torch import Tensor

from ..messages import say
from ..report.formats import as_csv
from ..store.outputs import OutputKind, write_numbered

FIGURES = OutputKind("analyze", "give another --output_dir", "{stem}.png")


def plain_style() -> AbstractContextManager[None]:
    """A `$` in a user's name stays a dollar sign. The marker changes whenever the ten colours run out."""
    style: Any = {"font.size": 9, "legend.frameon": False, "axes.spines.top": False, "axes.spines.right": False}
    style["axes.prop_cycle"] = cycler(marker=list("os^Dv*")) * matplotlib.rcParamsDefault["axes.prop_cycle"]
    return matplotlib.rc_context({"text.parse_math": False, **style})


def new_figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, wrap=True)
    return figure


def save_figure(figure: Figure, rows: Sequence[Mapping[str, Any]], folder: Path, stem: str) -> None:
    """Writes STEM.png, STEM.pdf and the numbers as STEM.csv."""
    contents = {
        ".csv": legible(as_csv(rows, dict.fromkeys(name for row in rows for name in row))).encode(),
        ".pdf": rendered(figure, format="pdf", metadata={"CreationDate": None}),
        ".png": rendered(figure, format="png", dpi=110),
    }
    say(f"wrote {write_numbered(FIGURES, folder, stem, contents)[-1]}, .pdf and .csv")


def rendered(figure: Figure, **options: Any) -> bytes:
    for text in figure.findobj(Text):
        text.set_text(legible(text.get_text()))
    file = io.BytesIO()
    figure.savefig(file, **options)
    return file.getvalue()


def legible(name: str) -> str:
    """With escapes for the bytes of a file name that are not UTF-8. Tick labels need it before they are set."""
    return name.encode(errors="backslashreplace").decode()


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
    return legible(name if len(name) <= length else name[: length - 1] + "…")


def spread_over(n: int, at_most: int) -> np.ndarray:
    """Evenly spaced numbers below `n`."""
    return np.linspace(0, n - 1, min(n, at_most)).round().astype(int)
