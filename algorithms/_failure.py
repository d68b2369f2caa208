"""What the methods that learn from a biased model's failures share (Nam et al., NeurIPS 2020)."""

import torch
from torch import Tensor, nn


def generalized_cross_entropy(cross_entropy: Tensor, q: float) -> Tensor:
    """GCE = (1 - p_y^q) / q for each example, from its cross-entropy -log p_y. It favours easy examples."""
    return torch.expm1(-q * cross_entropy) / -q


def relative_difficulty(biased_loss: Tensor, debiased_loss: Tensor) -> Tensor:
    """W = CE_b / (CE_b + CE_d): near 1 where only the biased model fails. No gradient flows through it."""
    biased_loss = biased_loss.detach()
    return biased_loss / (biased_loss + debiased_loss.detach() + 1e-8)


class LossMemory(nn.Module):
    """A running average of each example's loss, scaled by the largest one in its class."""

    average: Tensor
    seen: Tensor

    def __init__(self, labels: Tensor, n_classes: int, decay: float) -> None:
        super().__init__()
        self.labels, self.n_classes, self.decay = labels, n_classes, decay
        self.register_buffer("average", torch.zeros(len(labels)))
        self.register_buffer("seen", torch.zeros(len(labels), dtype=torch.bool))

    def update(self, index: Tensor, losses: Tensor) -> Tensor:
        """Take in a batch's losses, and return its scaled averages."""
        losses = losses.detach()
        self.average[index] = torch.where(self.seen[index], losses.lerp(self.average[index], self.decay), losses)
        self.seen.index_fill_(0, index, True)
        return self.scaled(index)

    def scaled(self, index: Tensor | slice = slice(None)) -> Tensor:
        largest = self.average.new_zeros(self.n_classes).scatter_reduce_(0, self.labels, self.average, "amax")
        return self.average[index] / largest[self.labels[index]].clamp(min=1e-30)
