"""The base of the built-in data sets that hold out a domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from cagl_bench import Data, DomainDataset, hparam

from ..biased.contexts import DEV_NOTE, withheld_for_development


class DomainBenchmark(DomainDataset):
    @dataclass(frozen=True)
    class Options(DomainDataset.Options):
        split: Literal["official", "dev"] = hparam("official", help="dev evaluates on the training domains", added=True)

    domains: ClassVar[Sequence[str]]

    def domain_names(self) -> Sequence[str]:
        return self.domains

    def load(self) -> Data:
        data = super().load()
        if self.options.split == "official":
            return data
        train = data.train
        assert train.contexts is not None
        withheld = withheld_for_development(train.labels + len(data.classes) * train.contexts, 1 / 5)
        notes = [*data.notes, DEV_NOTE, "Those images are of the training domains, so they show no shift."]
        return data.replace(train=train.subset(~withheld), test=train.subset(withheld), notes=notes)
