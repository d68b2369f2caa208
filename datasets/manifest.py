"""The user's own pictures, listed in a file."""

from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, UserError, hparam, register_dataset
from cagl_bench.examples.listing import Layout
from cagl_bench.inputs.collection_dataset import CollectionDataset


@register_dataset("Manifest")
class Manifest(CollectionDataset):
    """Your own pictures, listed in a CSV file with the columns path, label and perhaps split, context and unit."""

    @dataclass(frozen=True)
    class Options(CollectionDataset.Options):
        file: Path | None = hparam(None, help="a CSV, JSON Lines or 'path label' file, or a folder of such files")
        path: str = hparam("path", help="the column that holds the paths, relative to the file")
        label: str = hparam("label", help="the column that holds the classes")
        split: str = hparam("split", help="the column that holds train, val or test; none has a split made")

    def source(self) -> tuple[Path, Layout]:
        if self.options.file is None:
            raise UserError("name the CSV file, as in Manifest:file=pictures.csv")
        return self.options.file, "listed"

    def load(self) -> Data:
        data = self.load_splits(self.collection.examples)
        return data.replace(notes=[*data.notes, *self.collection.notes])
