import pytest
import torch
from torch import nn

from cagl_datasets.networks.qi import qi_resnet18


@pytest.mark.parametrize("height, width", [(32, 32), (16, 32), (48, 48)])
def test_skipping_the_weights_that_meet_padding_changes_no_output_or_gradient(height, width):
    torch.manual_seed(0)
    network, x = qi_resnet18((3, height, width)).double(), torch.rand(3, 3, height, width, dtype=torch.float64)

    def output_and_gradients():
        output = network(x)
        return [output, *torch.autograd.grad(output.square().sum(), list(network.parameters()))]

    ours = output_and_gradients()
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.__class__ = nn.Conv2d
    torch.testing.assert_close(ours, output_and_gradients())
