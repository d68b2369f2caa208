"""Figures replace earlier figures, and never a file of the user's."""

import pytest
from PIL import Image

from cagl_bench import UserError, data
from cagl_bench.analysis.outputs import write_outputs


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_unedited_output_is_replaced(tmp_path):
    for content in (b"1", b"2"):
        assert write_outputs(tmp_path, "a", {".csv": content, ".png": content}) == "a"
    (tmp_path / "a.png").write_bytes(b"edited")
    for content in (b"3", b"4"):
        assert write_outputs(tmp_path, "a", {".csv": content, ".png": content}) == "a.2"
    files = contents(tmp_path)
    assert files.pop("a.2.png").endswith(b"4") and files == {"a.csv": b"2", "a.png": b"edited", "a.2.csv": b"4"}
    (tmp_path / "a.2.csv").write_bytes(b"edited")
    assert write_outputs(tmp_path, "a", {".csv": b"5", ".png": b"5"}) == "a.3"


def test_links_and_folders_stay(tmp_path):
    (tmp_path / "a.png").symlink_to("elsewhere")
    (tmp_path / "a.2.png").mkdir()
    assert write_outputs(tmp_path, "a", {".png": b"1"}) == "a.3"
    assert (tmp_path / "a.png").is_symlink() and not (tmp_path / "elsewhere").exists()
    with pytest.raises(UserError, match="a.3.png is not a writable folder; give another --output_dir"):
        write_outputs(tmp_path / "a.3.png" / "figures", "a", {".png": b"1"})


def test_data_show_keeps_a_picture_of_the_same_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ColoredDigits-95.png").write_bytes(b"mine")
    assert data.main(["show", "ColoredDigits:ratio=95"]) == 0
    assert contents(tmp_path)["ColoredDigits-95.png"] == b"mine"
    assert "ColoredDigits-95.2.png" in capsys.readouterr().out
    with Image.open(tmp_path / "ColoredDigits-95.2.png") as picture:
        picture.verify()
