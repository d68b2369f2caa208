"""`recipe=fast`, for one core, and `recipe=domainbed`, behind the tables of Gulrajani and Lopez-Paz (ICLR 2021)."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from cagl_bench import Dataset, Recipe, choice, log_uniform
from cagl_bench.plugin.hparams import Distribution

FAST_FOR_DIGITS = Recipe(
    network="cnn", lr=1e-2, batch_size=16, batches="per_domain", steps=1800, warmup=0.05, cosine=True, evaluations=5
)
FAST_FOR_PICTURES = dataclasses.replace(FAST_FOR_DIGITS, normalize="imagenet", weight_decay=5e-5)


class DomainBedRecipe(NamedTuple):
    recipe: Recipe
    search: Mapping[str, Distribution]

    def give_to(self, dataset: Dataset) -> None:
        """A head on frozen features takes the batches and the length, and keeps the rates that suit it."""
        dataset.recipe, dataset.search = self.recipe, self.search
        dataset.feature_recipe = dataclasses.replace(
            dataset.feature_recipe,
            batch_size=self.recipe.batch_size,
            batches=self.recipe.batches,
            steps=self.recipe.steps,
            evaluate_every=self.recipe.evaluate_every,
        )


def for_pictures(evaluate_every: int = 300, batch_below: float = 2**5.5) -> DomainBedRecipe:
    recipe = Recipe(
        network="resnet50",
        pretrained=True,
        batch_norm="frozen",
        normalize="imagenet",
        lr=5e-5,
        batch_size=32,
        batches="per_domain",
        steps=5001,
        evaluate_every=evaluate_every,
    )
    search = {
        "lr": log_uniform(1e-5, 10**-3.5),
        "weight_decay": log_uniform(1e-6, 1e-2),
        "batch_size": log_uniform(8, batch_below),
        "dropout": choice(0.0, 0.1, 0.5),
    }
    return DomainBedRecipe(recipe, search)


def for_digits() -> DomainBedRecipe:
    recipe = Recipe(network="mnist_cnn", lr=1e-3, batch_size=64, batches="per_domain", steps=5001, evaluate_every=100)
    search = {"lr": log_uniform(10**-4.5, 10**-2.5), "weight_decay": choice(0.0), "batch_size": log_uniform(8, 512)}
    return DomainBedRecipe(recipe, search)
