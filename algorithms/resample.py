"""ERM on group-balanced batches, the reweighting baseline of Sagawa et al. (ICLR 2020).

It minimises the mean over groups of each group's risk. The groups are the class × context pairs that occur, on domains
too, where balancing the domains alone is what ERM's per-domain batches already do. Batches keep the recipe's size.
Where the data has no context labels, the classes are the groups.
"""

from collections.abc import Iterable

from torch import Tensor

from cagl_bench import Dataset, register_algorithm

from ._balance import class_and_context
from .class_balanced import ClassBalanced


@register_algorithm("Resample", replaceable=True)
class Resample(ClassBalanced):
    """Draws every class × context group equally often."""

    needs = {"context"}

    @classmethod
    def needs_on(cls, dataset: Dataset) -> Iterable[str]:
        has_own_groups = cls.groups is not Resample.groups  # a subclass's may well read the contexts
        return cls.needs if "context" in dataset.offers or has_own_groups else set(cls.needs) - {"context"}

    def groups(self) -> Tensor:
        return self.train_set.labels if self.train_set.contexts is None else class_and_context(self.train_set)
