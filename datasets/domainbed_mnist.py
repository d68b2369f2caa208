"""DomainBed's two sets of digits. Each deals all 70,000 of MNIST among its domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from PIL import Image

from cagl_bench import Data, Split, hparam, register_dataset
from cagl_bench.sources.cache import array_digest, cached
from cagl_bench.sources.domainbed import DIGIT_DATASETS

from .biased.contexts import generator
from .biased.digits import CLASSES, Digits, mnist
from .domains import recipes
from .domains.held_out import DomainBenchmark


class DealtDigits(DomainBenchmark):
    """A subclass overrides `transformed`, whose result is cached under the data set's name and `version`."""

    @dataclass(frozen=True)
    class Options(DomainBenchmark.Options):
        recipe: Literal["fast", "domainbed"] = hparam("fast", help="a small CNN, or DomainBed's network and budget")
        data_seed: int = hparam(0, help="another deal of the digits")

    classes: ClassVar[Sequence[str]]
    recipe = recipes.FAST_FOR_DIGITS

    def setup(self) -> None:
        if self.options.recipe == "domainbed":
            recipes.for_digits().give_to(self)

    def transformed(self, digits: Digits, domains: np.ndarray, random: np.random.RandomState) -> Digits:
        """The N×C×H×W images and the labels, for digits of these domains."""
        raise NotImplementedError

    def load_domains(self) -> Data:
        train, test = mnist(self.data_dir)

        def deal(_: Path) -> dict[str, np.ndarray]:
            random = generator("deal", self.options.data_seed)
            digits = Digits(np.concatenate([train.images, test.images]), np.concatenate([train.labels, test.labels]))
            order = random.permutation(len(digits.labels))
            domains = np.arange(len(order)) % len(self.domains)
            images, labels, _units = self.transformed(digits.subset(order), domains, random)
            return {"images": images, "labels": labels, "domains": domains}

        key = [self.name, self.version, self.options.data_seed, array_digest(train.images)]
        arrays = cached("dealt-digits", key, deal)
        everything = Split(arrays["images"], arrays["labels"], arrays["domains"])
        return Data(everything, everything, self.classes)


@register_dataset("RotatedMNIST", replaceable=True)
class RotatedMNIST(DealtDigits):
    """MNIST turned by 0 to 75 degrees, one angle a domain (Ghifary et al., ICCV 2015), as DomainBed makes it."""

    domains, classes = DIGIT_DATASETS["RotatedMNIST"], CLASSES

    def transformed(self, digits: Digits, domains: np.ndarray, random: np.random.RandomState) -> Digits:
        images = np.empty_like(digits.images)
        for row, (image, domain) in enumerate(zip(digits.images, domains, strict=True)):
            images[row] = Image.fromarray(image).rotate(int(self.domains[domain]), Image.Resampling.BILINEAR)
        return Digits(images[:, None], digits.labels)


@register_dataset("DomainBedColoredMNIST", replaceable=True)
class DomainBedColoredMNIST(DealtDigits):
    """Two noisy classes of digits, whose colour predicts the label in two domains and the opposite in the third."""

    domains, classes = DIGIT_DATASETS["ColoredMNIST"], ("5 to 9", "0 to 4")
    label_noise, colour_noise = 0.25, (0.1, 0.2, 0.9)

    def transformed(self, digits: Digits, domains: np.ndarray, random: np.random.RandomState) -> Digits:
        count = len(domains)
        labels = (digits.labels < 5) ^ (random.rand(count) < self.label_noise)
        colours = labels ^ (random.rand(count) < np.array(self.colour_noise)[domains])
        images = np.zeros((count, 2, *digits.images.shape[1:]), np.uint8)
        images[np.arange(count), colours.astype(np.int64)] = digits.images
        return Digits(images, labels.astype(np.int64))
