"""The user's own pictures, sorted into folders."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cagl_bench import Data, DomainDataset, UserError, hparam, register_dataset
from cagl_bench.examples.class_folders import AS_CLASSES, share_no_class
from cagl_bench.examples.collection import Layout, read_folder
from cagl_bench.examples.listing import Example
from cagl_bench.inputs.collection_dataset import CollectionDataset


@dataclass(frozen=True)
class Tree:
    examples: list[Example]
    """The part of each is its split if it has one, and else its domain."""
    domains: list[str]
    """Empty if the top folders are splits or classes."""
    notes: list[str]
    has_splits_in_domains: bool = False
    advice: str = ""
    """If the domains cannot be told from classes, what the user can do about it."""


@register_dataset("ImageFolder")
class ImageFolder(CollectionDataset, DomainDataset):
    """Your own pictures, in class folders (perhaps inside domains or splits), or beside files that label them."""

    @dataclass(frozen=True)
    class Options(CollectionDataset.Options, DomainDataset.Options):
        root: Path | None = hparam(None, help="the folder, or a zip or tar file of it")
        layout: Layout = hparam("auto", help="classes: the top folders are classes; listed: by label files", added=True)

    @functools.cached_property
    def tree(self) -> Tree:
        if self.options.root is None:
            raise UserError("name the folder, as in ImageFolder:root=pictures")
        tree = read_tree(self.options.root, self.options.layout)
        if self.options.test_env is not None and not tree.domains:
            raise UserError(f"{self.options.root} holds splits or classes, not domains; leave test_env out")
        return tree

    def domain_names(self) -> Sequence[str]:
        return self.tree.domains

    def load(self) -> Data:
        data = super().load() if self.tree.domains else self.load_collection(self.tree.examples)
        return data.replace(notes=[*data.notes, *self.tree.notes])

    def load_domains(self) -> Data:
        tree, held_out = self.tree, self.held_out
        if tree.advice:
            raise UserError(f"no class of {' or '.join(held_out)} is among those trained on; {tree.advice}")
        examples = tree.examples
        if not tree.has_splits_in_domains:
            examples = [example._replace(part="", context=example.part) for example in examples]
        return self.load_domain_collection(examples, held_out, tree.domains)


def read_tree(root: Path, layout: Layout = "auto") -> Tree:
    found = read_folder(root, layout)
    if not found.domains:
        return Tree(found.examples, [], found.notes)
    examples = [example._replace(part=example.part or example.context) for example in found.examples]
    advice = f"name the classes alike everywhere or, {AS_CLASSES}" if share_no_class(found) else ""
    return Tree(examples, found.domains, found.notes, bool(found.examples[0].part), advice)
