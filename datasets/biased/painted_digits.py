"""A base for data sets that paint each digit in a context that its class prefers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cagl_bench import Data, Dataset, Recipe, Split
from cagl_bench.sources.cache import array_digest, cached

from .contexts import DEV_NOTE, RATIOS, BiasOptions, assign_contexts, generator
from .digits import CLASSES, Digits, mnist

# Qi et al.'s: 50 epochs, with the rate cut fivefold after 30.
MNIST_RECIPE = Recipe(network="mlp", lr=1e-3, batch_size=256, epochs=50, decay_at=(0.6,), decay_by=0.2)
DIGITS_RECIPE = Recipe(network="mlp", lr=1e-3, batch_size=64, epochs=40, decay_at=(0.6,), decay_by=0.2)
CHUNK = 5000


class PaintedDigits(Dataset):
    """A subclass overrides `paint`."""

    Options = BiasOptions  # type: ignore[assignment]
    setting_option = "ratio"
    standard_settings: ClassVar[Sequence[float]] = RATIOS
    recipe = MNIST_RECIPE
    context_names: ClassVar[Sequence[str]] = ()
    aligned: ClassVar[bool] = True
    """Whether context k is class k's own."""
    painting_version = 1
    """Part of the cache key: raise it when `paint` changes."""

    def digits(self) -> tuple[Digits, Digits]:
        return mnist(self.data_dir, self.options.split)

    def paint(self, grey: np.ndarray, contexts: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        """From N×H×W uint8 digits to N×C×H×W uint8 images."""
        raise NotImplementedError

    def contexts_of(self, labels: np.ndarray, ratio: float) -> np.ndarray:
        return assign_contexts(labels, ratio, self.options.data_seed)

    def load(self) -> Data:
        train, test = self.digits()
        return Data(
            train=self.painted(train, "train", self.options.ratio),
            test=self.painted(test, "test", self.options.test_ratio),
            classes=CLASSES,
            contexts=self.context_names,
            aligned=self.aligned,
            notes=[DEV_NOTE] if self.options.split == "dev" else [],
        )

    def painted(self, digits: Digits, part: str, ratio: float) -> Split:
        contexts = self.contexts_of(digits.labels, ratio)

        def build(_: object) -> dict[str, np.ndarray]:
            random = generator(part, self.options.data_seed)
            chunks = [slice(start, start + CHUNK) for start in range(0, len(contexts), CHUNK)]
            return {"images": np.concatenate([self.paint(digits.images[c], contexts[c], random) for c in chunks])}

        options = {name: str(value) for name, value in vars(self.options).items() if not name.endswith("ratio")}
        key = (self.painting_version, part, ratio, options, array_digest(digits.images))
        return Split(cached(self.name, key, build)["images"], digits.labels, contexts, units=digits.units)
