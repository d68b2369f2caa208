import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cagl_bench.examples.copies import find_copies
from cagl_bench.sources.decode import decode_pictures, sketches_of
from cagl_bench.sources.files import list_files
from cagl_bench.sources.pictures import ImageFormat, open_picture
from cagl_bench.sources.sketches import SKETCH_BYTES, sketch


def scene(seed, side=128):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def saved_again(picture, kind="JPEG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return open_picture(file.getvalue())


def with_square(picture, left, top, side, colour):
    picture = picture.copy()
    ImageDraw.Draw(picture).rectangle((left, top, left + side, top + side), colour)
    return picture


def families(pictures, labels=None):
    """For each picture, the first that it is a copy of."""
    sketches = np.frombuffer(b"".join(sketch(picture, 16) for picture in pictures), np.uint8).reshape(-1, SKETCH_BYTES)
    distinct = [picture.tobytes() for picture in pictures]
    content = np.array([distinct.index(pixels) for pixels in distinct], np.uint64)
    return find_copies(sketches, content, labels or ["one"] * len(pictures)).tolist()


@pytest.mark.parametrize(
    "copy",
    [
        lambda picture: picture.copy(),
        lambda picture: saved_again(picture, quality=30),
        lambda picture: saved_again(picture, "WEBP"),
        lambda picture: saved_again(picture.resize((64, 64))),
        lambda picture: picture.resize((32, 32), Image.Resampling.LANCZOS),
        lambda picture: picture.resize((300, 100)),
    ],
)
def test_copies_are_joined_whatever_their_labels(copy):
    originals = [scene(seed) for seed in range(20)]
    assert families([*originals, *map(copy, originals)], list(range(40))) == [*range(20), *range(20)]


@pytest.mark.parametrize("turn", Image.Transpose)
def test_a_turned_copy_counts_only_with_the_same_label(turn):
    pictures = [scene(0), scene(1), saved_again(scene(0).transpose(turn)), scene(1).transpose(turn)]
    assert families(pictures, ["a", "six", "a", "nine"]) == [0, 1, 0, 3]


def test_pictures_that_only_resemble_each_other_stay_apart():
    noise = np.random.default_rng(0).integers(100, 140, size=(4, 200, 200, 3), dtype=np.uint8)
    white = Image.new("RGB", (128, 128), "white")
    pictures = [
        *(with_square(scene(0), 10 + 25 * k, 50, 8, "white") for k in range(4)),
        *(with_square(white, 40, 40, 20, colour) for colour in [(255, 0, 0), (0, 130, 0), (76, 76, 76)]),
        *(Image.new("RGB", (30, 30), (grey,) * 3) for grey in (0, 1, 2)),
        *map(Image.fromarray, noise),
        *map(Image.fromarray, noise[:, :16, :16]),
    ]
    assert families(pictures) == list(range(len(pictures)))


def test_the_frames_of_a_fixed_camera_are_only_exact_copies():
    frames = [with_square(scene(0), 5 * k, 9, 0, "black") for k in range(20)]
    assert families([*frames, frames[3], scene(1), saved_again(scene(1))]) == [*range(20), 3, 21, 21]


def test_no_picture_or_one():
    assert families([]) == []
    assert families([scene(0)]) == [0]


def test_sketches_are_the_same_in_every_format(tmp_path):
    scene(0).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(b"broken")
    files = [file for file in list_files(tmp_path) if file.name in ("a.png", "b.png")]
    expected = [list(sketch(scene(0), 16)), [0] * SKETCH_BYTES]
    assert sketches_of(files, 16).tolist() == expected
    for image_format in (ImageFormat(8), ImageFormat(40, "crop", 1)):
        assert decode_pictures(files, image_format, skip_corrupt=True).sketches.tolist() == expected
