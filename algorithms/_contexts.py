"""What the methods that compare contexts share. A domain is a context, and a batch may lack any of them."""

import torch
from torch import Tensor, nn

from cagl_bench import Algorithm, Batch


class Groups:
    """A batch's examples in `count` groups. Nothing here waits for the device."""

    def __init__(self, labels: Tensor, count: int) -> None:
        self.members = (labels == torch.arange(count, device=labels.device)[:, None]).float()
        self.sizes = self.members.sum(1)
        self.present = self.sizes > 0
        self.shares = self.members / self.sizes.clamp(min=1)[:, None]

    def means(self, values: Tensor) -> Tensor:
        """Each group's mean of its examples' values; 0 for an absent group."""
        return self.shares @ values

    def average(self, per_group: Tensor) -> Tensor:
        """The mean over the groups that are present."""
        return masked_mean(per_group, self.present)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the picked values; 0 if there are none."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


class ContextAlgorithm(Algorithm):
    """A base for methods that need context labels."""

    needs = {"context"}

    def contexts(self, batch: Batch) -> Groups:
        assert batch.context is not None
        return Groups(batch.context, self.train_set.n_contexts)

    def annealed(self, weight: float, from_step: int) -> float:
        """DomainBed's schedule: 1, then `weight`. Adam starts afresh at the jump, which its moments don't fit."""
        if not self.reached(step=from_step):
            return 1.0
        if not self.reached(step=from_step + 1):
            self.optimizer.state.clear()
        return weight


def forward_by_context(module: nn.Module, batch: Batch, passes: str) -> Tensor:
    """In the batch's order. If `passes` is "separate", live BatchNorm gives each context its own statistics."""
    if passes == "pooled":
        return module(batch.x)
    groups = list(batch.by_context().values())
    return torch.cat([module(batch.x[members]) for members in groups])[torch.cat(groups).argsort()]


def shuffled_contexts(batch: Batch) -> list[Tensor]:
    """The members of each context that is present, with the contexts in random order."""
    groups = list(batch.by_context().values())
    return [groups[k] for k in torch.randperm(len(groups), device="cpu").tolist()]


def cyclic_pairs(groups: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each group with the next, both cut to the shorter. A lone group pairs with itself, reversed."""
    successors = [*groups[1:], groups[0]] if len(groups) > 1 else [groups[0].flip(0)]
    return [(first[: len(second)], second[: len(first)]) for first, second in zip(groups, successors, strict=True)]


def inputs_for(network: nn.Module, x: Tensor, members: Tensor) -> tuple[Tensor, Tensor | slice]:
    """What to feed the network to score some of a batch's images, and which rows of its output are theirs.

    Live BatchNorm is shown the whole batch: one context's statistics, or one image's, are not those used in evaluation.
    """
    return (x, members) if has_live_batch_norm(network) else (x[members], slice(None))


def has_live_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training for module in network.modules())
