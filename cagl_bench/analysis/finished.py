"""A finished run at the checkpoint that a rule picked, and the way back to its model and data."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError, describe
from ..plugin.algorithm import Algorithm
from ..plugin.data import Split
from ..plugin.dataset import Dataset
from ..plugin.training_set import TrainingSet
from ..results.runs import Run
from ..store.plan import Cell
from ..training import tensor_files
from ..training.loop import Trainer
from ..training.saved_models import load_weights, predicts_as_saved


class DoesNotApply(UserError):
    """Why an analysis has nothing to say about a run. The other runs are still analysed."""


@dataclass
class FinishedRun:
    cell: Cell
    run: Run
    step: int

    @property
    def trial(self) -> int:
        return self.run.plan.trial

    def __str__(self) -> str:
        fresh = f", fresh seed {self.run.plan.fresh}" if self.run.plan.fresh else ""
        return f"{self.cell}, trial {self.trial}{fresh}"

    def saved(self) -> dict[str, Any]:
        """The content of its model file."""
        paths = sorted(self.run.folder.path.glob("model-*.pt"))
        if not paths:
            raise DoesNotApply("it has no saved model; exports and runs with --skip_model_save keep none")
        for path in paths:
            try:
                saved = tensor_files.load(path)
            except Exception as error:
                raise DoesNotApply(f"{path} cannot be read ({describe(error)[:80]}); train the run again") from None
            if saved["step"] == self.step:
                return saved
        raise DoesNotApply(
            f"the model of step {self.step} was not kept; use --selection test_val, train_val or last, with the "
            "--select_by that it was trained under"
        )


class ReopenedModel:
    """The run's algorithm, in evaluation mode with its saved weights, and its trial's splits."""

    def __init__(self, trainer: Trainer, saved: dict[str, Any]) -> None:
        """`saved` is the content of the model file."""
        self.algorithm: Algorithm = trainer.algorithm
        self.dataset: Dataset = trainer.evaluate.dataset
        self.splits: dict[str, Split] = trainer.splits
        self.device, self._stores = trainer.device, trainer.evaluate.stores
        try:
            load_weights(self.algorithm, saved["weights"], self.device)
            same = predicts_as_saved(self.algorithm, self.dataset.preprocess, saved, self.device)
        except RuntimeError:
            raise DoesNotApply("its saved model does not fit the algorithm's present code; train it again") from None
        if not same:
            raise DoesNotApply(
                "its saved model does not predict as it did in training. Use the code that trained it, and keep all "
                "that `predict` reads in parameters and buffers"
            )
        self.algorithm.eval()

    def training_picture(self, position: int) -> Tensor:
        """Under frozen features, the picture that they were taken from."""
        if not self.dataset.data.features:
            return self.images("train", np.array([position]))[0]
        example = int(np.argmax(self.dataset.data.train.rows == self.splits["train"].rows[position]))
        return self._pictures.images(torch.tensor([example]), augment=False)[0]

    @functools.cached_property
    def _pictures(self) -> TrainingSet:
        pixels = self.dataset.without_features()
        return TrainingSet(pixels, pixels.data.train, pixels.recipe, (), torch.device("cpu"), seed=0)

    def images(self, split: str, positions: np.ndarray) -> Tensor:
        """As the network sees them, without augmentation."""
        index = torch.from_numpy(np.ascontiguousarray(positions)).to(self.device)
        if split == "train":
            return self.algorithm.train_set.images(index, augment=False)
        return self.dataset.preprocess(self._stores[split][index])
