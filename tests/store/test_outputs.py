"""A command replaces its own earlier output, and never a file that the user wrote or edited."""

import pytest
from PIL import Image

from cagl_bench import UserError, data
from cagl_bench.store.outputs import LEDGER, OutputKind, check_owned, write_numbered, write_owned

KIND = OutputKind("draw", "give another folder")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != LEDGER}


def write(folder, content, kind=KIND, meanwhile=lambda: None):
    with write_owned(kind, folder, ["a", "b"]) as scratch:
        (scratch / "a").write_bytes(content)
        meanwhile()
        (scratch / "b").write_bytes(content)


def numbered(folder, content, taken=()):
    return write_numbered(KIND, folder, "a", {".csv": content, ".png": content}, taken)[0].stem


def test_its_own_and_empty_files_are_replaced_wherever_the_folder_moves(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/a").touch()
    write(tmp_path / "first", b"1")
    write((tmp_path / "first").rename(tmp_path / "second"), b"2")
    assert contents(tmp_path / "second") == {"a": b"2", "b": b"2"}


def test_an_edit_during_the_work_stops_every_file(tmp_path):
    write(tmp_path, b"1")
    with pytest.raises(UserError, match="b was edited, or `draw` did not write it; move it, or give another folder"):
        write(tmp_path, b"2", meanwhile=lambda: (tmp_path / "b").write_bytes(b"edited"))
    assert contents(tmp_path) == {"a": b"1", "b": b"edited"}


def test_another_commands_file_and_a_renamed_copy_stay(tmp_path):
    write(tmp_path, b"1")
    with pytest.raises(UserError, match="`paint` did not write it"):
        write(tmp_path, b"2", OutputKind("paint", ""))
    (tmp_path / "a").rename(tmp_path / "backup")
    with pytest.raises(UserError, match="backup was edited"):
        check_owned(KIND, tmp_path, ["backup"])
    assert contents(tmp_path) == {"backup": b"1", "b": b"1"}


def test_figures_get_a_number_where_one_was_edited(tmp_path):
    assert [numbered(tmp_path, content) for content in (b"1", b"2")] == ["a", "a"]
    (tmp_path / "a.png").write_bytes(b"edited")
    assert [numbered(tmp_path, content) for content in (b"3", b"4")] == ["a.2", "a.2"]
    assert contents(tmp_path) == {"a.csv": b"2", "a.png": b"edited", "a.2.csv": b"4", "a.2.png": b"4"}
    (tmp_path / LEDGER).unlink()
    assert numbered(tmp_path, b"4") == "a.2"
    assert numbered(tmp_path, b"5", taken=[tmp_path / "a.2.png"]) == "a.3"


def test_links_and_folders_stay(tmp_path):
    (tmp_path / "a.png").symlink_to("elsewhere")
    (tmp_path / LEDGER).symlink_to("elsewhere")
    (tmp_path / "a.2.png").mkdir()
    assert numbered(tmp_path, b"1") == "a.3"
    assert (tmp_path / "a.png").is_symlink() and not (tmp_path / "elsewhere").exists()
    with pytest.raises(UserError, match="a.3.png is not a writable folder; give another folder"):
        numbered(tmp_path / "a.3.png" / "figures", b"1")


def test_data_show_keeps_a_picture_of_the_same_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ColoredDigits-95.png").write_bytes(b"mine")
    assert data.main(["show", "ColoredDigits:ratio=95"]) == 0
    assert contents(tmp_path)["ColoredDigits-95.png"] == b"mine"
    assert "ColoredDigits-95.2.png" in capsys.readouterr().out
    with Image.open(tmp_path / "ColoredDigits-95.2.png") as picture:
        picture.verify()
