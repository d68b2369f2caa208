"""The synthetic-to-real data sets, on small files made here."""

import hashlib
import io
import zipfile
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from helpers import finish, make_trainer
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageOps

from cagl_bench import UserError, data, testing
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.plugin.images import ImageStore
from cagl_bench.sources.download import Source
from cagl_datasets import font_omniglot
from cagl_datasets.rendering import effects as _effects
from cagl_datasets.rendering import pen as _pen
from cagl_datasets.rendering import signs as _signs
from cagl_datasets.rendering.cutouts import draw_character, fitted, ink_of
from cagl_datasets.rendering.synthetic import CHECKSUMS, authors_objects

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
DEJAVU = FONTS / "DejaVuSans.ttf"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(Source, "_download", lambda self, target: pytest.fail(f"tried to download {target}"))


def letter(character):
    """Dark on white."""
    return ImageOps.invert(draw_character(character, DEJAVU).crop((55, 55, 145, 145)))


def disc(colour, size=40):
    picture = Image.new("RGB", (size, size), "white")
    ImageDraw.Draw(picture).ellipse((0, 0, size - 1, size - 1), fill="white", outline=colour, width=size // 6)
    return picture


def glyphs(folder, objects, options="", tests=None):
    """By default, the test images are the objects, turned a little."""
    (folder / "objects").mkdir(parents=True, exist_ok=True)
    for name, picture in objects.items():
        picture.save(folder / "objects" / f"{name}.png")
    for name, picture in (objects if tests is None else tests).items():
        (folder / "test" / name).mkdir(parents=True)
        for angle in range(-10, 11, 5):
            picture.rotate(angle, fillcolor=picture.getpixel((0, 0))).save(folder / "test" / name / f"{angle}.png")
    return expand_dataset(f"Glyphs:objects={folder / 'objects'},test={folder / 'test'},{options}")[0]


def save_upside_down(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 3
    picture.rotate(180).save(path.with_suffix(".jpg"), exif=exif, quality=95)


def with_alpha(picture, colour):
    result = Image.new("RGBA", picture.size, colour)
    result.putalpha(ImageOps.invert(picture.convert("L")))
    return result


WRITERS = {
    "light on dark": lambda picture, path: ImageOps.invert(picture).save(path),
    "black with alpha": lambda picture, path: with_alpha(picture, "black").save(path),
    "white with alpha": lambda picture, path: with_alpha(picture, "white").save(path),
    "palette": lambda picture, path: picture.quantize(16).save(path),
    "grey": lambda picture, path: picture.convert("L").save(path),
    "16-bit": lambda picture, path: Image.fromarray(np.asarray(picture.convert("L")) * np.uint16(257)).save(path),
    "CMYK": lambda picture, path: picture.convert("CMYK").save(path.with_suffix(".jpg"), quality=95),
    "EXIF-rotated": save_upside_down,
}


def test_pictures_load_as_they_look(tmp_path):
    dataset = glyphs(tmp_path, {"plain": letter("F")})
    for name, write in WRITERS.items():
        (tmp_path / "test" / name).mkdir()
        for path in (tmp_path / "objects" / f"{name}.png", tmp_path / "test" / name / "0.png"):
            write(letter("F"), path)
    loaded = dataset.data
    plain, objects = loaded.classes.index("plain"), loaded.train.images.astype(float)
    assert dataset.style == "strokes" and objects[plain].max() > 200
    assert np.abs(objects - objects[plain]).mean((1, 2, 3)).max() < 3
    tests = loaded.test.images[loaded.test.labels != plain].astype(float)
    assert len(tests) == len(WRITERS) and tests.max() > 200 and np.abs(tests - tests[0]).mean((1, 2, 3)).max() < 3


def filled(shape):
    picture = Image.new("RGB", (60, 60), "white")
    ImageDraw.Draw(picture).regular_polygon((30, 30, 22), shape, fill="black")
    return picture


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "objects"),
    [
        ("strokes", {"i": letter("i"), "O": letter("O"), "X": letter("X")}),
        ("strokes", {"triangle": filled(3), "square": filled(4)}),
        ("pictures", {"red": disc("red"), "blue": disc("blue")}),
    ],
)
def test_a_users_own_task_is_learnt(tmp_path, style, objects):
    dataset = glyphs(tmp_path, objects)
    trainer = finish(make_trainer("GreedyBiasCorrection", dataset, steps=50, batch_size=12, evaluations=1))
    assert dataset.style == style
    assert trainer.records[-1]["metrics"]["test"]["acc"] > 0.85


@pytest.mark.parametrize(
    ("objects", "tests", "message"),
    [
        ({"a": letter("a"), "b": letter(".").crop((0, 0, 9, 9))}, None, "class 'b'.* is blank"),
        ({"a": letter("a"), "b": Image.new("RGBA", (9, 9))}, None, "class 'b'.* is blank"),
        ({"a": letter("a"), "b": letter("b")}, {"a": letter("a"), "z": letter("z")}, "test class 'z' has no object"),
        ({"a": letter("a")}, None, "only the class 'a'"),
    ],
)
def test_bad_objects_are_named(tmp_path, objects, tests, message):
    with pytest.raises(UserError, match=message):
        glyphs(tmp_path, objects, tests=tests).load()


def test_bad_fonts_and_missing_glyphs_are_named(tmp_path):
    with pytest.raises(UserError, match="lacks the character 'ж'"):
        draw_character("ж", FONTS / "cmr10.ttf")
    with pytest.raises(UserError, match="cannot read the font"):
        expand_dataset(f"DigitMNIST:font={__file__}", tmp_path)[0].load()
    with pytest.raises(UserError, match="needs the option 'objects'"):
        expand_dataset("Glyphs")[0].load()
    (tmp_path / "synthetic/font").mkdir(parents=True)
    for digit in "012345689":
        letter(digit).save(tmp_path / f"synthetic/font/{digit}.png")
    with pytest.raises(UserError, match="no picture of class 7"):
        expand_dataset("DigitMNIST", tmp_path)[0].load()


def test_an_interrupted_download_of_the_glyphs_carries_on(tmp_path, monkeypatch):
    asked = []

    def download(source, target):
        asked.append(target.name)
        if len(asked) == 2:
            raise UserError("offline")
        letter(target.stem).save(target)

    for k in "012":
        letter(k).save(tmp_path / f"{k}.png")
    digests = b"".join(hashlib.sha256((tmp_path / f"{k}.png").read_bytes()).digest() for k in "012")
    monkeypatch.setitem(CHECKSUMS, "mnist/data/font", hashlib.sha256(digests).hexdigest())
    monkeypatch.setattr(Source, "_download", download)
    with pytest.raises(UserError, match="offline"):
        authors_objects(tmp_path, "digit_font.zip", "mnist/data/font", 3, ".png")
    for _ in range(2):
        assert len(authors_objects(tmp_path, "digit_font.zip", "mnist/data/font", 3, ".png")) == 3
    assert asked == ["0.png", "1.png", "1.png", "2.png"]


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("style", ["strokes", "pictures"])
def test_renderers_vary_each_image_and_stay_on_their_device(tmp_path, style, recipe):
    dataset = glyphs(tmp_path, {"O": letter("O"), "4": letter("4")}, f"style={style},recipe={recipe}")
    composition, rows = dataset.composition(), torch.zeros(4, dtype=torch.long)
    torch.manual_seed(0)
    images, masks = composition.render(rows, 1.0), composition.sample_objects(rows, 1.0).mask
    assert images.shape[1:] == dataset.data.test.images.shape[1:] and images.min() >= 0 and images.max() <= 1
    assert len(masks.unique(dim=0)) == 4 and 0.02 < (masks > 0).float().mean() < 0.8
    assert len(composition.sample_objects(rows, None).mask.unique(dim=0)) == 1
    assert composition.to("meta").render(rows.to("meta"), 1.0).is_meta


@pytest.mark.slow
@pytest.mark.parametrize(("style", "millions", "live"), [("strokes", 4.76, False), ("pictures", 12.66, True)])
def test_the_papers_recipes_train(tmp_path, style, millions, live):
    dataset = glyphs(tmp_path, {"O": letter("O"), "4": letter("4")}, f"style={style},recipe=paper")
    trainer = testing.make_trainer("GreedyBiasCorrection", dataset, steps=1)
    algorithm = trainer.algorithm
    assert sum(parameter.numel() for parameter in algorithm.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)
    assert (algorithm.hparams.refine_steps, algorithm.recipe.steps, algorithm.recipe.batch_size) == (8, 6000, 10)
    assert (algorithm.recipe.batch_norm == "live") == live
    assert np.isfinite(finish(trainer).records[-1]["losses"]["loss"])


def test_equalising_matches_pillow():
    picture = Image.fromarray((np.random.RandomState(0).rand(64, 64, 3) ** 2 * 90).astype(np.uint8))
    expected = np.asarray(ImageOps.equalize(ImageOps.autocontrast(picture, cutoff=1))).transpose(2, 0, 1)
    ours = _signs.equalised(torch.tensor(np.asarray(picture)).permute(2, 0, 1)[None] / 255)[0] * 255
    assert np.abs(ours.numpy() - expected).mean() < 0.5


def test_no_distortion_leaves_the_pixels_in_place():
    x = torch.zeros(2, 1, 8, 8)
    for grid in (_effects.random_perspective(x, 0), _effects.random_affine(x, 0, 0, (1, 1), 0)):
        torch.testing.assert_close(grid[0], _effects.pixel_centres(8, x.device)[..., :2])


def test_the_pen_finds_where_to_loop_and_where_to_open():
    paths = {character: _pen.PenPath(fitted(ink_of(letter(character)), 52, 64) > 0.5) for character in "024"}
    assert [character for character, path in paths.items() if path.opening] == ["4"]
    assert [character for character, path in paths.items() if path.low_corners] == ["2"]
    assert [len(paths[character].ends) for character in "02"] == [0, 2]


def write_zip(path, members):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if isinstance(content, Image.Image):
                content.save(file := io.BytesIO(), Image.registered_extensions()[Path(name).suffix])
                content = file.getvalue()
            archive.writestr(name, content)


@pytest.fixture(params=["official", "unpacked", "packs"])
def signs(request, tmp_path):
    """A photograph's grey level is five times its class."""
    suffix, folder = "jpg" if request.param == "packs" else "ppm", tmp_path / "gtsrb"
    photo = {k: Image.new("RGB", (30 + k, 41), (5 * k,) * 3) for k in range(43)}
    train = {
        f"GTSRB/Final_Training/Images/{k:05d}/{track:05d}_{frame:05d}.{suffix}": photo[k]
        for k in (0, 42)
        for track in range(5)
        for frame in range(2)
    }
    test = {f"GTSRB/Final_Test/Images/{n:05d}.{suffix}": photo[42 - n] for n in range(10)}
    rows = "".join(f"{n:05d}.ppm;53;54;6;5;48;49;{42 - n}\r\n" for n in range(10))
    labels = {"GT-final_test.csv": "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r\n" + rows}
    archives = {"GTSRB_train_subset.zip": train, "GTSRB_test.zip": {**test, **labels}}
    if request.param != "packs":
        test["GTSRB/Final_Test/Images/GT-final_test.test.csv"] = "Filename;Width\r\n"
        names = ("GTSRB_Final_Training_Images.zip", "GTSRB_Final_Test_Images.zip", "GTSRB_Final_Test_GT.zip")
        archives = dict(zip(names, (train, test, labels), strict=True))
    for name, members in archives.items():
        write_zip(folder / name, members)
        if request.param == "unpacked":
            with zipfile.ZipFile(folder / name) as archive:
                archive.extractall(folder)
            (folder / name).unlink()
    write_zip(tmp_path / "synthetic/picto.zip", {f"Picto/{k}.jpg": disc((5 * k, 0, 0)) for k in range(43)})
    return tmp_path


def test_gtsrb_loads_in_every_layout(signs):
    real, dev, picto = (expand_dataset(name, signs)[0] for name in ("GTSRB", "GTSRB:split=dev", "PictoGTSRB"))
    for split in (real.data.train, real.data.test, picto.data.test):
        np.testing.assert_allclose(split.images.mean((1, 2, 3)), 5 * split.labels, atol=1.5)
    assert (len(real.data.train), len(real.data.test), len(picto.data.train)) == (20, 10, 43)
    assert not real.data.official and real.recipe == picto.recipe
    assert len(dev.data.test) == 4 and set(dev.data.test.units).isdisjoint(dev.data.train.units)
    # The white inside of a ring is part of the sign, although the background is white too.
    mask = picto.composition().sample_objects(torch.tensor([42]), None).mask[0, 0]
    assert (mask[16, 16], mask[5, 5]) == (pytest.approx(1), 0)


def test_episodes_differ_by_trial_and_hold_no_look_alikes():
    alphabets = font_omniglot.ALPHABETS
    assert {name: len(text) for name, text in alphabets["official"].items()} == {
        "Latin": 26, "Greek": 24, "Cyrillic": 33, "Hebrew": 22,
    }  # fmt: skip
    assert alphabets["dev"].keys().isdisjoint(alphabets["official"])
    episodes = [{letter for _, _, letter in font_omniglot.episode("official", 20, trial)} for trial in range(100)]
    assert len(set(map(frozenset, episodes))) == 100 and len(set().union(*episodes)) == 105
    assert all(len(letters) == 20 for letters in episodes)
    assert all(len(letters & set(group)) < 2 for letters in episodes for group in font_omniglot.LOOK_ALIKES)
    with pytest.raises(UserError, match="way=100 is too many"):
        font_omniglot.episode("official", 100, 0)


def test_biased_digits_compose_to_their_stored_images():
    dataset = expand_dataset("BiasedDigits:ratio=90")[0]
    train, composition = dataset.data.train, dataset.composition()
    assert dataset.offers == {"context", "composition"}
    assert np.mean(train.contexts == train.labels) == pytest.approx(0.9, abs=0.01)
    objects = composition.sample_objects(torch.from_numpy(train.rows), 1.0)
    composed = composition.compose(objects, composition.colours[train.contexts])
    torch.testing.assert_close(composed, ImageStore(train, torch.device("cpu"))[:], atol=1 / 255, rtol=0)


def test_data_show_draws_the_chain(tmp_path, monkeypatch):
    from cagl_bench.analysis import contact_sheet

    drawn = {}
    monkeypatch.setattr(contact_sheet, "_draw", lambda panels, *_: drawn.update(panels) or Figure())
    assert data.main(["show", "BiasedDigits", "--output_dir", str(tmp_path)]) == 0
    _, _, composed, refined = drawn["GreedyBiasCorrection: rendered → context → composed → refined"].split(10)
    assert (refined - composed).abs().max() == pytest.approx(10 / 255, abs=1e-6)
