"""Colored MNIST with wrong training labels, which a method must not take for exceptions to the shortcut."""

from dataclasses import dataclass

import numpy as np

from cagl_bench import Data, Split, hparam, register_dataset

from .biased.contexts import generator
from .colored_mnist import ColoredMNIST


@register_dataset("MislabelledMNIST", replaceable=True)
class MislabelledMNIST(ColoredMNIST):
    """Colored MNIST in which some training images have another digit's label, at random."""

    @dataclass(frozen=True)
    class Options(ColoredMNIST.Options):
        wrong: float = hparam(5.0, within=(0, 100), help="the percentage of wrong training labels")

    standard_settings = (99, 95)

    def load(self) -> Data:
        data, random = super().load(), generator("wrong labels", self.options.data_seed)
        train, n_classes = data.train, len(data.classes)
        shifts = random.randint(1, n_classes, len(train)) * (100 * random.rand(len(train)) < self.options.wrong)
        labels = np.mod(train.labels + shifts, n_classes)
        return data.replace(train=Split(train.images, labels, train.contexts, rows=train.rows, units=train.units))
