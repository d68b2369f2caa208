"""Preparing a frozen network for many forward passes."""

import torch
from torch import Tensor, nn


class _PackedLinear(nn.Linear):
    """Through oneDNN, with weights laid out once. torch's default, MKL, is slower on AMD's processors."""

    packed: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def for_inference(network: nn.Module, device: torch.device) -> nn.Module:
    """In place. The result computes the same, but cannot be trained, moved or saved."""
    network.to(device)
    for layer in network.modules():
        if type(layer) is nn.Conv2d:
            layer.to(memory_format=torch.channels_last)
        elif type(layer) is nn.Linear and device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
            layer.__class__ = _PackedLinear
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 1024)
    return network
