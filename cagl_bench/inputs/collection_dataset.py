"""A collection of the user's pictures as a data set: the splits that it gives, and those that we make for it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from ..examples.leaks import copies_within, joined_units
from ..examples.listing import Example, ordered, some
from ..plugin.data import Data
from ..plugin.frozen import Framing
from ..plugin.hparams import hparam
from ..protocol.stratified import make_split, strata
from ..sources.depth import grey_bits
from ..sources.pictures import FULL_BITS, ImageFormat
from .picture_dataset import PictureDataset, ReadPictures, context_names

FEWEST_TO_DIVIDE = 5
KEEP_TOGETHER = "; stratify=true keeps them together"


class CollectionDataset(PictureDataset):
    @dataclass(frozen=True, kw_only=True)
    class Options(PictureDataset.Options):
        val_fraction: float = hparam(0.1, within=(0.01, 0.45), help="of data that gives no split", added=True)
        test_fraction: float = hparam(0.2, within=(0.01, 0.5), help="of data that gives no split", added=True)
        split_seed: int = hparam(0, help="for data that gives no split", added=True)
        stratify: bool = hparam(False, help="divide each trial's validation pictures class by class", added=True)
        bits: int | None = hparam(None, within=(8, 16), help="those that 16-bit pictures use; by default measured")

    _grey_bits = FULL_BITS
    """Known once the pictures are read."""

    def image_format(self) -> ImageFormat:
        return dataclasses.replace(super().image_format(), grey_bits=self._grey_bits)

    def framing(self) -> Framing:
        return dataclasses.replace(super().framing(), grey_bits=self.image_format().grey_bits)

    def pictures_of(
        self, examples: Sequence[Example], held_out: Sequence[str], contexts: Sequence[str], classes: Sequence[str] = ()
    ) -> ReadPictures:
        bits, notes = grey_bits([example.file for example in examples], getattr(self.options, "bits", None))
        self._grey_bits = bits
        pictures = super().pictures_of(examples, held_out, contexts, classes)
        pictures.data.notes = [*pictures.data.notes, *notes]
        return pictures

    def load_collection(self, examples: Sequence[Example], *, follows_units: bool = True) -> Data:
        """For examples with no domains. Without `follows_units`, three given splits are only checked for units."""
        parts = [example.part for example in examples]
        if set(parts) <= {"", "train"}:
            return self._with_made_split([example._replace(part="") for example in examples])
        self._refuse_fractions("splits")
        notes = []
        if set(parts) == {"train", "val"} and parts.count("val") >= FEWEST_TO_DIVIDE:
            examples = [example._replace(part="test") if example.part == "val" else example for example in examples]
            notes.append("No test pictures are given, so the validation pictures are taken as the test pictures.")
        pictures = self.given_splits(examples)
        data = pictures.data
        if self.options.stratify or (_has_units(pictures.kept) and (follows_units or data.val is None)):
            data = _stratified(data, pictures)
        elif data.val is None:
            notes += copies_within(pictures.kept, pictures.content, ["test"], KEEP_TOGETHER)
        return data.replace(notes=[*data.notes, *notes])

    def load_domain_collection(
        self, examples: Sequence[Example], held_out: Sequence[str], domains: Sequence[str]
    ) -> Data:
        """Every picture as both `train` and `test`. An example's context is its domain."""
        self._refuse_fractions("domains")
        pictures = self.pictures_of([example._replace(part=example.context) for example in examples], held_out, domains)
        data, parts = pictures.data, np.array([example.part for example in examples])[pictures.data.train.rows]
        if self.options.stratify or _has_units(pictures.kept):
            data = _stratified(data, pictures)
        has_splits = bool(parts[0])
        if has_splits:
            data = _with_given_validation(data, parts, held_out)
        if has_splits or not data.stratified:
            is_used = np.isin(pictures.data.train.rows, data.train.rows)
            used = [example for example, is_kept in zip(pictures.kept, is_used, strict=True) if is_kept]
            copies = copies_within(used, pictures.content[is_used], held_out, "" if has_splits else KEEP_TOGETHER)
            data = data.replace(notes=[*data.notes, *copies])
        return data

    def _refuse_fractions(self, given: str) -> None:
        for name in ("val_fraction", "test_fraction", "split_seed"):
            if getattr(self.options, name) != getattr(CollectionDataset.Options, name):
                raise UserError(f"{name} is for pictures with no split, and these lie in {given}; leave it out")

    def _with_made_split(self, examples: Sequence[Example]) -> Data:
        contexts, notes = context_names(examples)
        pictures, options = self.pictures_of(examples, (), contexts), self.options
        data = _stratified(pictures.data, pictures)
        everything = data.train
        assert everything.units is not None
        fractions = {"train": 1 - options.val_fraction - options.test_fraction}
        fractions |= {"val": options.val_fraction, "test": options.test_fraction}
        groups = strata(everything.labels, everything.contexts, everything.units)
        parts = np.array(make_split(groups, everything.units.tolist(), fractions, options.split_seed))
        whole = ["each unit"] * _has_units(pictures.kept)
        whole += ["duplicate pictures"] * (len(np.unique(pictures.content)) < len(parts))
        if len(set(parts)) < len(fractions):
            raise UserError(
                f"the {len(parts):,} pictures are too few to divide into train, val and test"
                + f", keeping {' and '.join(whole)} on one side" * bool(whole)
                + f"; give some class at least three {'units' if whole else 'pictures'}"
            )
        splits = {name: everything.subset(parts == name) for name in fractions}
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
        notes.append(
            f"No split is given, so one was made, stratified by class{' and context' * bool(contexts)}, with seed "
            f"{options.split_seed}: {sizes}." + f" It keeps {' and '.join(whole)} on one side." * bool(whole)
        )
        for name in ("val", "test"):
            if lacking := ordered(
                data.classes[label] for label in np.setdiff1d(everything.labels, splits[name].labels)
            ):
                notes.append(f"Classes too small to have a {name} picture: {some(lacking)}.")
        return data.replace(**splits, notes=[*notes, *data.notes])


def _has_units(examples: Sequence[Example]) -> bool:
    """Whether any two pictures share one."""
    units = [example.unit for example in examples if example.unit]
    return len(set(units)) < len(units)


def _stratified(data: Data, pictures: ReadPictures) -> Data:
    """Trials will divide it class by class, with each unit and the copies of each picture on one side."""
    units = np.zeros(len(data.train.images), np.int64)
    units[pictures.rows] = joined_units(pictures.kept, pictures.content)
    for split in data.splits().values():
        split.units = units[split.rows]
    return data.replace(stratified=True)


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
