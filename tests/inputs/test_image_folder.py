import io
import os
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from helpers import csv_rows, launch
from own_pictures import colour_labels, write_picture, write_tree
from PIL import Image
from tqdm import tqdm

from cagl_bench import UserError
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.sources import decode, workers
from cagl_bench.sources.files import list_files
from cagl_bench.sources.pictures import ImageFormat, open_picture


def folder(root, options="test_env=night"):
    return expand_dataset(f"ImageFolder:root={root},image_size=8,{options}")[0]


@pytest.fixture
def tree(tmp_path):
    return write_tree(tmp_path / "my pictures, 2")


def test_each_domain_is_held_out_in_turn(tree):
    datasets = expand_dataset(f"ImageFolder:root={tree},image_size=8")
    assert [dataset.setting for dataset in datasets] == ["day", "dusk", "night"]
    data = datasets[1].data
    assert (set(data.train.contexts), set(data.test.contexts), data.domains) == ({0, 2}, {1}, True)


def test_a_missing_class_folder_shifts_no_label(tree):
    shutil.rmtree(tree / "night" / "ant")
    shutil.rmtree(tree / "day" / "bee")
    data = folder(tree).data
    assert data.classes == ["ant", "bee", "cat"]
    for split in (data.train, data.test):
        shown, labelled = colour_labels(data, split)
        assert shown == labelled


def test_a_given_validation_split_is_used_as_it_is(tmp_path):
    root = write_tree(write_tree(tmp_path / "set", ("Train", "test")), ("valid",), count=2)
    data = folder(root, "").data
    assert [len(split) for split in data.splits().values()] == [15, 6, 15]
    assert data.train.contexts is None
    flags = ("--algorithms", "ERM", "IRM", "--n_trials", 1, "--steps", 30, "--checkpoint_freq", 30)
    assert launch(tmp_path / "out", "--datasets", f"ImageFolder:root={root},image_size=8", *flags) == 0
    assert [(row["algorithm"], row["mean"]) for row in csv_rows(tmp_path / "out")] == [("ERM", "100.0")]


def test_clutter_odd_names_and_archives_change_nothing(tree, tmp_path):
    clean = folder(tree).fingerprint
    for name in (".DS_Store", "day/ant/._0.png", "__MACOSX/day/ant/0.png", "day/ant/Thumbs.db", "day/notes.txt"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("clutter")
    (tree / "day/ant/4.png").rename(tree / "day/ant/4 été.PNG")
    assert folder(tree).fingerprint == clean
    assert folder(tree).data.notes == ["Files ignored, not being pictures of a known kind: 1 .txt."]
    for kind in ("zip", "gztar"):
        assert folder(shutil.make_archive(tmp_path / "packed", kind, tmp_path, tree.name)).fingerprint == clean


def test_both_encodings_of_an_accent_are_one_class(tree):
    for domain, form in (("day", "NFC"), ("dusk", "NFD"), ("night", "NFD")):
        (tree / domain / "cat").rename(tree / domain / unicodedata.normalize(form, "chat tigré"))
    assert folder(tree).data.classes == ["ant", "bee", "chat tigré"]


def test_every_corrupt_picture_is_named_and_can_be_skipped(tree):
    whole = write_picture(tree / "day/ant/cut.jpg").read_bytes()
    broken = {"day/ant/cut.jpg": whole[:-30], "dusk/bee/empty.png": b"", "night/cat/page.jpg": b"<html>"}
    broken["night/ant/cut.png"] = (tree / "night/ant/0.png").read_bytes()[:150]
    for name, content in broken.items():
        (tree / name).write_bytes(content)
    with pytest.raises(UserError, match="4 of 49.*skip_corrupt=true") as error:
        _ = folder(tree).data
    assert all(name in str(error.value) for name in broken)
    data = folder(tree, "test_env=night,skip_corrupt=true").data
    assert (len(data.train), len(data.test)) == (30, 15)
    assert data.notes[0].startswith("Corrupt pictures skipped: 4 of 49")
    shown, labelled = colour_labels(data, data.train)
    assert shown == labelled


@pytest.mark.parametrize("side", [8001, 100_000])
def test_a_huge_picture_is_refused_from_its_header(tree, side):
    content = bytearray((tree / "day/ant/0.png").read_bytes())  # its few pixels would fail with another message
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tree / "day/ant/huge.png").write_bytes(content)
    with pytest.raises(UserError, match="huge.png .over the limit of 64,000,000 pixels"):
        _ = folder(tree).data


def test_a_copy_in_train_and_test_is_left_out_in_any_format(tree):
    Image.open(tree / "day/bee/1.png").save(tree / "night/bee/copy.bmp")
    data = folder(tree).data
    assert len(data.test) == 15 and "1 of the 16 pictures of night" in data.notes[0]
    assert "(night/bee/copy.bmp = day/bee/1.png)" in data.notes[0]
    assert folder(tree, "test_env=dusk").data.notes == []


def test_only_a_change_invalidates_the_cache(tree, monkeypatch):
    path = write_picture(tree / "day/ant/same size.bmp")
    before, status = folder(tree).fingerprint, path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(decode, "_decode_all", None)
        assert folder(tree).fingerprint == before
    write_picture(path, "bee")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert folder(tree).fingerprint != before


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([], "", "does not exist"),
        (["ant/0.png", "bee/0.png"], "", "outside a class folder"),
        (["day/ant/0.png", "day/bee/0.png"], "", "only 'day'"),
        (["day/train/ant/0.png", "night/test/ant/0.png"], "", "splits where classes belong"),
        (["day/ant/0.png", "day/bee/0.png", "night/Ant/0.png"], "", "'Ant' .in night. and 'ant' .in day."),
        (["day/ant/0.png", "day/ant/1.png", "night/ant/0.png"], "", "two classes or more"),
        (["day/ant/0.png", "day/bee/0.png", "night/bee/0.png"], "test_env=nigt", "Did you mean 'night'"),
        (["train/ant/0.png", "train/bee/0.png", "val/ant/0.png"], "", "no test pictures"),
        (["train/ant/0.png", "test/ant/0.png", "extra/ant/0.png"], "", "extra beside train"),
        (["train/ant/0.png", "test/bee/0.png"], "test_env=test", "leave test_env out"),
    ],
)
def test_a_wrong_layout_names_its_cause(tmp_path, paths, options, message):
    for path in paths:
        write_picture(tmp_path / "root" / path)
    with pytest.raises(UserError, match=message):
        _ = folder(tmp_path / "root", options).data


def test_pictures_are_read_as_they_look():
    def pixels(picture, kind="PNG", **keywords):
        picture.save(file := io.BytesIO(), kind, **keywords)
        return ImageFormat(2).apply(open_picture(file.getvalue()))

    assert (pixels(Image.new("RGBA", (4, 4), (0, 0, 0, 0))) == 255).all()
    assert (pixels(Image.fromarray(np.full((4, 4), 257 * 100, np.uint16))) == 100).all()
    assert pixels(Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "TIFF")[:, 0, 0].tolist() == [255, 0, 0]
    (exif := Image.Exif())[0x0112] = 3  # upside down
    assert pixels(Image.fromarray(np.uint8([[0, 0], [9, 9]])), exif=exif)[0].tolist() == [[9, 9], [0, 0]]
    with pytest.raises(ValueError, match="floating-point"):
        pixels(Image.new("F", (4, 4), 0.5), "TIFF")


@pytest.mark.slow
def test_several_workers_keep_the_order_and_show_progress(tree, monkeypatch, capfd):
    monkeypatch.setattr(workers, "PICTURES_PER_WORKER", 4)
    monkeypatch.setattr(workers, "tqdm", lambda **options: tqdm(**{**options, "delay": 0}))
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    files, image_format = list_files(tree), ImageFormat(8)
    expected = [image_format.apply(open_picture(file.read())) for file in files]
    assert np.array_equal(decode.decode_pictures(files, image_format).images, expected)
    assert "decoding" in capfd.readouterr().err
