"""Caches that lost files, archives that cannot be read, and the key of decoded pictures."""

import fcntl
import gzip
import importlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from own_pictures import write_picture, write_tree

from cagl_bench import ImageFormat, UserError
from cagl_bench.sources import decode
from cagl_bench.sources.cache import cached
from cagl_bench.sources.decode import decode_pictures, format_key
from cagl_bench.sources.files import SourceFile, list_files


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAGL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def packed(tmp_path):
    root = write_tree(tmp_path / "pics", ["train"], 2)
    return lambda kind: tmp_path / shutil.make_archive(str(root), kind, root)


def contents(source):
    return {file.name: file.read() for file in list_files(source)}


@pytest.mark.parametrize("loss", ["class", "file", "end of a file", "all", "index", "place"])
def test_an_unpacked_tar_that_lost_something_is_unpacked_again(packed, cache, tmp_path, monkeypatch, loss):
    whole, entry = contents(archive := packed("tar")), next(cache.glob("unpacked-*/"))
    picture = entry / "files/train/cat/0.png"
    if loss in ("class", "all"):
        shutil.rmtree(picture.parent if loss == "class" else entry / "files")
    elif loss == "file":
        picture.unlink()
    elif loss == "place":
        monkeypatch.setenv("CAGL_CACHE_DIR", str(cache.rename(tmp_path / "moved")))
    else:
        (entry / "index.json" if loss == "index" else picture).write_text("{}")
    assert contents(archive) == whole == contents(tmp_path / "pics")


def test_any_entry_is_built_again_only_when_it_lost_a_file(cache):
    builds = []

    def build(folder):
        builds.append(folder)
        (folder / "notes.txt").write_text("text")
        return {"numbers": np.arange(3)}

    for lost in (None, None, "notes.txt", "numbers.npy"):
        if lost:
            (builds[0] / lost).unlink()
        assert cached("own", 1, build)["numbers"].tolist() == [0, 1, 2]
    assert len(builds) == 3


def test_only_writable_handles_are_synced_as_windows_demands(monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda handle: modes.append(fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE))
    cached("own", 1, lambda _: {"numbers": np.arange(3)})
    assert modes and os.O_RDONLY not in modes


@pytest.mark.parametrize("damage", ["between files", "in a header", "header", "checksum"])
def test_a_damaged_tar_is_not_taken_for_a_smaller_one(packed, damage):
    with tarfile.open(archive := packed("tar")) as tar:
        start, content = tar.getmembers()[-1].offset, archive.read_bytes()
    damaged = {
        "between files": content[:start],
        "in a header": content[: start + 100],
        "header": content[:start] + b"x" * 512 + content[start + 512 :],
        "checksum": gzip.compress(content)[:-8] + bytes(8),
    }
    archive.write_bytes(damaged[damage])
    with pytest.raises(UserError, match="pics.tar is not a whole"):
        list_files(archive)


def test_a_tar_too_large_for_the_disk_is_not_unpacked(packed, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="pics.tar unpacks to .* 100 free"):
        list_files(packed("tar"))


@pytest.mark.parametrize(("offset", "value", "cause"), [(10, 9, "Deflate64"), (8, 1, "password")])
def test_a_zip_that_python_cannot_unpack_is_not_skipped_as_corrupt(packed, offset, value, cause):
    content = bytearray((archive := packed("zip")).read_bytes())
    content[content.rindex(b"PK\x01\x02") + offset] = value
    archive.write_bytes(content)
    with pytest.raises(UserError, match=f"pics.zip was packed with .*{cause}; unpack it"):
        decode_pictures(list_files(archive), ImageFormat(8), skip_corrupt=True)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_member_is_a_corrupt_picture(tmp_path, compression):
    with zipfile.ZipFile(archive := tmp_path / "pics.zip", "w", compression) as writer:
        for name in ("0.png", "1.png"):
            writer.write(write_picture(tmp_path / name), name)
    archive.write_bytes(archive.read_bytes()[:45] + b"\xff" * 30 + archive.read_bytes()[75:])
    assert decode_pictures(list_files(archive), ImageFormat(8), skip_corrupt=True).readable.tolist() == [1]
    with pytest.raises(UserError, match="0.png is damaged"):
        list_files(archive)[0].read()


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_huge_member_is_never_read(packed, monkeypatch, kind):
    monkeypatch.setattr(decode, "MAX_PICTURE_BYTES", 10)
    monkeypatch.setattr(SourceFile, "read", lambda file: pytest.fail(f"read {file}"))
    with pytest.raises(UserError, match="0.png .*too large for a picture"):
        decode_pictures(list_files(packed(kind)), ImageFormat(8))


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "Input/output error")])
def test_a_passing_error_is_not_remembered_as_a_corrupt_picture(packed, monkeypatch, error):
    def read(*_):
        raise error

    files = list_files(packed("zip"))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="0.png"):
        patch.setattr(zipfile.ZipExtFile, "read", read)
        decode_pictures(files, ImageFormat(8), skip_corrupt=True)
    assert len(decode_pictures(files, ImageFormat(8)).readable) == 6


CELL = """
from cagl_bench import ImageFormat
def change(pixels):
    return {}
class Own(ImageFormat):
    def apply(self, picture):
        return change(super().apply(picture))
"""


def test_formats_of_one_name_share_no_pixels(tmp_path):
    files = list_files(write_tree(tmp_path / "pics", ["train"], 1))
    plain = decode_pictures(files, ImageFormat(8)).images
    for change, expected in (("255 - pixels", 255 - plain), ("pixels // 2", plain // 2)):
        exec(CELL.format(change), notebook := {"__name__": "__main__"})
        assert (decode_pictures(files, notebook["Own"](8)).images == expected).all()
    assert format_key(ImageFormat(8)) == {"size": 8, "fit": "squash", "channels": 3}


def test_an_edited_helper_in_another_file_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_format.py").write_text("import own_helper\n" + CELL.format("own_helper.change(pixels)"))
    keys = []
    for body in ("1 + pixels", "1 + pixels  # a comment", "2 + pixels"):
        (tmp_path / "own_helper.py").write_text(f"def change(pixels):\n    return {body}\n")
        importlib.invalidate_caches()
        keys.append(format_key(importlib.import_module("own_format").Own(8)))
        del sys.modules["own_format"], sys.modules["own_helper"]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.slow
def test_another_process_finds_the_same_key():
    from cagl_datasets.rendering.cutouts import InkFormat

    code = (
        f"from {InkFormat.__module__} import *; from {format_key.__module__} import *; print(format_key(InkFormat(8)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert re.fullmatch(rf"{format_key(InkFormat(8))}\s*", printed)
