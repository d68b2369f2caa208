"""DomainBed's sets of pictures, on miniatures with the real layouts."""

import dataclasses
import functools
import http.server
import json
import shutil
import threading

import pytest
import tiny_backbones  # noqa: F401
from helpers import collect, csv_rows, launch
from stand_ins import DOMAIN_LAYOUTS as LAYOUTS
from stand_ins import write_miniature

from cagl_bench import UserError, get_algorithm_class
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.plugin.resolution import draw_values, search_space
from cagl_datasets import office_home, terra_incognita


@pytest.fixture(autouse=True)
def served(tmp_path_factory, monkeypatch):
    """The folder of a loopback server that stands in for every address."""
    folder = tmp_path_factory.mktemp("served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for module, name in ((office_home, "SOURCE"), (terra_incognita, "PICTURES"), (terra_incognita, "ANNOTATIONS")):
            source = getattr(module, name)
            address = f"http://127.0.0.1:{server.server_port}/{source.path.rpartition('/')[2]}"
            monkeypatch.setattr(module, name, dataclasses.replace(source, urls=[address], md5=None))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def opened(data_dir, name, options="test_env=1"):
    return expand_dataset(f"{name}:{options}", data_dir)[0]


@pytest.mark.parametrize("name", LAYOUTS)
def test_domainbeds_folder_gives_its_domains_and_classes_in_its_order(tmp_path, name):
    _, domains, classes = LAYOUTS[name]
    shutil.rmtree(write_miniature(tmp_path, name) / domains[0] / classes[0])
    assert [dataset.setting for dataset in expand_dataset(name, tmp_path)] == domains
    data = opened(tmp_path, name).data
    assert (list(data.classes), set(data.test.contexts), data.official) == (classes, {1}, False)
    assert len(data.train) == 2 * len(classes) * (len(domains) - 1) - 2
    for split in (data.train, data.test):
        assert (split.images[split.rows, 0, 0, 0] == 40 * split.contexts).all()
        assert (split.images[split.rows, 1, 0, 0] == 40 * split.labels).all()


@pytest.mark.parametrize(
    ("name", "written", "domain"),
    [
        ("VLCS", "s", "SUN09"),
        ("OfficeHome", "real world", "Real World"),
        ("TerraIncognita", "L38", "location_38"),
        ("DomainNet", "quick+0", "clipart+quickdraw"),
        ("PACS", "A", "art_painting"),
    ],
)
def test_a_domain_has_domainbeds_short_name_too(tmp_path, name, written, domain):
    assert opened(tmp_path, name, f"test_env={written}").setting == domain


@pytest.mark.parametrize(
    ("name", "address", "place"),
    [
        ("VLCS", "drive.google.com", "VLCS.tar.gz"),
        ("OfficeHome", "127.0.0.1", "office_home.zip"),
        ("TerraIncognita", "127.0.0.1.*eccv_18_all_images_sm.tar.gz", "terra_incognita"),
        ("DomainNet", "ai.bu.edu", "domain_net"),
    ],
)
def test_a_missing_set_says_where_to_get_it_and_where_to_put_it(tmp_path, name, address, place):
    (tmp_path / LAYOUTS[name][0]).mkdir()
    with pytest.raises(UserError, match=address) as error:
        opened(tmp_path, name).load()
    assert str(tmp_path / place) in str(error.value)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("SUN09", "../elsewhere", "no pictures of SUN09"),
        ("SUN09", "SUN", "stray picture SUN/"),
        ("SUN09/car", "copy/SUN09/car", "two folders of SUN09"),
        ("SUN09/car", "SUN09/train/car", "stray picture SUN09/train/"),
    ],
)
def test_another_layout_is_refused(tmp_path, source, target, message):
    root = write_miniature(tmp_path, "VLCS")
    (root / source).rename(tmp_path / "moved")
    shutil.copytree(tmp_path / "moved", root / target)
    with pytest.raises(UserError, match=message):
        opened(tmp_path, "VLCS").load()


def test_a_cut_file_is_left_out_and_named(tmp_path):
    (write_miniature(tmp_path, "VLCS") / "LabelMe" / "car" / "1_1_0.png").write_bytes(b"\x89PNG")
    data = opened(tmp_path, "VLCS").data
    assert len(data.test) == 3 and "1 of 16 (LabelMe/car/1_1_0.png)" in data.notes[0]


def test_the_archives_of_vlcs_and_office_home_give_the_data_of_their_folders(tmp_path, served):
    shutil.make_archive(tmp_path / "new" / "VLCS", "gztar", tmp_path, write_miniature(tmp_path, "VLCS").name)
    release = shutil.copytree(write_miniature(tmp_path, "OfficeHome"), served / "OfficeHomeDataset_10072016")
    (release / "imagelist.txt").write_text("Art/TV/00001.jpg\n")
    shutil.make_archive(served / "office_home", "zip", served, release.name)
    for name in ("VLCS", "OfficeHome"):
        assert opened(tmp_path / "new", name).fingerprint == opened(tmp_path, name).fingerprint


def test_terra_incognita_is_sorted_from_its_annotations(tmp_path, served):
    root = write_miniature(tmp_path, "TerraIncognita")
    pictures, lists = served / "eccv_18_all_images_sm", served / "eccv_18_annotation_files"
    pictures.mkdir(), lists.mkdir()
    marks = [(path.name, path.parts[-3].removeprefix("location_"), path.parent.name) for path in root.rglob("*.png")]
    for path in root.rglob("*.png"):
        shutil.copy(path, pictures)
    shutil.copy(pictures / "1_0_0.png", root / "location_38" / "empty")
    marks += [("1_0_0.png", 38, "cat"), ("1_0_0.png", 38, "empty"), ("car.png", 38, "car"), ("far.png", 7, "cat")]
    numbers = {"cat": 16, "empty": 30, "car": 33}
    for k, name in enumerate(terra_incognita.LISTS):
        content = {
            "categories": [{"id": number, "name": label} for label, number in numbers.items()],
            "images": [{"id": f"#{file}", "file_name": file, "location": place} for file, place, _ in marks[k::5]],
            "annotations": [{"image_id": f"#{file}", "category_id": numbers[label]} for file, _, label in marks[k::5]],
        }
        (lists / name).write_text(json.dumps(content))
    shutil.make_archive(pictures, "gztar", served, pictures.name)
    shutil.make_archive(served / "eccv_18_annotations", "gztar", served, lists.name)
    sorted_by_hand = opened(tmp_path, "TerraIncognita").fingerprint
    assert opened(tmp_path / "new", "TerraIncognita").fingerprint == sorted_by_hand

    shutil.rmtree(root / "location_46" / "cat")  # as if DomainBed's sorting had been interrupted
    shutil.copytree(pictures, root / pictures.name), shutil.copytree(lists, root / lists.name)
    assert opened(tmp_path, "TerraIncognita").fingerprint == sorted_by_hand
    (root / pictures.name / "0_0_0.png").unlink()
    with pytest.raises(UserError, match="lacks 1 pictures, such as 0_0_0.png"):
        opened(tmp_path, "TerraIncognita").load()


def test_domain_nets_lists_leave_out_what_they_do_not_name(tmp_path):
    wanted = write_miniature(tmp_path / "cleaned", "DomainNet", count=2)
    root = write_miniature(tmp_path, "DomainNet", count=3)
    for domain in LAYOUTS["DomainNet"][1]:
        for n, split in enumerate(("train", "test")):
            paths = sorted(path.relative_to(wanted).as_posix() for path in wanted.glob(f"{domain}/*/*_{n}.png"))
            (root / f"{domain}_{split}.txt").write_text("".join(f"{path} {k}\n" for k, path in enumerate(paths)))
    shutil.make_archive(root / "real", "zip", root, "real")
    shutil.rmtree(root / "real")
    assert opened(tmp_path, "DomainNet").fingerprint == opened(wanted.parent, "DomainNet").fingerprint
    (root / "sketch" / "axe" / "5_0_0.png").unlink()
    with pytest.raises(UserError, match="lacks 1 listed pictures"):
        opened(tmp_path, "DomainNet").load()
    (root / "clipart_test.txt").unlink()
    with pytest.raises(UserError, match="clipart_test.txt is missing"):
        opened(tmp_path, "DomainNet").load()


@pytest.mark.parametrize("name", LAYOUTS)
def test_features_take_domainbeds_batches_and_keep_their_own_rates(tmp_path, name):
    write_miniature(tmp_path, name)
    dataset = opened(tmp_path, name, "test_env=0,recipe=domainbed,features=tiny_backbone,image_size=8")
    assert dataset.data.train.images.shape[1:] == (6, 1, 1) and "dropout" not in dataset.search
    recipe = dataset.recipe
    assert (recipe.network, recipe.lr, recipe.batches, recipe.steps) == ("linear", 1e-3, "per_domain", 5001)


@pytest.mark.parametrize("name", [*LAYOUTS, "PACS"])
def test_the_recipe_and_its_draws_are_domainbeds(tmp_path, name):
    dataset, erm = opened(tmp_path, name, "recipe=domainbed"), get_algorithm_class("ERM")
    interval, largest_batch = (1000, 31) if name == "DomainNet" else (300, 45)
    recipe = dataset.recipe
    assert (recipe.network, recipe.pretrained, recipe.batch_norm, dataset.size) == ("resnet50", True, "frozen", 224)
    assert (recipe.lr, recipe.weight_decay, recipe.batch_size, recipe.batches) == (5e-5, 0, 32, "per_domain")
    assert recipe.evaluation_steps(recipe.steps, None) == {step + 1 for step in (*range(0, 5000, interval), 5000)}
    draws = [draw_values(erm, search_space(erm, dataset), draw, 0) for draw in range(1, 1000)]
    values = {key: sorted({draw[key] for draw in draws}) for key in draws[0]}
    assert values["batch_size"] == list(range(8, largest_batch + 1)) and values["dropout"] == [0, 0.1, 0.5]
    assert values["lr"][:: len(values["lr"]) - 1] == pytest.approx([1e-5, 10**-3.5], rel=0.05)
    assert values["weight_decay"][:: len(values["weight_decay"]) - 1] == pytest.approx([1e-6, 1e-2], rel=0.05)


def test_one_training_domain_gives_a_column_for_each_target(tmp_path, capsys):
    write_miniature(tmp_path, "VLCS", count=3)
    flags = ["--datasets", "VLCS:image_size=8", "--test_envs", "C", 2, "VOC2007", "--data_dir", tmp_path]
    assert launch(tmp_path / "runs", *flags, "--algorithms", "ERM", "CORAL", "--n_trials", 1, "--steps", 2) == 0
    text = capsys.readouterr().out
    header = next(line for line in text.splitlines() if line.startswith("Algorithm"))
    assert header.split()[1:] == ["Caltech101+SUN09+VOC2007", "Caltech101", "SUN09", "VOC2007"]
    assert "Skipped CORAL: it needs two training" in text
    (row,) = csv_rows(tmp_path / "runs")
    (results,) = (tmp_path / "runs").rglob("results.jsonl")
    recorded = [json.loads(line)["metrics"]["test"]["domain_acc"] for line in results.read_text().splitlines()]
    shown = {domain: float(row[f"acc_on_{domain}"]) / 100 for domain in recorded[0]}
    assert pytest.approx(shown) in recorded and float(row["mean"]) == pytest.approx(100 * sum(shown.values()) / 3)
    assert collect(tmp_path / "runs", "--rows", "ERM=Plain") == 0 and header in capsys.readouterr().out
