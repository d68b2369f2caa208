"""The cache of frozen features computes each picture once, whatever goes wrong."""

import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_backbones
import torch
from own_pictures import write_picture, write_tree
from tiny_backbones import PASSES, write_model_folder

from cagl_bench import UserError, get_dataset_class, picture_features
from cagl_bench.features import extraction
from cagl_bench.features.backbone_inputs import FileInputs
from cagl_bench.features.keyed_cache import KeyedCache
from cagl_bench.sources.files import SourceFile
from cagl_bench.vision.frozen import Backbone


@pytest.fixture
def paths(tmp_path, own_cache, monkeypatch):
    monkeypatch.setattr(extraction, "BLOCK", 8)
    return [write_picture(tmp_path / "pictures" / f"{number}.png") for number in range(32)]


def computed(paths):
    """The features, and how many pictures went through the backbone for them."""
    before = sum(PASSES)
    return picture_features(paths, "tiny_backbone", image_size=16).pooled, sum(PASSES) - before


def groups(cache):
    return sorted(path for path in cache.glob("features/*/*.entries") if path.parent.name != "files")


def test_only_new_and_replaced_pictures_are_computed(paths):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    first, count = computed(paths[10:])
    assert count == 22 and torch.get_num_threads() == threads and torch.equal(torch.get_rng_state(), state)
    second, count = computed(paths)
    assert count == 10 and np.array_equal(second[10:], first)
    status = paths[3].stat()
    write_picture(paths[3], "bee")
    os.utime(paths[3], ns=(status.st_atime_ns, status.st_mtime_ns))
    third, count = computed(paths)
    assert count == 1 and np.flatnonzero((third != second).any(1)).tolist() == [3]


def test_a_full_cache_needs_neither_the_pictures_content_nor_the_backbone(paths, tmp_path, monkeypatch):
    weights = write_model_folder(tmp_path / "weights", "test_resnet")
    first = picture_features(paths[:4], weights, image_size=16)
    monkeypatch.delattr(SourceFile, "read")
    monkeypatch.delattr(Backbone, "_build")
    assert np.array_equal(picture_features(paths[:4], weights, image_size=16).pooled, first.pooled)


@pytest.mark.parametrize(("damage", "lost"), [("value", 1), ("key", 1), ("cut", 1), ("empty", 8)])
def test_a_damaged_entry_is_named_and_alone_computed_again(paths, own_cache, capsys, damage, lost):
    first, _ = computed(paths)
    content = bytearray((file := groups(own_cache)[0]).read_bytes())
    content[3 if damage == "key" else -9] ^= 1
    file.write_bytes({"cut": content[:-10], "empty": b""}.get(damage, content))
    second, count = computed(paths)
    assert count == lost and np.allclose(second, first, atol=1e-6)
    assert f"{file} is damaged: {lost} of its 8" in capsys.readouterr().err
    assert computed(paths)[1] == 0 and "damaged" not in capsys.readouterr().err


def test_a_full_disk_is_named_and_loses_nothing(paths, own_cache, monkeypatch):
    def fsync(descriptor):
        if len(groups(own_cache)) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"cannot write .*entries \(No space left"):
        patch.setattr(os, "fsync", fsync)
        patch.setattr(extraction, "MAX_THREADS", 1)
        computed(paths)
    assert computed(paths)[1] == 16


def test_a_corrupt_picture_is_named_and_loses_nothing(tmp_path, own_cache):
    root = write_tree(tmp_path / "pictures", ("train", "test"), count=2)
    (root / "train/bee/1.png").write_bytes(b"text")
    dataset = get_dataset_class("ImageFolder")({"root": root, "features": "tiny_backbone", "image_size": 16})
    with pytest.raises(UserError, match=r"train/bee/1.png \(not a picture"):
        _ = dataset.data
    assert dataset.with_options(skip_corrupt=True).data.train.labels.tolist() == [0, 0, 1, 2, 2]
    assert sum(PASSES) == 11


def test_two_fillers_share_the_work(paths, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_THREADS", 1)
    both, write, met = threading.Barrier(2, timeout=60), KeyedCache.write, set()

    def write_together(self, values):
        if self.folder.name != "files" and self not in met:
            met.add(self)
            both.wait()
        write(self, values)

    monkeypatch.setattr(KeyedCache, "write", write_together)
    backbones, files = [Backbone("tiny_backbone", 16) for _ in range(2)], [SourceFile(p.name, str(p)) for p in paths]
    inputs = [FileInputs(files, backbone.traits, extraction.Framing()) for backbone in backbones]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(extraction.extract, backbones, inputs)
    assert sum(PASSES) == 32 and np.array_equal(first.pooled, second.pooled) and first.pooled.any(1).all()


@pytest.mark.slow
def test_a_kill_loses_only_the_block_in_hand(paths, own_cache):
    script = f"""
import os, tiny_backbones
from cagl_bench.features import extraction
class Fatal(list):
    def append(self, count):
        super().append(count)
        if sum(self) > 20:
            os.kill(os.getpid(), 9)
tiny_backbones.PASSES, extraction.BLOCK, extraction.MAX_THREADS = Fatal(), 8, 1
extraction.picture_features({list(map(str, paths))}, "tiny_backbone", image_size=16)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(tiny_backbones.__file__)).returncode
        == -signal.SIGKILL
    )
    assert computed(paths)[1] == 16
