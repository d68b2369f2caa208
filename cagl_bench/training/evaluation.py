"""Scoring a model on every split."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..plugin.algorithm import Algorithm
from ..plugin.data import Split
from ..plugin.dataset import Dataset
from ..plugin.images import ImageStore
from ..plugin.training_set import evaluating, inference_batch_size
from ..protocol.catalogue import Metric
from ..protocol.metrics import Scorer
from ..protocol.metrics import metrics as metrics
from .randomness import own_randomness

TRAIN_SUBSAMPLE = 2000


class Diverged(Exception):
    """Training reached a value that is not finite."""


class Evaluator:
    def __init__(
        self,
        dataset: Dataset,
        splits: dict[str, Split],
        device: torch.device,
        plugin_metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        self.dataset, self.device = dataset, device
        self._scorer = Scorer(dataset.data, splits["train"], plugin_metrics or {})
        n_train = len(splits["train"])
        self.train_index = np.sort(np.random.RandomState(0).permutation(n_train)[:TRAIN_SUBSAMPLE])
        self.splits = {**splits, "train": splits["train"].subset(self.train_index)}
        self.stores = {name: ImageStore(split, device) for name, split in splits.items() if name != "train"}
        self.training_logits: dict[str, Tensor] = {}
        """Of the last evaluation, for the splits whose scores a method may hear."""

    def batches(self, algorithm: Algorithm, name: str) -> Iterator[Tensor]:
        """The images of one split, as the network sees them."""
        size = inference_batch_size(algorithm.train_set.shape)
        for start in range(0, len(self.splits[name]), size):
            if name == "train":
                index = torch.from_numpy(self.train_index[start : start + size]).to(self.device)
                yield algorithm.train_set.images(index, augment=False)
            else:
                yield self.dataset.preprocess(self.stores[name][start : start + size])

    def __call__(self, algorithm: Algorithm) -> dict[str, dict[str, Any]]:
        # Its own random state, so that how often a run is evaluated never changes what it learns.
        with evaluating(algorithm), own_randomness(0, self.device):
            return {name: self._score(algorithm, name) for name in self.splits}

    def _score(self, algorithm: Algorithm, name: str) -> dict[str, Any]:
        split, outputs, biased_outputs = self.splits[name], [], []
        for x in self.batches(algorithm, name):
            outputs.append(algorithm.predict(x))
            if name in ("train", "test") and (biased := algorithm.biased_logits(x)) is not None:
                biased_outputs.append(biased)
        logits = torch.cat(outputs)
        if logits.shape != (len(split), algorithm.n_classes):
            raise RuntimeError(f"predict must give one logit a class, not the shape {tuple(outputs[0].shape)}")
        if not logits.isfinite().all():
            raise Diverged("the model's predictions are not finite")
        if name in ("train", "train_val"):
            self.training_logits[name] = logits
        scores = self._scorer(logits.detach().cpu().double().numpy(), split, with_groups=name == "test")
        if biased_outputs:
            scores["biased_head_acc"] = float(
                (torch.cat(biased_outputs).argmax(1).cpu().numpy() == split.labels).mean()
            )
        return scores
