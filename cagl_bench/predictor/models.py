"""A trained model with the preparation of pictures that it was evaluated with."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..errors import UserError
from ..features.backbone_inputs import resized
from ..features.feature_model import FeatureModel
from ..plugin.dataset import Dataset
from ..plugin.inference import in_batches, inference_batch_size
from ..sources.depth import depth_doubt
from ..sources.pictures import FULL_BITS, ImageFormat, as_colour, deep_peak, on_ground, open_picture, upright

Picture = str | os.PathLike[str] | Image.Image
Pictures = Picture | Sequence[Picture] | Tensor | np.ndarray
GIVE_PLUGIN = "give its file with --plugin, or as load_model(..., plugins=[FILE])"


@dataclass(frozen=True)
class OblongFormat(ImageFormat):
    """Squashed to `width`×`size`, for a data set whose arrays are not square."""

    width: int = 0

    def apply(self, picture: Image.Image) -> np.ndarray:
        picture = on_ground(picture).convert("RGB" if self.channels == 3 else "L")
        picture = picture.resize((self.width, self.size), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


class Predictor(nn.Module):
    """`model.predict(pictures)` names the classes; `model(model.preprocess(pictures))` gives the logits.

    Pictures are file paths or PIL images of any size, or an N×C×H×W array like the data set's own.
    """

    def __init__(self, model: nn.Module, dataset: Dataset, saved: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.dataset_preprocess = model, dataset.preprocess
        self.classes: list[str] = saved["classes"]
        self.step: int = saved["step"]
        self.stored_shape = tuple(saved["stored_shape"])
        self.batch_size = inference_batch_size(self.stored_shape)
        self.reads_whole_pictures = False
        """Whether a file goes straight to a frozen backbone, and never becomes a stored image."""
        self.guesses_format = not saved["image_format"]
        """Whether its data set leaves unsaid how a file becomes a stored image."""
        self._stores_bytes: bool | None = saved.get("stores_bytes", True if saved["image_format"] else None)
        channels, height, width = self.stored_shape
        fields = saved["image_format"] or {"size": height, "channels": channels}
        self.image_format = dataset.image_format() if fields == "own" else ImageFormat(**fields)
        if self.guesses_format and height != width:
            self.image_format = OblongFormat(**fields, width=width)

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers())).device

    @property
    def grey_bits(self) -> int:
        """The bits that span black to white in a 16-bit grey picture."""
        return getattr(self.image_format, "grey_bits", FULL_BITS)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)

    def preprocess(self, pictures: Pictures) -> Tensor:
        """The batch that the network expects, made as it was for evaluation."""
        return self.as_evaluated(pictures)

    def picture_format(self) -> ImageFormat:
        """How a file becomes a stored image, or a UserError if none can."""
        if self.image_format is None:
            raise UserError(f"this data set reads pictures in its own way; {GIVE_PLUGIN}")
        if self.guesses_format and self.stored_shape[0] not in (1, 3):
            raise UserError(
                f"this model takes arrays of shape {self.stored_shape}, which no picture file gives; pass such "
                "arrays to load_model(...).predict"
            )
        return self.image_format

    def as_evaluated(self, pictures: Pictures) -> Tensor:
        """Stored as the data set stores them, then through its `preprocess`."""
        pictures = _as_batch(pictures)
        if not isinstance(pictures, Tensor | np.ndarray):
            pictures = np.stack([self.picture_format().apply(picture) for picture in self._each_opened(pictures)])
        stored = pictures if isinstance(pictures, Tensor) else torch.from_numpy(pictures.copy())
        if stored.shape[1:] != self.stored_shape or not (stored.dtype == torch.uint8 or stored.is_floating_point()):
            raise UserError(
                f"this model takes a batch of uint8 or float images of shape {self.stored_shape}, not "
                f"{tuple(stored.shape)} of {stored.dtype}; give paths or PIL images to have them resized"
            )
        if stored.is_floating_point() and stored.numel() and self._stores_bytes is not False:
            self._check_range(float(stored.min()), float(stored.max()))
        stored = stored.to(self.device)
        return self.dataset_preprocess(stored.float().mul_(1 / 255) if stored.dtype == torch.uint8 else stored.float())

    def _each_opened(self, pictures: Sequence[Picture]) -> Iterator[Image.Image]:
        peak = 0
        for picture in map(_opened, pictures):
            peak = max(peak, deep_peak(picture))
            yield picture
        if doubt := depth_doubt(peak, self.grey_bits):
            warnings.warn(doubt, stacklevel=2)

    def _check_range(self, low: float, high: float) -> None:
        """Resampling or a perturbation overshoots a little. Models of format 1 may not say what they stored."""
        problem = f"these float pictures run from {low:.3g} to {high:.3g}"
        if self._stores_bytes and not -0.5 <= low <= high <= 1.5:
            raise UserError(f"{problem}, and this model takes floats in [0, 1]; scale them so, or give them as uint8")
        if high > 16:
            warnings.warn(f"{problem}; if the data set holds uint8 pictures, divide them by 255", stacklevel=2)

    @torch.no_grad()
    def probabilities(self, pictures: Pictures) -> Tensor:
        """One row a picture and one column a class, on the CPU."""
        given, size = _as_batch(pictures), self.batch_size
        rows = in_batches(lambda part: self(self.preprocess(given[part])).softmax(1).cpu(), len(given), size)
        return torch.cat([torch.zeros(0, len(self.classes)), *rows])

    def predict(self, pictures: Pictures) -> list[str]:
        return [self.classes[label] for label in self.probabilities(pictures).argmax(1).tolist()]


class FeaturePredictor(Predictor):
    """A frozen backbone and the head that was trained on its features, as one model of pictures."""

    def __init__(self, head: nn.Module, dataset: Dataset, saved: dict[str, Any], weights: Path | None) -> None:
        about = saved["features"]
        shape = (3, about["traits"]["size"], about["traits"]["size"])
        super().__init__(head, dataset, {**saved, "stored_shape": about["stored_shape"] or shape})
        self.backbone, self.batch_size = FeatureModel(about, weights), inference_batch_size(shape)
        if self.backbone.framing:
            self.reads_whole_pictures, self.guesses_format = True, False

    @property
    def grey_bits(self) -> int:
        return self.backbone.framing.grey_bits if self.backbone.framing else super().grey_bits

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.backbone(x))

    def preprocess(self, pictures: Pictures) -> Tensor:
        pictures = _as_batch(pictures)
        if not self.backbone.framing:
            return resized(self.as_evaluated(pictures), self.backbone.traits)
        if isinstance(pictures, Tensor | np.ndarray):
            pictures = _as_pictures(pictures)
        return torch.cat([self.backbone.framed(picture) for picture in self._each_opened(pictures)]).to(self.device)


def _as_batch(pictures: Pictures) -> Sequence[Picture] | Tensor | np.ndarray:
    if isinstance(pictures, str | os.PathLike | Image.Image):
        return [pictures]
    if isinstance(pictures, Tensor) or (isinstance(pictures, np.ndarray) and pictures.dtype.kind not in "OUT"):
        return pictures
    return list(pictures)  # also an array of paths


def _as_pictures(images: Tensor | np.ndarray) -> list[Picture]:
    x = images.cpu() if isinstance(images, Tensor) else torch.from_numpy(images.copy())
    is_scaled = x.dtype == torch.uint8 or (x.is_floating_point() and 0 <= x.min() <= x.max() <= 1)
    if x.ndim != 4 or x.shape[1] not in (1, 3) or not is_scaled:
        raise UserError(
            f"this model takes N×3×H×W pictures, uint8 or in [0, 1], not {tuple(x.shape)} of {x.dtype}; or give paths"
        )
    x = x if x.dtype == torch.uint8 else (x * 255).round().byte()
    return [Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).numpy()) for image in x]


def _opened(picture: Picture) -> Image.Image:
    if not isinstance(picture, str | os.PathLike | Image.Image):
        raise UserError(f"a picture cannot be a {type(picture).__name__}; give paths, PIL images or one N×C×H×W array")
    try:
        if isinstance(picture, Image.Image):
            return as_colour(upright(picture))
        return open_picture(Path(picture).expanduser().read_bytes())
    except IsADirectoryError:
        raise UserError(f"{picture} is a folder; list its pictures, or use cagl_bench.predict_pictures") from None
    except (ValueError, OSError) as error:
        raise UserError(f"cannot read the picture {picture} ({error}); replace it or leave it out") from None
