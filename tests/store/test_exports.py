"""An export keeps every run's numbers, and nothing that it holds is lost to a later one."""

import os
import shutil
from unittest import mock

import pytest
from helpers import collect, csv_rows
from simulated_sweep import fail_run, write_sweep

from cagl_bench import UserError
from cagl_bench.results.loading import export, load_folders
from cagl_bench.store.outputs import LEDGER
from cagl_bench.store.plan import StoredPlan


def export_to(folder, *sources):
    export(load_folders(sources), folder)
    return folder


def means(folder, **view):
    return {(row["algorithm"], row["setting"]): round(float(row["mean"] or 0), 3) for row in csv_rows(folder, **view)}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def single_run(folder, row, level):
    """As `train` leaves it."""
    plan = StoredPlan.read(write_sweep(folder, {row: level}, trials=1, noise=0))
    (run,) = plan.cells[0].runs
    shutil.copytree(folder / run.path, folder, dirs_exist_ok=True)
    plan.cells[0].runs = [run._replace(path=".")]
    plan.write(folder)
    return folder


@pytest.mark.parametrize("view", [{}, {"selection": "last"}, {"selection": "train_val", "metric": "worst_group_acc"}])
def test_an_export_keeps_its_numbers(tmp_path, view):
    runs = write_sweep(tmp_path / "runs", {"ERM": 0.5, "LfF": 0.7}, ("99", "95"), draws=2)
    fail_run(runs, 0, "diverged")
    for ours, theirs in zip(csv_rows(export_to(tmp_path / "kept", runs), **view), csv_rows(runs, **view), strict=True):
        for name in ("mean", "std"):
            assert float(ours.pop(name)) == pytest.approx(float(theirs.pop(name)), abs=1e-4)
        assert ours == theirs


def test_runs_with_one_folder_name_keep_their_own_numbers(tmp_path):
    single_run(tmp_path / "runs/erm/seed0", "ERM", 0.3)
    single_run(tmp_path / "runs/lff/seed0", "LfF", 0.4)
    for name, level in (("a", 0.5), ("b", 0.6)):
        write_sweep(tmp_path / "runs" / name, {"SD": level}, trials=1, noise=0, overrides={"seed": name})
    expected = {("ERM", "99"): 30, ("LfF", "99"): 40, ("SD", "99"): 50, ("SD [b]", "99"): 60}
    assert means(export_to(tmp_path / "kept", tmp_path / "runs")) == expected
    before = contents(tmp_path / "kept")
    assert contents(export_to(tmp_path / "kept", tmp_path / "runs")) == before


def test_a_grown_sweep_is_exported_again(tmp_path):
    fail_run(write_sweep(tmp_path / "small", {"ERM": 0.5}, trials=2), 1, "out of memory")
    grown = write_sweep(tmp_path / "grown", {"ERM": 0.5, "LfF": 0.7})
    assert means(export_to(export_to(tmp_path / "kept", tmp_path / "small"), grown)) == means(grown)


@pytest.mark.parametrize(
    "other",
    [{"levels": {"LfF": 0.5}}, {"levels": {"ERM": 0.6}}, {"levels": {"ERM": 0.5}, "trials": 2}],
    ids=["another run", "other numbers", "fewer trials"],
)
def test_a_finished_run_is_never_lost(tmp_path, other):
    kept = export_to(tmp_path / "kept", write_sweep(tmp_path / "first", {"ERM": 0.5}))
    before = contents(kept)
    with pytest.raises(UserError, match=r"holds the finished run .*export to a new folder"):
        export_to(kept, write_sweep(tmp_path / "second", **other))
    assert contents(kept) == before


@pytest.mark.parametrize("name", ["records.jsonl", "sweep.json"])
def test_a_foreign_file_is_never_overwritten(tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text('{"mine": 1}\n')
    with pytest.raises(UserError, match="export to a new folder"):
        export_to(tmp_path / "mine", write_sweep(tmp_path / "runs", {"ERM": 0.5}, trials=1))
    assert contents(tmp_path / "mine") == {name: b'{"mine": 1}\n'}


def test_a_kill_between_the_two_files_loses_nothing(tmp_path):
    def all_but_the_plan(source, target, replace=os.replace):
        if target == kept / "sweep.json":
            raise KeyboardInterrupt
        replace(source, target)

    def killed(*sources):
        with mock.patch("os.replace", all_but_the_plan), pytest.raises(KeyboardInterrupt):
            export_to(kept, *sources)

    kept = tmp_path / "kept"
    erm, lff = single_run(tmp_path / "z/seed0", "ERM", 0.3), single_run(tmp_path / "a/seed0", "LfF", 0.4)
    killed(erm)
    with pytest.raises(UserError, match="repeat the --export"):
        means(kept)
    export_to(kept, erm)
    killed(lff, erm)
    assert means(kept) == {("ERM", "99"): 30}
    assert means(export_to(kept, lff, erm)) == {("ERM", "99"): 30, ("LfF", "99"): 40}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("records.jsonl", lambda text: text[:500]),
        ("records.jsonl", lambda text: "<<<<<<< HEAD\n" + text),
        ("records.jsonl", lambda text: text.partition("\n")[2]),
        ("records.jsonl", lambda text: text + text.replace('"step":100', '"step":101')),
        ("records.jsonl", lambda text: text + "[]\n"),
        ("records.jsonl", lambda text: ""),
        ("sweep.json", lambda text: text[:50]),
    ],
)
def test_a_damaged_export_is_named_in_one_line(tmp_path, capsys, name, damage):
    file = export_to(tmp_path / "kept", write_sweep(tmp_path / "runs", {"ERM": 0.5})) / name
    file.write_text(damage(file.read_text()))
    assert collect(tmp_path / "kept") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(file) in line and "Restore it" in line


def test_a_run_that_was_finished_inside_an_export_counts(tmp_path):
    fail_run(write_sweep(tmp_path / "runs", {"ERM": 0.5}, trials=2), 1, "out of memory")
    kept = export_to(tmp_path / "kept", tmp_path / "runs")
    write_sweep(kept, {"ERM": 0.5}, trials=3)
    (row,) = csv_rows(kept)
    assert (row["n"], row["n_expected"]) == ("3", "3") and "disagree" not in row["warnings"]
    with pytest.raises(UserError, match="sweep of its own"):
        export_to(kept, tmp_path / "runs")


@pytest.mark.parametrize("name", ["sweep.json", "records.jsonl"])
def test_an_edited_export_stays_and_one_without_its_ledger_grows(tmp_path, name):
    kept = export_to(tmp_path / "kept", write_sweep(tmp_path / "small", {"ERM": 0.5}, trials=1))
    (kept / LEDGER).unlink()
    grown = write_sweep(tmp_path / "grown", {"ERM": 0.5, "LfF": 0.7})
    assert means(export_to(kept, grown)) == means(grown)
    edited = (
        (kept / name).read_text().replace("{", '{"note": "checked", ', 1)
        if name == "sweep.json"
        else (kept / name).read_text() + "\n"
    )
    (kept / name).write_text(edited)
    with pytest.raises(UserError, match=f"{name} was edited"):
        export_to(kept, grown)
    assert (kept / name).read_text() == edited


def test_an_edit_to_an_export_without_its_ledger_is_kept(tmp_path):
    small = write_sweep(tmp_path / "small", {"ERM": 0.5}, trials=1)
    kept = export_to(tmp_path / "kept", small)
    (kept / LEDGER).unlink()
    edited = (kept / "sweep.json").read_text().replace('"simulated"', '"my name for it"')
    (kept / "sweep.json").write_text(edited)
    export_to(kept, small)
    assert set(contents(kept)) == {LEDGER, "records.jsonl", "sweep.json", "sweep.json.kept"}
    assert (kept / "sweep.json.kept").read_text() == edited
