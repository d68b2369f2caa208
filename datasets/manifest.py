"""The user's own pictures, listed in a CSV file."""

from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, PictureDataset, UserError, hparam, register_dataset
from cagl_bench.pictures.manifest_file import read_manifest


@register_dataset("Manifest")
class Manifest(PictureDataset):
    """Your own pictures, listed in a CSV file with the columns path, label, split and perhaps context."""

    @dataclass(frozen=True)
    class Options(PictureDataset.Options):
        file: Path | None = hparam(None, help="the CSV file; its paths are relative to it")
        path: str = hparam("path", help="the column that holds the paths")
        label: str = hparam("label", help="the column that holds the classes")
        split: str = hparam("split", help="the column that holds train, val or test")
        context: str | None = hparam(None, help="the column that holds the contexts; by default `context`, if present")

    def load(self) -> Data:
        options = self.options
        if options.file is None:
            raise UserError("name the CSV file, as in Manifest:file=pictures.csv")
        columns = {role: getattr(options, role) or role for role in ("path", "label", "split", "context")}
        return self.load_splits(read_manifest(options.file, columns, needs_context=bool(options.context)))
