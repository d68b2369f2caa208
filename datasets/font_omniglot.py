"""Font → Omniglot (Lake et al., Science 2015), after Jin and Rinard, whose own font was never released."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cagl_bench import Data, Source, Split, UserError, hparam, register_dataset
from cagl_bench.sources.decode import decode_pictures
from cagl_bench.sources.files import SourceFile, list_pictures

from .biased.contexts import generator
from .rendering.cutouts import draw_character
from .rendering.synthetic import COPYING_HAND, SyntheticTask, TunableOptions

DRAWINGS = Source(
    "omniglot/images_background.zip",
    ["https://raw.githubusercontent.com/brendenlake/omniglot/master/python/images_background.zip"],
    "68d2efa1b9178cc56df9314c21c6e718",
    ["omniglot/images_background", "omniglot-py/images_background.zip", "omniglot-py/images_background"],
)
# The letter of character01, character02, ... in each folder. This map and the look-alikes are model-labelled.
ALPHABETS = {
    "official": {
        "Latin": "abcdefghijklmnopqrstuvwxyz",
        "Greek": "αβγδεζηθικλμνξοπρστυφχψω",
        "Cyrillic": "абвгдеёжзийклмнопрстуфхцчшщъыьэюя",
        "Hebrew": "".join(chr(code) for code in range(0x5D0, 0x5EB) if code not in (0x5DA, 0x5DD, 0x5DF, 0x5E3, 0x5E5)),
    },
    "dev": {"Armenian": "".join(map(chr, range(0x561, 0x587)))},
}
LOOK_ALIKES = (
    *("aаα", "bь", "cс", "eе", "kкκ", "lι\u05d5", "nη", "oоο\u05e1", "pрρ"),
    *("uυ", "vν", "wω", "xхχ", "yуγ", "вβ", "пπ\u05d7", "тτ", "фφ"),
)
NOTE = "Not the paper's data: the glyphs are a font's, matched to Omniglot's characters by a model-labelled map."


def episode(split: str, way: int, trial: int) -> list[tuple[str, int, str]]:
    """The alphabet, folder number and letter of each class. No two classes look alike."""
    letters = [(name, k, letter) for name, text in ALPHABETS[split].items() for k, letter in enumerate(text, 1)]
    chosen: dict[str, tuple[str, int, str]] = {}
    for position in generator("episode", way, trial).permutation(len(letters)):
        letter = letters[position][2]
        chosen.setdefault(next((group for group in LOOK_ALIKES if letter in group), letter), letters[position])
    if way > len(chosen):
        raise UserError(f"split={split} has {len(chosen)} distinct characters, so way={way} is too many; lower it")
    return sorted(list(chosen.values())[:way])


@register_dataset("FontOmniglot")
class FontOmniglot(SyntheticTask):
    """One font glyph a character for training, and its 20 drawings for testing. Each trial is a new episode."""

    @dataclass(frozen=True)
    class Options(TunableOptions):
        way: int = hparam(20, within=(2, None), help="characters in an episode")
        font: Path | None = hparam(None, help="a TrueType or OpenType file, in place of DejaVu Sans")

    setting_option, standard_settings = "way", (20, 5)
    episodic, hand = True, COPYING_HAND

    def setup(self) -> None:
        self.n_classes = self.options.way
        super().setup()
        if self.options.recipe == "fast":
            self.recipe = dataclasses.replace(self.recipe, steps=150 + 10 * self.n_classes)

    def load(self) -> Data:
        import matplotlib

        font = self.options.font or Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
        characters = episode(self.options.split, self.options.way, self.trial)
        glyphs = [draw_character(letter, font) for _, _, letter in characters]
        source, drawings = DRAWINGS.get(self.data_dir), self._drawings()
        folders = [f"{alphabet}/character{number:02d}" for alphabet, number, _ in characters]
        if missing := sorted(set(folders) - drawings.keys()):
            raise UserError(f"{source} has no drawings of {', '.join(missing)}; delete it to download it again")
        files = [file for folder in folders for file in drawings[folder]]
        labels = np.repeat(np.arange(len(folders)), [len(drawings[folder]) for folder in folders])
        test = Split(decode_pictures(files, self.image_format()).images, labels)
        notes = [NOTE, *(["Development split: the Armenian alphabet."] if self.options.split == "dev" else [])]
        classes = [f"{alphabet} {letter}" for alphabet, _, letter in characters]
        return self.with_objects(glyphs, test, classes=classes, official=False, notes=notes)

    def _drawings(self) -> dict[str, list[SourceFile]]:
        drawings: dict[str, list[SourceFile]] = {}
        for file in list_pictures(DRAWINGS.get(self.data_dir)):
            drawings.setdefault("/".join(file.name.split("/")[-3:-1]), []).append(file)
        return drawings
