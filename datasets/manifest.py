"""The user's own pictures, listed in a file."""

from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, UserError, hparam, register_dataset
from cagl_bench.examples.collection import read_manifest_source
from cagl_bench.inputs.collection_dataset import CollectionDataset


@register_dataset("Manifest")
class Manifest(CollectionDataset):
    """Your own pictures, listed in a CSV file with the columns path, label and perhaps split, context and unit."""

    @dataclass(frozen=True)
    class Options(CollectionDataset.Options):
        file: Path | None = hparam(None, help="a CSV, JSON Lines or 'path label' file, or a folder of such files")
        path: str = hparam("path", help="the column that holds the paths, relative to the file")
        label: str = hparam("label", help="the column that holds the classes")
        split: str = hparam("split", help="the column that holds train, val or test")
        context: str | None = hparam(None, help="the column that holds the contexts; by default `context`, if present")
        unit: str | None = hparam(None, help="the column of patients or the like, or none; by default `unit`")

    def load(self) -> Data:
        options = self.options
        if options.file is None:
            raise UserError("name the CSV file, as in Manifest:file=pictures.csv")
        named = {role: name for role in ("path", "label", "split") if (name := getattr(options, role) or role) != role}
        named |= {role: name for role in ("context", "unit") if (name := getattr(options, role))}
        if ignores_units := named.get("unit") == "none":
            del named["unit"]
        found = read_manifest_source(options.file, named)
        examples = [example._replace(unit="") for example in found.examples] if ignores_units else found.examples
        data = self.load_collection(examples, follows_units="unit" in named)
        return data.replace(notes=[*data.notes, *found.notes])
