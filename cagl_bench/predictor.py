"""A trained model, rebuilt from its run folder without the training data."""

import os
import pickle
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from .errors import UserError, describe
from .pictures.feature_model import FeatureModel
from .pictures.inputs import resized
from .plugin.data import Data, Split
from .plugin.dataset import Dataset
from .plugin.fields import instantiate
from .plugin.loading import load_plugin_files
from .plugin.networks import Network
from .plugin.recipe import Recipe, recipe_of
from .plugin.registry import ALGORITHMS, DATASETS, NETWORKS
from .plugin.training_set import TrainingSet, inference_batch_size
from .protocol.catalogue import USUAL
from .protocol.selection import find_rule
from .results.checkpoints import chosen_step
from .sources.pictures import ImageFormat, as_colour, open_picture
from .store.run_folder import RunFolder
from .store.spec import RunSpec
from .training import tensor_files
from .training.randomness import own_randomness
from .training.saved_models import load_weights, predicts_as_saved
from .vision.timm_models import LOCAL_FOLDER

Picture = str | os.PathLike[str] | Image.Image
Pictures = Picture | Sequence[Picture] | Tensor | np.ndarray
CPU = torch.device("cpu")


class Predictor(nn.Module):
    """`model.predict(pictures)` names the classes; `model(model.preprocess(pictures))` gives the logits.

    Pictures are file paths or PIL images of any size, or an N×C×H×W array like the data set's own.
    """

    def __init__(self, model: nn.Module, dataset: Dataset, saved: dict[str, Any]) -> None:
        super().__init__()
        self.model, self._preprocess = model, dataset.preprocess
        self.classes: list[str] = saved["classes"]
        self.step: int = saved["step"]
        self.stored_shape = tuple(saved["stored_shape"])
        self.batch_size = inference_batch_size(self.stored_shape)
        channels, height, _ = self.stored_shape
        fields = saved["image_format"] or {"size": height, "channels": channels}
        self.image_format = dataset.image_format() if fields == "own" else ImageFormat(**fields)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)

    def preprocess(self, pictures: Pictures) -> Tensor:
        """The batch that the network expects, made as it was for evaluation."""
        pictures = _as_batch(pictures)
        if not isinstance(pictures, Tensor | np.ndarray):
            if self.image_format is None:
                raise UserError("this data set reads pictures in its own way; give load_model(..., plugins=[FILE])")
            pictures = np.stack([self.image_format.apply(_opened(picture)) for picture in pictures])
        stored = pictures if isinstance(pictures, Tensor) else torch.from_numpy(pictures.copy())
        if stored.shape[1:] != self.stored_shape or not (stored.dtype == torch.uint8 or stored.is_floating_point()):
            raise UserError(
                f"this model takes a batch of uint8 or float images of shape {self.stored_shape}, not "
                f"{tuple(stored.shape)} of {stored.dtype}; give paths or PIL images to have them resized"
            )
        stored = stored.to(next(self.parameters()).device)
        return self._preprocess(stored.float().mul_(1 / 255) if stored.dtype == torch.uint8 else stored.float())

    @torch.no_grad()
    def probabilities(self, pictures: Pictures) -> Tensor:
        """One row a picture and one column a class, on the CPU."""
        pictures, size = _as_batch(pictures), self.batch_size
        batches = (self.preprocess(pictures[start : start + size]) for start in range(0, len(pictures), size))
        return torch.cat([torch.zeros(0, len(self.classes)), *(self(x).softmax(1).cpu() for x in batches)])

    def predict(self, pictures: Pictures) -> list[str]:
        return [self.classes[label] for label in self.probabilities(pictures).argmax(1).tolist()]


class FeaturePredictor(Predictor):
    """A frozen backbone and the head that was trained on its features, as one model of pictures."""

    def __init__(self, head: nn.Module, dataset: Dataset, saved: dict[str, Any], weights: Path | None) -> None:
        about = saved["features"]
        shape = (3, about["traits"]["size"], about["traits"]["size"])
        super().__init__(head, dataset, {**saved, "stored_shape": about["stored_shape"] or shape})
        self.backbone, self.batch_size = FeatureModel(about, weights), inference_batch_size(shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.backbone(x))

    def preprocess(self, pictures: Pictures) -> Tensor:
        pictures = _as_batch(pictures)
        if not self.backbone.framing:
            return resized(super().preprocess(pictures), self.backbone.traits)
        if isinstance(pictures, Tensor | np.ndarray):
            pictures = _as_pictures(pictures)
        return torch.cat([self.backbone.framed(_opened(p)) for p in pictures]).to(self.backbone.mean.device)


class _Blank(Dataset):
    """Stands in for data that is not here, and changes no image."""

    name = "blank"


def load_model(
    run_dir: str | os.PathLike[str],
    selection: str = "test_val",
    *,
    plugins: Iterable[str | os.PathLike[str]] = (),
    device: str | torch.device = "cpu",
    weights: str | os.PathLike[str] | None = None,
    select_by: str = USUAL,
) -> Predictor:
    """The checkpoint of one run that this rule picks. No code runs from its folder: `plugins` are yours to name.

    It is the one that the tables score, and `select_by` has their default.
    A run on frozen features keeps its head alone. `weights` is the backbone's file, if it is no longer where it was.
    """
    folder = RunFolder(Path(run_dir).expanduser())
    load_plugin_files(map(Path, plugins))
    spec, saved = _read(folder, selection, select_by)
    needed = ((ALGORITHMS, spec.algorithm), (DATASETS, spec.dataset), (NETWORKS, spec.hparams["network"].split("/")[0]))
    absent = [f"the {registry.kind} {name}" for registry, name in needed if not registry.find(name)]
    dataset_class = DATASETS.find(spec.dataset)
    features = saved.get("features")
    options = features["options"] if features else spec.options
    dataset = dataset_class(options, None, spec.trial) if dataset_class else _Blank()
    if features and features["own_preprocess"] and not dataset_class:
        raise UserError(f"this model needs {absent[0]}; give its file, as in load_model(..., plugins=[FILE])")
    hparams, cause = {**spec.hparams, "pretrained": False}, ""  # the weights are about to be replaced
    if saved.get("architecture") and not Path(hparams["network"].partition(LOCAL_FOLDER)[2]).exists():
        hparams["network"] = f"timm/{saved['architecture']}"
    # Most methods predict with the recipe's network alone, and then their own code is not needed.
    for build in (_network, _algorithm) if saved["predicts_with_network"] else (_algorithm,):
        try:
            with own_randomness(0, CPU):
                model = build(spec, hparams, saved)
            is_same = predicts_as_saved(model, (_Blank() if features else dataset).preprocess, saved, CPU)
        except (UserError, RuntimeError) as error:
            cause = describe(error)[:300]
            continue
        if is_same and features:
            file = Path(weights).expanduser().absolute() if weights else None
            return FeaturePredictor(model, dataset, saved, file).to(device).eval()
        if is_same:
            return Predictor(model, dataset, saved).to(device).eval()
        cause = "it does not predict as it did in training"
    if absent:
        raise UserError(
            f"this model needs {' and '.join(absent)}; give its file, as in load_model(..., plugins=[FILE])"
        )
    raise UserError(
        f"cannot rebuild the model of {folder.path}: {cause}. Use the code that trained it, and keep all that "
        "`predict` reads in parameters and buffers"
    )


def _read(folder: RunFolder, selection: str, select_by: str) -> tuple[RunSpec, dict[str, Any]]:
    rule = find_rule(selection)
    if not (folder.path / "run.json").is_file():
        example = next(folder.path.glob("*/*/*/run.json"), None)
        advice = f", such as {example.parent}; `collect_results --best_hparams` names the winners" if example else ""
        raise UserError(f"{folder.path} holds no run.json; give the folder of one run{advice}")
    if (state := folder.state()).name != "done":
        raise UserError(f"the run in {folder.path} is {state.name} ({state.cause or 'no model yet'}); launch it again")
    paths = [path for name in folder.own_names() if name.startswith("model-") and (path := folder.path / name).exists()]
    if not paths:
        raise UserError(
            f"{folder.path} has no {folder.model(selection).name}; it needs a run without --skip_model_save"
        )
    step, select_by = chosen_step(folder, selection, select_by)
    likeliest = folder.model(selection if rule.chooses_checkpoint else "last")
    for path in sorted(paths, key=lambda path: path != likeliest):
        if (saved := _model_file(path))["step"] == step:
            return folder.spec(), saved
    again = f"launch into a new --output_dir with --selection {selection} --select_by {select_by}"
    if rule.needs_partners:
        again = "it chooses across runs, so use train_val or last"
    elif rule.sight:
        again += ", which keeps a checkpoint if the rule prefers it when it is made"
    raise UserError(
        f"{selection} by {select_by} chooses step {step} of {folder.path}, whose weights were not kept; {again}"
    )


def _model_file(path: Path) -> dict[str, Any]:
    try:
        saved = tensor_files.load(path)
        _ = saved["weights"], saved["probe"], saved["step"]
        return saved
    except (pickle.UnpicklingError, zipfile.BadZipFile, RuntimeError, OSError, EOFError, LookupError, TypeError):
        raise UserError(f"{path} is damaged, or holds more than plain weights; get a clean copy") from None


def _network(spec: RunSpec, hparams: dict[str, Any], saved: dict[str, Any]) -> nn.Module:
    layers = {name: value for name, value in hparams.items() if name not in ("optimizer", "momentum")}
    network = Network(instantiate(Recipe, layers), saved["input_shape"], len(saved["classes"]))
    weights = saved["weights"].items()
    network.load_state_dict({key.removeprefix("network."): w for key, w in weights if key.startswith("network.")})
    return network


def _algorithm(spec: RunSpec, hparams: dict[str, Any], saved: dict[str, Any]) -> nn.Module:
    """The whole algorithm, on a blank training set of the right size."""
    algorithm_class, positions, blank = ALGORITHMS.get(spec.algorithm), np.arange(saved["n_examples"]), _Blank()
    labels, contexts = positions % len(saved["classes"]), positions % max(saved["n_contexts"], 1)
    split = Split(np.zeros((1, *saved["input_shape"]), np.uint8), labels, contexts, rows=0 * positions)
    blank.data = Data(split, split, saved["classes"], domains=saved["domains"])
    train_set = TrainingSet(blank, split, recipe_of(hparams, algorithm_class.HParams), algorithm_class.needs, CPU, 0)
    algorithm = algorithm_class(train_set, hparams)
    load_weights(algorithm, saved["weights"], CPU)
    return algorithm


def _as_batch(pictures: Pictures) -> Sequence[Picture] | Tensor | np.ndarray:
    if isinstance(pictures, str | os.PathLike | Image.Image):
        return [pictures]
    return pictures if isinstance(pictures, Tensor | np.ndarray) else list(pictures)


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
    if isinstance(picture, Image.Image):
        return as_colour(ImageOps.exif_transpose(picture))
    try:
        return open_picture(Path(picture).expanduser().read_bytes())
    except (ValueError, OSError) as error:
        raise UserError(f"cannot read the picture {picture} ({error}); replace it or leave it out") from None
