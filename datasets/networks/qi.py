"""The convolutional networks of Qi et al.'s released code, and the small ones of the fast recipes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import register_network
from cagl_bench.vision.backbones import ChannelsLast, Shape, conv_block


class _Convolution(nn.Conv2d):
    """On a map of up to 2×2 it is one matrix, which leaves out the many weights that meet only padding."""

    def forward(self, x: Tensor) -> Tensor:
        (height, width), stride, centre = x.shape[2:], self.stride[0], self.kernel_size[0] // 2
        if max(height, width) > (2 if centre else stride):
            return super().forward(x)
        # Channels last, as the weights lie, so that their gradient needs no copy.
        weight, rows, columns = self.weight.permute(0, 2, 3, 1), range(0, height, stride), range(0, width, stride)
        kernels = [
            weight[:, centre - i : centre - i + height, centre - j : centre - j + width] for i in rows for j in columns
        ]
        pixels = x.permute(0, 2, 3, 1)[:, : kernels[0].shape[1], : kernels[0].shape[2]]
        y = F.linear(pixels.flatten(1), torch.cat(kernels).flatten(1))
        return y.unflatten(1, (len(rows), len(columns), -1)).permute(0, 3, 1, 2)


def _conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [_Convolution(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, second = _conv_norm(inputs, outputs, stride=stride), _conv_norm(outputs, outputs)
        self.residual = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        is_identity = inputs == outputs and outputs > 128
        self.shortcut = nn.Identity() if is_identity else nn.Sequential(*_conv_norm(inputs, outputs, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.residual(x) + self.shortcut(x)).relu_()


@register_network("qi_resnet18")
def qi_resnet18(shape: Shape) -> nn.Module:
    """Qi et al.'s ResNet-18: a 32-channel stem, convolutions in six of its shortcuts, and pooling to 2×2."""
    layers = [*conv_block(shape[0], 32, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs, stride in ((32, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)):
        layers += [_Block(inputs, outputs, stride), _Block(outputs, outputs, 1)]
    for module in nn.ModuleList(layers).modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return ChannelsLast(*layers, nn.AdaptiveAvgPool2d(2))


@register_network("qi_cnn")
def qi_cnn(shape: Shape) -> nn.Module:
    """Qi et al.'s context network for CIFAR: three strided convolutions without BatchNorm."""
    first, second, third = (nn.Conv2d(*sizes, 3, 2, 1) for sizes in ((shape[0], 32), (32, 64), (64, 64)))
    for convolution in (first, second, third):
        nn.init.xavier_uniform_(convolution.weight)
    return ChannelsLast(first, nn.ReLU(inplace=True), second, nn.MaxPool2d(2), nn.ReLU(inplace=True), third)


@register_network("tiny_cnn")
def tiny_cnn(shape: Shape) -> nn.Module:
    """Three strided convolutions with BatchNorm, at a sixth of the arithmetic of `cnn`. It keeps a 4×4 map."""
    layers = [*conv_block(shape[0], 16, stride=2), *conv_block(16, 32, stride=2), *conv_block(32, 64, stride=2)]
    return ChannelsLast(*layers, *([nn.AdaptiveAvgPool2d(4)] if max(shape[1:]) > 32 else []))


@register_network("tiny_pooled_cnn")
def tiny_pooled_cnn(shape: Shape) -> nn.Module:
    """`tiny_cnn` with global pooling, which favours texture over shape."""
    layers = [*conv_block(shape[0], 16, stride=2), *conv_block(16, 32, stride=2), *conv_block(32, 64, stride=2)]
    return ChannelsLast(*layers, nn.AdaptiveAvgPool2d(1))
