"""Rebias's weak networks. Each pools features of small patches, so it sees colour and texture but no shape."""

from torch import nn

from cagl_bench import register_network
from cagl_bench.vision.backbones import AsColour, ChannelsLast, Shape, conv_block


@register_network("pointwise_cnn")
def pointwise_cnn(shape: Shape) -> nn.Module:
    """Two narrow 1×1 convolutions on the image pooled to 4×4: it sees colour alone."""
    layers = ChannelsLast(*conv_block(shape[0], 16, 1), *conv_block(16, 32, 1), nn.AdaptiveAvgPool2d(1))
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), layers)


@register_network("patch_cnn")
def patch_cnn(shape: Shape) -> nn.Module:
    """One 3×3 convolution and a 1×1 one, on every fourth pixel: it sees colour and texture."""
    return ChannelsLast(*conv_block(shape[0], 32, 3, stride=4), *conv_block(32, 32, 1), nn.AdaptiveAvgPool2d(1))


@register_network("bag_resnet18")
def bag_resnet18(shape: Shape) -> nn.Module:
    """In the manner of BagNet: a ResNet-18 whose blocks have 1×1 kernels, and so sees 11×11 patches."""
    from torchvision.models import resnet18

    resnet = resnet18()
    resnet.fc = nn.Identity()
    for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        for block in stage:
            block.conv1, block.conv2 = (
                nn.Conv2d(old.in_channels, old.out_channels, 1, old.stride, bias=False)
                for old in (block.conv1, block.conv2)
            )
    return ChannelsLast(AsColour(), resnet)
