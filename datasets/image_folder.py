"""The user's own pictures, sorted into folders."""

import functools
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, DomainDataset, PictureDataset, UserError, hparam, register_dataset
from cagl_bench.pictures.listing import SPLIT_NAMES, Example, ordered, some
from cagl_bench.sources.files import SourceFile, list_files
from cagl_bench.sources.pictures import is_picture

LAYOUTS = "sort them as DOMAIN/CLASS/picture, or as train/CLASS/picture and test/CLASS/picture"


@dataclass(frozen=True)
class Tree:
    examples: list[Example]
    domains: list[str]
    """Empty if the top folders are splits."""
    notes: list[str]


@register_dataset("ImageFolder")
class ImageFolder(PictureDataset, DomainDataset):
    """Your own pictures, as DOMAIN/CLASS/picture, or as train/CLASS/picture with test/ and perhaps val/."""

    @dataclass(frozen=True)
    class Options(PictureDataset.Options, DomainDataset.Options):
        root: Path | None = hparam(None, help="the folder, or a zip or tar file of it")

    @functools.cached_property
    def tree(self) -> Tree:
        if self.options.root is None:
            raise UserError("name the folder, as in ImageFolder:root=pictures")
        tree = read_tree(self.options.root)
        if self.options.test_env is not None and not tree.domains:
            raise UserError(f"{self.options.root} holds train and test, not domains; leave test_env out")
        return tree

    def domain_names(self) -> Sequence[str]:
        return self.tree.domains

    def load(self) -> Data:
        data = super().load() if self.tree.domains else self.load_splits(self.tree.examples)
        return data.replace(notes=[*data.notes, *self.tree.notes])

    def load_domains(self) -> Data:
        return self.decoded(self.tree.examples, self.held_out, self.tree.domains)


def read_tree(root: Path) -> Tree:
    files = list_files(root)
    pictures = [file for file in files if is_picture(file.name)]
    others = Counter(file.path.suffix.lower() or "no extension" for file in files if not is_picture(file.name))
    kinds = some([f"{count:,} {suffix}" for suffix, count in others.most_common()])
    if not pictures:
        raise UserError(f"{root} holds no pictures{f' (only {kinds})' if others else ''}; {LAYOUTS}")
    notes = [f"Files ignored, not being pictures of a known kind: {kinds}."] if others else []
    examples = _examples(root, pictures)
    parts = ordered(example.part for example in examples)
    if not any(SPLIT_NAMES.get(part.lower()) == "train" for part in parts):
        if len(parts) < 2:
            raise UserError(f"{root} holds only '{parts[0]}', so nothing can be held out; {LAYOUTS}")
        return Tree(examples, parts, notes)
    if strays := [part for part in parts if part.lower() not in SPLIT_NAMES]:
        raise UserError(f"{root} holds {some(strays)} beside train, where only test and val belong; move or rename it")
    if len({SPLIT_NAMES[part.lower()] for part in parts}) < len(parts):
        raise UserError(f"{root} holds two folders for one split ({', '.join(parts)}); merge them")
    return Tree([Example(file, SPLIT_NAMES[part.lower()], label) for file, part, label, *_ in examples], [], notes)


def _examples(root: Path, pictures: list[SourceFile]) -> list[Example]:
    def names_at(depth: int) -> set[str]:
        return {file.name.split("/")[depth] for file in pictures}

    # An archive usually wraps everything in one folder.
    depth, top = min(file.name.count("/") for file in pictures), 0
    while depth - top > 2 and len(names_at(top)) == 1 and names_at(top).isdisjoint(SPLIT_NAMES):
        top += 1
    if depth < 2:
        strays = [file.name for file in pictures if file.name.count("/") < 2]
        raise UserError(
            f"{root} holds pictures outside a class folder of a domain or split ({some(strays)}); {LAYOUTS}"
        )
    if depth - top > 2 and {name.lower() for name in names_at(top + 1)} & SPLIT_NAMES.keys():
        raise UserError(f"{root} has splits where classes belong, as in {pictures[0].name}; {LAYOUTS}")
    examples = []
    for file in pictures:
        part, label = map(sys.intern, file.name.split("/")[top : top + 2])
        examples.append(Example(file, part, label, part))
    return examples
