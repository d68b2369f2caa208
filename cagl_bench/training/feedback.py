"""What a method is told of an evaluation: scores on the examples and labels that it was given, and no others."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, from_numpy

from ..plugin.algorithm import Algorithm
from ..plugin.data import Data, Split
from ..protocol.metrics import metrics
from .evaluation import Evaluator
from .randomness import own_randomness


def feedback(algorithm: Algorithm, evaluator: Evaluator, own_half: Split | None) -> dict[str, dict[str, Any]]:
    """Call it right after the evaluator."""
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
    loss = F.cross_entropy(logits.float(), from_numpy(split.labels))
    return {**metrics(logits.argmax(1).numpy(), seen, data), "loss": float(loss)}
