"""The networks that the recipes name. Importing them registers them."""

from cagl_bench.vision import backbones

from . import jin, qi

__all__ = ["backbones", "jin", "qi"]
