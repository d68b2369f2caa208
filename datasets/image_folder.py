"""The user's own pictures, sorted into folders."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, DomainDataset, UserError, hparam, register_dataset
from cagl_bench.examples.listing import Layout
from cagl_bench.inputs.collection_dataset import CollectionDataset


@register_dataset("ImageFolder")
class ImageFolder(CollectionDataset, DomainDataset):
    """Your own pictures, in class folders (perhaps inside domains or splits), or beside files that label them."""

    @dataclass(frozen=True)
    class Options(CollectionDataset.Options, DomainDataset.Options):
        root: Path | None = hparam(None, help="the folder, or a zip or tar file of it")
        layout: Layout = hparam("auto", help="what the top folders are, or whether folders or lists count", added=True)

    def source(self) -> tuple[Path, Layout]:
        if self.options.root is None:
            raise UserError("name the folder, as in ImageFolder:root=pictures")
        return self.options.root, self.options.layout

    def domain_names(self) -> Sequence[str]:
        if self.options.test_env is not None and not self.collection.domains:
            raise UserError(f"{self.options.root} holds no domains; leave test_env out, or give layout=domains")
        return self.collection.domains

    def load(self) -> Data:
        data = super().load() if self.domain_names() else self.load_splits(self.collection.examples)
        return data.replace(notes=[*data.notes, *self.collection.notes])

    def load_domains(self) -> Data:
        return self.load_in_domains(self.collection.examples, self.held_out, self.collection.domains)
