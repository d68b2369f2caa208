"""Scoring a model on every split, and what its method is told of that."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..discovery.blind_score import blind_score, descriptions, example_cells
from ..plugin.algorithm import Algorithm
from ..plugin.data import Data, Split
from ..plugin.dataset import Dataset
from ..plugin.images import ImageStore
from ..plugin.inference import in_batches, inference_batch_size
from ..plugin.training_set import evaluating
from ..protocol.metric_catalogue import Metric
from ..protocol.metrics import DECIMALS, Scorer, metrics
from ..protocol.selection import BLIND_ERROR, BLIND_SCORE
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
        self._blind_cells: np.ndarray | None = None

    def batches(self, algorithm: Algorithm, name: str) -> Iterator[Tensor]:
        """The images of one split, as the network sees them."""
        size, positions = inference_batch_size(algorithm.train_set.shape), np.arange(len(self.splits[name]))
        for start in range(0, len(positions), size):
            yield self._images(algorithm, name, positions[start : start + size])

    def _images(self, algorithm: Algorithm, name: str, positions: np.ndarray) -> Tensor:
        if name == "train":
            index = torch.from_numpy(self.train_index[positions]).to(self.device)
            return algorithm.train_set.images(index, augment=False)
        return self.dataset.preprocess(self.stores[name][torch.from_numpy(positions)])

    def _outputs(self, algorithm: Algorithm, name: str, positions: np.ndarray) -> list[tuple[Tensor, Tensor | None]]:
        """For each batch of these examples, the model's logits and its biased head's."""

        def both(part: slice) -> tuple[Tensor, Tensor | None]:
            x = self._images(algorithm, name, positions[part])
            return algorithm.predict(x), algorithm.biased_logits(x) if name in ("train", "test") else None

        def expect(part: slice) -> None:
            if name == "train":
                algorithm.train_set.expect(torch.from_numpy(self.train_index[positions[part]]))
            else:
                self.stores[name].expect(torch.from_numpy(positions[part]))

        size = algorithm.adapts_to_batches_of or inference_batch_size(algorithm.train_set.shape)
        return in_batches(both, len(positions), size, expect)

    def __call__(self, algorithm: Algorithm) -> dict[str, dict[str, Any]]:
        # Its own random state, so that how often a run is evaluated never changes what it learns.
        with evaluating(algorithm), own_randomness(0, self.device):
            return {name: self._score(algorithm, name) for name in self.splits}

    def _score(self, algorithm: Algorithm, name: str) -> dict[str, Any]:
        split = self.splits[name]
        groups = _shuffled_by_context(split) if algorithm.adapts_to_batches_of else [np.arange(len(split))]
        pairs = [pair for positions in groups for pair in self._outputs(algorithm, name, positions)]
        outputs, biased_outputs = [own for own, _ in pairs], [biased for _, biased in pairs if biased is not None]
        logits = torch.cat(outputs)
        if logits.shape != (len(split), algorithm.n_classes):
            raise RuntimeError(f"predict must give one logit a class, not the shape {tuple(outputs[0].shape)}")
        as_stored = torch.from_numpy(np.concatenate(groups).argsort()).to(logits.device)
        logits = logits[as_stored]
        if not logits.isfinite().all():
            raise Diverged("the model's predictions are not finite")
        if name in ("train", "train_val"):
            self.training_logits[name] = logits
        scores = self._scorer(logits.detach().cpu().double().numpy(), split, with_groups=name == "test")
        if name == "train_val":
            # First, where a quick reading of the records still finds it.
            scores = self._blind_scores(algorithm, logits) | scores
        if biased_outputs:
            guesses = torch.cat(biased_outputs)[as_stored].argmax(1).cpu().numpy()
            scores["biased_head_acc"] = float((guesses == split.labels).mean())
        return scores

    def _blind_scores(self, algorithm: Algorithm, logits: Tensor) -> dict[str, Any]:
        labels = self.splits["train_val"].labels
        if self._blind_cells is None:
            train, held_out = (descriptions(self.batches(algorithm, name)) for name in ("train", "train_val"))
            self._blind_cells = example_cells(train, self.splits["train"].labels, held_out, labels)
        score, error = blind_score(self._blind_cells, logits.argmax(1).cpu().numpy() == labels)
        return {BLIND_SCORE: round(score, DECIMALS), BLIND_ERROR: round(error, DECIMALS)}


def _shuffled_by_context(split: Split) -> list[np.ndarray]:
    """Files are often sorted by class, so that in their own order a batch would give its label away."""
    order = np.random.RandomState(0).permutation(len(split))
    contexts = split.contexts
    return [order] if contexts is None else [order[contexts[order] == context] for context in np.unique(contexts)]


def feedback(algorithm: Algorithm, evaluator: Evaluator, own_half: Split | None) -> dict[str, dict[str, Any]]:
    """Scores on the examples and labels that the method was given, and no others. Call it right after the evaluator."""
    data, needs = evaluator.dataset.data, algorithm.needs_on(evaluator.dataset)
    told = {
        name: _scores(logits, evaluator.splits[name], data, "context" in needs)
        for name, logits in evaluator.training_logits.items()
    }
    if own_half is not None:
        with own_randomness(0, evaluator.device):
            logits = algorithm.validation_set.outputs(algorithm)
        told["validation"] = _scores(logits, own_half, data, "validation_context" in needs)
    return told


def _scores(logits: Tensor, split: Split, data: Data, with_contexts: bool) -> dict[str, Any]:
    logits, seen = logits.cpu(), split if with_contexts else Split(split.images, split.labels, rows=split.rows)
    loss = F.cross_entropy(logits.float(), torch.from_numpy(split.labels))
    return {**metrics(logits.argmax(1).numpy(), seen, data), "loss": float(loss)}
