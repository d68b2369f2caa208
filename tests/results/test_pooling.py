"""Which folders are found, and which of their runs share a table or a row."""

import itertools
import json
import shutil

import numpy as np
import pytest
from helpers import csv_rows, launch
from PIL import Image
from simulated_sweep import write_sweep

from cagl_bench import load_results
from cagl_bench.report.additions import Additions
from cagl_bench.report.printing import paper_report, report
from cagl_bench.results.loading import export, load_folders
from cagl_bench.results.scores import TableView
from cagl_bench.results.tables import build_tables
from cagl_bench.store.plan import StoredPlan

DOMAINS = {"domains": True, "contexts": ["day", "night"], "noise": 0}
BRIEF = ["--algorithms", "ERM", "--n_trials", 1, "--steps", 2, "--hparams", '{"network": "mlp"}']


def tables(*folders):
    """Each table's rows, with their rounded means by column."""
    return {
        table.title: {row.label: {at: round(score.mean) for at, score in row.scores.items()} for row in table.rows}
        for table in build_tables(load_folders(folders), TableView())
    }


def write_pictures(root, seed, n_ants=6):
    """Twelve pictures in each of two domains, and a manifest of them. Returns the folder as a data set."""
    shutil.rmtree(root, ignore_errors=True)
    random, lines = np.random.default_rng(seed), ["path,label"]
    for domain, number in itertools.product(("day", "night"), range(12)):
        file = root / domain / ("ant" if number < n_ants else "bee") / f"{number:02}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(255, size=(8, 8, 3), dtype=np.uint8)).save(file)
        lines.append(f"{file},{file.parent.name}")
    (root.parent / "list.csv").write_text("\n".join(lines))
    return f"ImageFolder:root={root},image_size=8"


def columns_by_data(folder):
    found = {}
    for row in csv_rows(folder):
        found.setdefault(row["options"].partition("data=")[2], []).append(row["setting"])
    return found


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("text", "name", "columns"),
    [("ImageFolder:root", "pics", ["day", "night", "average"]), ("Manifest:file", "list.csv", [""])],
)
def test_two_data_sets_of_one_name_get_a_table_each(tmp_path, together, text, name, columns):
    texts = []
    for seed, site in enumerate(("north", "south")):
        write_pictures(tmp_path / site / "pics", seed)
        texts.append(f"{text}={tmp_path / site / name},image_size=8")
    for datasets in [texts] if together else [texts[:1], texts[1:]]:
        assert launch(tmp_path / "out", "--datasets", *datasets, *BRIEF) == 0
    assert columns_by_data(tmp_path / "out") == {f"north/{name}": columns, f"south/{name}": columns}


def test_moved_data_keeps_its_table_and_relabelled_data_does_not(tmp_path):
    launch(tmp_path / "out", "--datasets", write_pictures(tmp_path / "old/pics", 0), "--test_envs", "day", *BRIEF)
    launch(tmp_path / "out", "--datasets", write_pictures(tmp_path / "new/pics", 0), "--test_envs", "night", *BRIEF)
    assert columns_by_data(tmp_path / "out") == {"": ["day", "night", "average"]}
    relabelled = write_pictures(tmp_path / "new/pics", 0, n_ants=7)
    launch(tmp_path / "out", "--datasets", relabelled, "--test_envs", "night", *BRIEF)
    assert list(columns_by_data(tmp_path / "out").values()) == [["day"], ["night"]]


def test_domains_that_were_launched_with_other_settings_share_no_row(tmp_path):
    flags = ["--datasets", write_pictures(tmp_path / "data", 0), *BRIEF[:-2]]
    for domain, rate in (("day", 0.1), ("night", 0.2)):
        launch(tmp_path / "out", *flags, "--test_envs", domain, "--hparams", json.dumps({"network": "mlp", "lr": rate}))
    first, second = csv_rows(tmp_path / "out")
    assert first["algorithm"] == "ERM" and "lr=0.2" in second["algorithm"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"data_version": "one"}, {"data_version": "two"}),
        ({"location": "a/pics@1"}, {"location": "b/pics@2"}),
        ({"classes": ["ant", "bee"]}, {"classes": ["car", "van"]}),
        ({"sources": {"ColoredMNIST": ["1"]}}, {"sources": {"ColoredMNIST": ["2"]}}),
        ({"official": True}, {"official": False}),
    ],
)
def test_the_domains_of_two_data_sets_are_never_averaged(tmp_path, first, second):
    write_sweep(tmp_path / "a", {"ERM": 0.2}, ["day"], fingerprint="f", **DOMAINS, **first)
    write_sweep(tmp_path / "b", {"ERM": 0.8}, ["night"], fingerprint="g", **DOMAINS, **second)
    assert list(tables(tmp_path).values()) == [{"ERM": {"day": 20}}, {"ERM": {"night": 80}}]


def test_other_data_stays_apart_in_every_form(tmp_path):
    first = write_sweep(tmp_path / "a", {"ERM": 0.2}, ["99"], noise=0, fingerprint="one")
    second = write_sweep(tmp_path / "b", {"LfF": 0.8}, ["98", "99"], noise=0, fingerprint="two")
    found = tables(first, second)
    assert list(found.values()) == [{"ERM": {"99": 20}}, {"LfF": {"98": 80, "99": 83}}]
    export(load_folders([first, second]), tmp_path / "kept")
    assert found == tables(second, first) == tables(tmp_path / "kept") == tables(tmp_path)
    assert load_results(tmp_path).groupby("options").algorithm.unique().map(len).tolist() == [1, 1]
    results = load_folders([tmp_path])
    for text in (
        report(results, TableView(), "html"),
        paper_report(results, [TableView()], "text", Additions(), (), ()),
    ):
        assert all(title in text for title in found)


def test_runs_whose_plugin_read_other_content_share_no_row(tmp_path):
    runs = write_sweep(tmp_path / "runs", {"Mine": 0.5})
    for path, content in zip(StoredPlan.read(runs).run_paths(), "aab", strict=True):
        file = runs / path / "run.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"files": {"prior.txt": content}}))
    export(load_folders([runs]), tmp_path / "kept")
    for folder in (runs, tmp_path / "kept", tmp_path):
        assert {row["algorithm"]: row["n"] for row in csv_rows(folder)} == {"Mine": "2", "Mine [other prior.txt]": "1"}


def test_sweeps_are_found_once_inside_others_and_through_links(tmp_path):
    runs = tmp_path / "runs"
    for folder, name in (("runs/a", "Outer"), ("runs/a/deep/b", "Inner"), ("scratch/c", "Linked"), ("other", "Beside")):
        write_sweep(tmp_path / folder, {name: 0.5})
    for link, target in (("c", "scratch/c"), ("c2", "scratch"), ("a/loop", "runs"), ("up", "."), ("gone", "nowhere")):
        (runs / link).symlink_to(tmp_path / target)
    (runs / "a/wandb").mkdir()
    (runs / "a/wandb/sweep.json").write_text('{"method": "grid"}')
    assert [(row["algorithm"], row["n"]) for row in csv_rows(runs)] == [("Outer", "3"), ("Inner", "3"), ("Linked", "3")]
    shutil.rmtree(tmp_path / "scratch")
    assert len(csv_rows(runs)) == 2


def test_one_sweep_file_may_give_each_domain_of_a_row_its_own_values(tmp_path):
    text, blocks = write_pictures(tmp_path / "pics", 0), []
    for domain, rate in (("day", 0.1), ("night", 0.2)):
        keys = f"algorithm = 'ERM'\nname = 'Tuned'\ndatasets = ['{text},test_env={domain}']"
        blocks.append(f"[[variants]]\n{keys}\nhparams = {{ lr = {rate} }}\n")
    (tmp_path / "tuned.toml").write_text("".join(blocks))
    assert launch(tmp_path / "out", tmp_path / "tuned.toml", *BRIEF[2:]) == 0
    export(load_folders([tmp_path / "out"]), tmp_path / "out/kept")
    rows = csv_rows(tmp_path / "out")
    assert [(row["algorithm"], row["setting"]) for row in rows] == [("Tuned", at) for at in ("day", "night", "average")]
    assert "run with different settings" in rows[-1]["warnings"]
