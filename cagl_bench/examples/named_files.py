"""Pictures with no class folders, whose names give their classes, as in BAR's train/climbing_0.jpg."""

import re
from collections import Counter
from collections.abc import Mapping

from ..sources.files import SourceFile
from .listing import SPLIT_NAMES, Collection, Example, ordered, some

CLASS_AND_NUMBER = re.compile(r"([^\W\d_](?:\D*[^\W\d_])?)[ ._-]\(?\d+\)?\.\w+")
NOT_CLASSES = re.compile(r"(?i)(img|dsc|pxl|dji|image|photo|pic|picture|frame|scan|screenshot|untitled)([ ._-].*|.)?")


def read_named_files(folders: Mapping[SourceFile, tuple[str, ...]]) -> Collection | None:
    """Nothing, unless all pictures lie in one folder or in split folders, and each name is a class and a number."""
    parts = {file: SPLIT_NAMES.get(names[0].lower()) for file, names in folders.items() if names}
    if "train" in parts.values():
        chosen = {file: part for file, part in parts.items() if part}
    elif len(set(folders.values())) == 1:
        chosen = dict.fromkeys(folders, "")
    else:
        return None
    examples = []
    for file, part in chosen.items():
        match = CLASS_AND_NUMBER.fullmatch(file.name.rpartition("/")[2])
        if not match or (part and len(folders[file]) > 1):
            return None
        examples.append(Example(file, part, match[1]))
    sizes = Counter(example.label for example in examples)
    if len(sizes) < 2 or 2 * len(sizes) > len(examples):
        return None
    if any(NOT_CLASSES.fullmatch(name) or name.lower() in SPLIT_NAMES for name in sizes):
        return None
    notes = [f"There are no class folders, so the files' names give the classes: {some(ordered(sizes), 10)}."]
    if others := [file.name for file in folders if file not in chosen]:
        notes.append(f"Pictures left out, lying in no split: {len(others):,} ({some(others)}).")
    return Collection(examples, notes)
