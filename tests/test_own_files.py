"""Figures replace earlier figures, and never a file of the user's."""

import pytest

from cagl_bench import UserError, data
from cagl_bench.analysis.outputs import write_outputs


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_only_unedited_output_is_replaced(tmp_path):
    for content in (b"1", b"2"):
        assert write_outputs(tmp_path, "a", {".csv": content, ".png": content}) == "a"
    (tmp_path / "a.png").write_bytes(b"edited")
    for content in (b"3", b"4"):
        assert write_outputs(tmp_path, "a", {".csv": content, ".png": content}) == "a.2"
    assert visible(tmp_path) == {"a.csv": b"2", "a.png": b"edited", "a.2.csv": b"4", "a.2.png": b"4"}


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
    assert visible(tmp_path)["ColoredDigits-95.png"] == b"mine"
    assert "ColoredDigits-95.2.png" in capsys.readouterr().out and (tmp_path / "ColoredDigits-95.2.png").exists()
