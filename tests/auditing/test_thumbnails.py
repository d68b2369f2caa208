"""The audit's small copies of its pictures."""

import tracemalloc

import numpy as np
from PIL import Image

from cagl_bench.auditing import thumbnails
from cagl_bench.sources.files import list_files


def test_each_is_held_once_whether_made_or_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("CAGL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(thumbnails, "PER_FILE", 16)
    monkeypatch.setattr("cagl_bench.sources.workers.PICTURES_PER_WORKER", 4)
    (tmp_path / "pictures").mkdir()
    colours = [(number % 250, number // 250, 7) for number in range(400)] + [(0, 0, 7)]
    for number, colour in enumerate(colours):
        Image.new("RGB", (4, 4), colour).save(tmp_path / f"pictures/{number:03}.png")
    files = list_files(tmp_path / "pictures")
    thumbnails.thumbnails(files[:1], 16)  # imports what it needs
    for _ in range(2):
        tracemalloc.start()
        pixels = thumbnails.thumbnails(files, 16)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert pixels.shape == (401, 3, 64, 64) and np.array_equal(pixels[:, :, 9, 9], colours)
        assert peak < 1.5 * pixels.nbytes
