"""Writing the models that a finished run keeps, and putting their weights back."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..features.feature_dataset import FeatureDataset
from ..plugin.algorithm import Algorithm
from ..sources.pictures import ImageFormat
from ..store.run_folder import FORMAT_VERSION, RunFolder
from ..vision.timm_models import LOCAL_FOLDER
from . import tensor_files
from .loop import Trainer
from .probe import probe

TOLERANCE = 0.02  # of the largest logit: a GPU's TF32 keeps three digits


def save_models(trainer: Trainer, folder: RunFolder) -> None:
    dataset = trainer.evaluate.dataset
    data, image_format = dataset.data, dataset.image_format()
    about = {
        "format_version": FORMAT_VERSION,  # first: a file is known as ours by how it begins
        "classes": list(data.classes),
        "stored_shape": tuple(data.test.images.shape[1:]),
        "stores_bytes": data.test.images.dtype.name == "uint8",
        "input_shape": trainer.algorithm.train_set.shape,
        "n_examples": len(trainer.algorithm.train_set),
        "n_contexts": trainer.algorithm.train_set.n_contexts,
        "domains": data.domains,
        # A subclass is code, which only the data set can supply.
        "image_format": vars(image_format) if type(image_format) is ImageFormat else image_format and "own",
        "predicts_with_network": type(trainer.algorithm).predict is Algorithm.predict,
    }
    if isinstance(dataset, FeatureDataset):
        about["features"] = dataset.for_predictor()
    if (scenes := trainer.algorithm.train_set.scenes) is not None:
        about["scene_width"] = scenes.shape[1]
    if data.encoding:
        about["encoding"] = data.encoding
    if LOCAL_FOLDER in trainer.algorithm.recipe.network:  # the model must load where that folder is absent
        configs = (getattr(module, "pretrained_cfg", {}) for module in trainer.algorithm.modules())
        about["architecture"] = next((config["architecture"] for config in configs if "architecture" in config), None)
    last = {"step": trainer.stages[-1].steps, **trainer.snapshot()}
    for rule, model in trainer.best.chosen(trainer.records, last).items():
        tensor_files.save({**about, **model}, folder.model(rule))


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], device: torch.device) -> None:
    """Raises RuntimeError if they do not fit. Training may have resized a buffer, or filled one that began as None."""
    for prefix, module in model.named_modules(remove_duplicate=False):
        for name, buffer in list(module._buffers.items()):
            saved = weights.get(f"{prefix}.{name}" if prefix else name)
            if saved is not None and (buffer is None or (buffer.shape, buffer.dtype) != (saved.shape, saved.dtype)):
                setattr(module, name, saved.to(device, copy=True))
    model.load_state_dict(weights)


def predicts_as_saved(
    model: nn.Module, preprocess: Callable[[Tensor], Tensor], saved: Mapping[str, Any], device: torch.device
) -> bool:
    """`saved` is the content of a model file."""
    found, expected = probe(model, preprocess, saved["stored_shape"], device), saved["probe"]
    margin = TOLERANCE * float(expected.nan_to_num().abs().max())
    return found.shape == expected.shape and torch.allclose(found, expected, rtol=0, atol=margin, equal_nan=True)
