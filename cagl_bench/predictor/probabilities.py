"""A model's probabilities for any number of picture files, a part at a time."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..features.backbone_inputs import ArrayInputs, BackboneInputs, FileInputs
from ..features.extraction import extract
from ..sources.decode import MAX_PICTURE_BYTES, read_picture
from ..sources.files import SourceFile
from ..sources.workers import map_pictures, progress_bar
from ..training.randomness import own_randomness
from .models import FeaturePredictor, Predictor

FILES_PER_EXTRACTION = 8192
"""Many, since each extraction reads the cache's index anew; their features take 12 MB with DINOv2."""


class Prediction(NamedTuple):
    path: str
    probabilities: np.ndarray | None
    """One for each class, or None if there is an `error`."""
    error: str = ""


Causes = dict[int, str]
"""Why a file has no prediction, by its position."""


def predict_files(model: Predictor, files: Sequence[SourceFile]) -> Iterator[Prediction]:
    """One for each file, in order. `model` must be as `load_model` gave it, since its features are cached."""
    size = FILES_PER_EXTRACTION if model.reads_whole_pictures else model.batch_size
    with progress_bar(len(files), "predicting") as bar:
        for start in range(0, len(files), size):
            part = files[start : start + size]
            causes = {row: cause for row, file in enumerate(part) if (cause := _why_not_opened(file))}
            with torch.no_grad(), own_randomness(0, model.device):
                logits = _logits(model, part, causes)
            for row, file in enumerate(part):
                if row not in causes and not logits[row].isfinite().all():
                    causes[row] = "the model's output is not finite"
                found = None if row in causes else logits[row].softmax(0).numpy()
                yield Prediction(file.name, found, causes.get(row, ""))
            bar.update(len(part))


def _why_not_opened(file: SourceFile) -> str:
    try:
        if not stat.S_ISREG(os.stat(file.location).st_mode):  # reading a pipe would wait for ever
            return "not a plain file"
        open(file.location, "rb").close()
        return f"{file.size():,} bytes, which is too large for a picture" if file.size() > MAX_PICTURE_BYTES else ""
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)


def _logits(model: Predictor, files: Sequence[SourceFile], causes: Causes) -> dict[int, Tensor]:
    """By position. Files in `causes` are skipped, and those that prove unreadable join them."""
    rows = [row for row in range(len(files)) if row not in causes]
    if isinstance(model, FeaturePredictor) and model.backbone.framing:
        inputs = FileInputs([files[row] for row in rows], model.backbone.traits, model.backbone.framing)
        return _from_features(model, inputs, rows, causes) if rows else {}
    if not (stored := _stored(model, files, rows, causes)):
        return {}
    x = model.as_evaluated(np.stack(list(stored.values())))
    if isinstance(model, FeaturePredictor):
        images = x.cpu()
        arrays = ArrayInputs(lambda k: images[k : k + 1], len(images), model.backbone.traits)
        return _from_features(model, arrays, list(stored), causes)
    return dict(zip(stored, model(x).float().cpu(), strict=True))


def _stored(model: Predictor, files: Sequence[SourceFile], rows: list[int], causes: Causes) -> dict[int, np.ndarray]:
    image_format = model.picture_format()

    def decode(row: int) -> np.ndarray | None:
        try:
            return image_format.apply(read_picture(files[row]))
        except (ValueError, OSError, UserError) as error:
            causes[row] = str(error)
            return None

    images = map_pictures(decode, rows, "decoding")
    return {row: image for row, image in zip(rows, images, strict=True) if image is not None}


def _from_features(
    model: FeaturePredictor, inputs: BackboneInputs, rows: list[int], causes: Causes
) -> dict[int, Tensor]:
    features = extract(model.backbone.for_extraction(), inputs, device=model.device)
    causes.update({rows[position]: cause for position, cause in features.corrupt.items()})
    batches = torch.from_numpy(features.pooled).to(model.device).split(1024)
    logits = torch.cat([model.model(model.backbone.standardized(batch)).float().cpu() for batch in batches])
    return dict(zip(rows, logits, strict=True))
