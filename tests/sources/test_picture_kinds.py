"""Pictures from phones, scanners and printers are read as they look."""

import base64
import io
import struct
import zlib

import numpy as np
import pytest
import tiny_backbones  # noqa: F401
import torch
from grey_pictures import write_greys
from helpers import launch
from PIL import Image, ImageDraw

import cagl_bench
from cagl_bench.features.backbone_inputs import content_keys
from cagl_bench.features.keyed_cache import key_of
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.predictor.models import _opened
from cagl_bench.sources import pictures
from cagl_bench.sources.depth import grey_bits
from cagl_bench.sources.files import list_files
from cagl_bench.sources.pictures import ImageFormat, is_picture, open_picture

# Red beside blue, to be turned a quarter clockwise. The installed library can read HEIC, but not write it.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAADEAAgAAAAAB9gABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoBAgQWW6kkprm4CGgwIAAAMAMgAAAwACEGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAACAAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAF1tZGF0AAAALSgBrxOA5qhw0//+JpR//Trnh+nl0tJ5vZQB//1pqSP8Kh3/60E5Ssf/9KTAvwAA"
    "AAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)
UPRIGHT = np.kron(np.uint8([[0, 80], [160, 240]]), np.ones((16, 24), np.uint8))
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.T,
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].T,
    8: np.rot90(UPRIGHT, -1),
}


def saved(picture, kind, **keywords):
    picture.save(file := io.BytesIO(), kind, **keywords)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "AVIF", "PNG", "TIFF", "WEBP"])
def test_every_orientation_is_turned_upright(kind):
    for orientation, stored in STORED.items():
        (exif := Image.Exif())[0x0112] = orientation
        picture = open_picture(saved(Image.fromarray(stored).convert("RGB"), kind, exif=exif))
        assert np.abs(np.asarray(picture)[..., 0] - UPRIGHT.astype(int)).mean() < 3, orientation


def exif_with(tag, kind, value):
    """Turned a quarter, with one more tag of any type."""
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHII", tag, kind, 8 if kind == 2 else 1, 38)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4) + value


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "stored"),
    [
        (exif_with(0x011A, 2, b"72 dpi.\0"), STORED[6]),
        (exif_with(0x0131, 5, struct.pack("<II", 3, 2)), STORED[6]),
        (b"Exif\0\0no tags at all", UPRIGHT),
    ],
    ids=["resolution as text", "software as a fraction", "unreadable"],
)
def test_odd_exif_data_does_no_harm(kind, exif, stored):
    content = saved(Image.fromarray(stored), kind, exif=exif)
    for picture in (open_picture(content), _opened(Image.open(io.BytesIO(content))), _opened(open_picture(content))):
        assert np.abs(np.asarray(picture)[..., 0] - UPRIGHT.astype(int)).mean() < 3


@pytest.mark.parametrize("pillows_limit", [100, None])
def test_the_largest_photographs_are_read_at_a_quarter(monkeypatch, pillows_limit):
    (exif := Image.Exif())[0x0112] = 6
    jpeg = saved(Image.fromarray(STORED[6]), "JPEG", exif=exif)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    assert np.abs(np.asarray(open_picture(jpeg))[..., 0] - UPRIGHT[::4, ::4].astype(int)).max() < 5
    assert open_picture(HEIC).size == (16, 32)
    assert ImageFormat(2).apply(open_picture(HEIC)).argmax(0).tolist() == [[0, 0], [2, 2]]
    monkeypatch.setattr(pictures, "MAX_PHOTOGRAPH_PIXELS", 1500)
    for content in (jpeg[:-5], HEIC, *(saved(Image.fromarray(UPRIGHT), kind) for kind in ("PNG", "AVIF"))):
        with pytest.raises(ValueError, match="over the limit of 1,000 pixels, or 1,500 for JPEG and HEIC"):
            open_picture(content)


def drawing(left, right, outline=None):
    picture = Image.new("RGBA", (32, 32))
    ImageDraw.Draw(picture).rectangle((2, 8, 13, 23), left, outline)
    ImageDraw.Draw(picture).rectangle((18, 8, 29, 23), right, outline)
    return picture


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("picture", "ground"),
    [
        (drawing("black", "red"), 255),
        (drawing("white", "white", "black"), 255),
        (Image.new("RGBA", (32, 32)), 255),
        (drawing("white", "white"), 0),
        (drawing("ivory", "gainsboro"), 0),
        (drawing("#ffffff60", None), 0),
        (drawing("white", "black"), 128),
    ],
    ids=["dark", "outlined", "empty", "white", "pale", "translucent", "mixed"],
)
def test_a_drawing_gets_a_ground_that_it_shows_on(picture, ground, mode):
    pixels = ImageFormat(32).apply(open_picture(saved(picture.convert(mode), "PNG")))
    assert pixels[:, 0, 0].tolist() == [ground] * 3


def test_only_drawings_that_left_the_white_ground_lose_their_cached_features(tmp_path):
    drawing("black", "black").save(tmp_path / "black.png")
    drawing("white", "white").save(tmp_path / "white.png")
    files = list_files(tmp_path)
    assert [key == key_of(file.read()) for key, file in zip(content_keys(files), files, strict=True)] == [True, False]


def test_a_heic_picture_is_turned_once():
    picture = open_picture(HEIC)
    assert is_picture("IMG_1.HEIC") and picture.size == (64, 128)
    assert ImageFormat(2).apply(picture).argmax(0).tolist() == [[0, 0], [2, 2]]


@pytest.mark.parametrize("content", [HEIC, saved(Image.fromarray(UPRIGHT), "AVIF")], ids=["HEIC", "AVIF"])
def test_a_cut_phone_picture_is_corrupt(content):
    for length in (20, len(content) // 2, len(content) - 10):
        with pytest.raises(ValueError):
            open_picture(content[:length])


def test_other_colour_models_give_red():
    red, blue = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    contents = [
        saved(red, "MPO", save_all=True, append_images=[blue]),
        saved(red, "GIF", save_all=True, append_images=[blue]),
        saved(red.convert("CMYK"), "JPEG"),
        saved(red.convert("P"), "PNG"),
    ]
    for content in contents:
        assert np.asarray(open_picture(content))[0, 0].tolist() == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.parametrize(
    ("peaks", "options", "levels", "note"),
    [
        ((4095, 257), "", [255, 16], "read as 12-bit"),
        ((1023, 257), "", [255, 64], "read as 10-bit"),
        ((65535, 257 * 100), "", [255, 100], ""),
        ((16383, 16383 // 3), "", [64, 21], "bits=13 brightens"),
        ((16383, 16383 // 3), "bits=14", [255, 85], "read as 14-bit"),
        ((65535, 4095), "bits=12", [255, 255], "clipped"),
    ],
)
def test_one_scale_holds_for_a_whole_set_of_deep_pictures(tmp_path, peaks, options, levels, note):
    data = expand_dataset(f"{write_greys(tmp_path, dict(zip('ab', peaks, strict=True)), 'tif')},{options}")[0].data
    assert data.test.images[data.test.rows].max((1, 2, 3)).tolist() == levels
    assert note in " ".join(data.notes) and bool(data.notes) == bool(note)


def test_deep_colour_that_comes_out_black_is_noted(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixel = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), b"\0" + struct.pack(">3H", 4095, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(pixel)) + chunk(b"IEND", b"")
    (tmp_path / "0.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    assert "nearly black" in grey_bits(list_files(tmp_path))[1][0]


@pytest.mark.parametrize("options", ["", ",features=tiny_backbone"])
def test_a_model_reads_deep_pictures_as_it_was_trained(tmp_path, options):
    dataset = write_greys(tmp_path / "set", {"bright": 4095, "dark": 257}) + options
    flags = ("--algorithms", "ERM", "--n_trials", 1, "--steps", 2, "--checkpoint_freq", 2)
    assert launch(tmp_path / "out", "--datasets", dataset, *flags) == 0
    model = cagl_bench.load_model(next(tmp_path.glob("out/*/*/*/run.json")).parent)
    dark = tmp_path / "set/test/dark/0.png"
    for picture in (dark, Image.open(dark)):
        assert model.preprocess(picture).max() * 255 == pytest.approx(16, abs=0.5)
    if options:
        data = expand_dataset(dataset)[0].data
        expected = torch.from_numpy(np.array(data.test.images[data.test.rows[1:]]))
        assert torch.allclose(model.backbone(model.preprocess(dark)), expected, atol=1e-3)
