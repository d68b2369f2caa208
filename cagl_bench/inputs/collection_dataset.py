"""A collection of the user's pictures as a data set: the splits that it gives, and those that we make for it."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..examples.collection import read_collection
from ..examples.copies import find_copies
from ..examples.listing import Choices, Collection, Example, Layout, plain_name
from ..examples.splitting import leaked, made_split
from ..examples.units import joined
from ..plugin.data import Data
from ..plugin.frozen import Framing
from ..plugin.hparams import hparam
from ..sources.decode import sketches_of
from ..sources.depth import grey_bits
from ..sources.pictures import FULL_BITS, ImageFormat
from .picture_dataset import PictureDataset, ReadPictures, context_names, in_given_splits

FEWEST_TO_DIVIDE = 5
ROLES = ("path", "label", "split", "context", "unit")


class CollectionDataset(PictureDataset):
    """A subclass says where the pictures are, through `source`."""

    @dataclass(frozen=True, kw_only=True)
    class Options(PictureDataset.Options):
        path: str | None = hparam(None, help="a list's column of paths, if it has no usual name")
        label: str | None = hparam(None, help="its column of classes")
        split: str | None = hparam(None, help="its column of train, val and test; none has a split made")
        context: str | None = hparam(None, help="its column of contexts; by default `context`, if present")
        unit: str | None = hparam(None, help="its column of patients or the like; none ignores all units but copies")
        keep: str | None = hparam(None, help="what not to set aside, joined by +: masks, zeros, leaks, or a label")
        skip: str | None = hparam(None, help="what else to set aside, joined by +: zeros, a label or a folder")
        val_fraction: float = hparam(0.1, within=(0.01, 0.45), help="of data that gives no split", added=True)
        test_fraction: float = hparam(0.2, within=(0.01, 0.5), help="of data that gives no split", added=True)
        split_seed: int = hparam(0, help="for data that gives no split", added=True)
        stratify: bool | None = hparam(None, help="false draws a trial's validation pictures regardless of class")
        bits: int | None = hparam(None, within=(8, 16), help="those that 16-bit pictures use; by default measured")

    _grey_bits = FULL_BITS
    """Known once the pictures are read."""

    def source(self) -> tuple[Path, Layout]:
        raise NotImplementedError

    @functools.cached_property
    def choices(self) -> Choices:
        options = vars(self.options)
        columns = {
            role: options[role] for role in ROLES if options[role] not in (None, "", getattr(self.Options, role))
        }
        keep, skip = (frozenset(map(plain_name, filter(None, (options[n] or "").split("+")))) for n in ("keep", "skip"))
        return Choices(self.source()[1], columns, keep, skip)

    @functools.cached_property
    def collection(self) -> Collection:
        return read_collection(self.source()[0], self.choices)

    def overview(self) -> Sequence[str]:
        return self.collection.overview()

    def image_format(self) -> ImageFormat:
        return dataclasses.replace(super().image_format(), grey_bits=self._grey_bits)

    def framing(self) -> Framing:
        return dataclasses.replace(super().framing(), grey_bits=self.image_format().grey_bits)

    def load_splits(self, examples: Sequence[Example]) -> Data:
        """For examples with no domains."""
        parts, options = [example.part for example in examples], self.options
        contexts, notes = context_names(examples)
        if set(parts) <= {"", "train"}:
            pictures = self._joined([example._replace(part="") for example in examples], (), contexts)
            data, fractions = pictures.data, {"val": options.val_fraction, "test": options.test_fraction}
            assert data.train.units is not None
            fractions = {"train": 1 - options.val_fraction - options.test_fraction, **fractions}
            made, said = made_split(pictures.kept, data.train.units, fractions, options.split_seed)
            splits = {name: data.train.subset(made == name) for name in fractions}
            return data.replace(**splits, stratified=True, notes=[*said, *notes, *data.notes])
        self._refuse_fractions("splits")
        if set(parts) == {"train", "val"} and parts.count("val") >= FEWEST_TO_DIVIDE:
            examples = [example._replace(part="test") if example.part == "val" else example for example in examples]
            notes.append("No test pictures are given, so the validation pictures are taken as the test pictures.")
        self.require_train_and_test(examples)
        pictures = self._joined(examples, ("val", "test"), contexts)
        data = in_given_splits(pictures)
        if data.val is not None and not options.stratify and not _has_units(pictures.data):
            data = _without_units(data).replace(stratified_holdout=data.stratified)
        return data.replace(notes=[*data.notes, *notes])

    def load_in_domains(self, examples: Sequence[Example], held_out: Sequence[str], domains: Sequence[str]) -> Data:
        """Every picture as both `train` and `test`. An example's context is its domain."""
        self._refuse_fractions("domains")
        data = self._joined([example._replace(part=example.context) for example in examples], held_out, domains).data
        parts = np.array([example.part for example in examples])[data.train.rows]
        return _with_given_validation(data, parts, held_out) if parts[0] else data

    def _joined(self, examples: Sequence[Example], held_out: Sequence[str], contexts: Sequence[str]) -> ReadPictures:
        """With units that hold the copies too, and without the held-out pictures that training would have seen."""
        files = [example.file for example in examples]
        self._grey_bits, notes = grey_bits(files, self.options.bits)
        data, kept, decoded = self.pictures_of(examples, held_out, contexts)
        everything = data.train
        sketches = sketches_of(files, self._grey_bits) if decoded.sketches is None else decoded.sketches
        copies = find_copies(sketches[everything.rows], decoded.content[everything.rows], everything.labels)
        everything.units = joined([example.unit for example in kept], copies.tolist())
        is_leaked, phrases = leaked(kept, everything.units, held_out)
        if "leaks" in self.choices.keep:
            notes += [f"{phrase}, which inflates the scores." for phrase in phrases]
        elif phrases:
            notes += [f"{phrase}. The scores leave these leaked pictures out." for phrase in phrases]
            parts = {example.part for example in kept}
            everything, kept = everything.subset(~is_leaked), list(itertools.compress(kept, ~is_leaked))
            emptied = sorted(parts - {example.part for example in kept} - {"val"})
            if emptied:
                raise UserError(
                    f"nothing of {emptied[0]} is left to score, since {'; '.join(phrases)}. Give split=none to have a "
                    "split made, unit=none if these are no units, or keep=leaks to score them all the same"
                )
        stratified = self.options.stratify is not False
        data = data.replace(train=everything, test=everything, stratified=stratified, notes=[*data.notes, *notes])
        return ReadPictures(
            data if stratified or _has_units(data) or not held_out else _without_units(data), kept, decoded
        )

    def _refuse_fractions(self, given: str) -> None:
        for name in ("val_fraction", "test_fraction", "split_seed"):
            if getattr(self.options, name) != getattr(CollectionDataset.Options, name):
                raise UserError(f"{name} is for pictures with no split, and these lie in {given}; leave it out")


def _has_units(data: Data) -> bool:
    """Whether any two pictures share one."""
    return data.train.units is not None and len(np.unique(data.train.units)) < len(data.train)


def _without_units(data: Data) -> Data:
    """Units of one picture each divide nothing, but would count in the fingerprint."""
    for split in data.splits().values():
        split.units = None
    return data.replace(stratified=False)


def _with_given_validation(data: Data, parts: np.ndarray, held_out: Sequence[str]) -> Data:
    """Each domain keeps two of its splits: one to train or test on, and one for validation."""
    everything, uses = data.train, dict[str, None]()
    is_main, is_validation = np.zeros((2, len(parts)), bool)
    for number, domain in sorted(enumerate(data.contexts), key=lambda item: item[1] in held_out):
        members = everything.contexts == number
        given = set(parts[members])
        main = "test" if domain in held_out and "test" in given else "train"
        validation = next((name for name in ("val", "test", "train") if name in given - {main}), "")
        is_main |= members & (parts == main)
        is_validation |= members & (parts == validation)
        role = "a held-out domain is tested" if domain in held_out else "a training domain is trained"
        uses[f"{role} on its {main} and validated on {f'its {validation}' if validation else 'a part of that'}"] = None
    kept = everything.subset(is_main | is_validation)
    notes = [*data.notes, f"The given splits take the place of the hold-out fraction: {'; '.join(uses)}."]
    return data.replace(train=kept, test=kept, validation_rows=everything.rows[is_validation], notes=notes)
