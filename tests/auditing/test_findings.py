"""What an audit names, its verdict, and the model that it hands over."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from audits import run, summary, words, write_manifest
from PIL import ExifTags, Image
from shortcut_pictures import write_set

from cagl_bench import UserError
from cagl_bench.auditing import clip, named, survey
from cagl_bench.auditing.attributes import from_texts
from cagl_bench.auditing.findings import Finding
from cagl_bench.discovery.association import association


def strength(labels, values, weights=1.0):
    shape, folds = (labels.max() + 1, values.max() + 1), np.arange(len(labels)) // 2 % 5
    return association(labels, values, np.full(len(labels), weights), folds, shape)


def test_the_strength_is_on_one_scale():
    generator, labels = np.random.default_rng(0), np.arange(4000) % 2
    for share in (0.5, 0.7, 0.95, 1):
        values = labels ^ (generator.random(4000) > share)
        assert strength(labels, values).strength == pytest.approx(2 * share - 1, abs=0.04)
    assert strength(labels, generator.integers(500, size=4000)).strength < 0.06, "many rare values"
    many = np.arange(4000) // 200
    assert strength(many, 1 * (many == 3)).strength == pytest.approx(1), "one class of twenty"
    rare = np.flatnonzero((labels == 0) | (np.arange(4000) < 800))
    values = labels ^ (generator.random(4000) > 0.7)
    assert strength(labels[rare], values[rare]).strength == pytest.approx(0.4, abs=0.06), "unequal classes"
    assert strength(labels, values, 0.01).error > 10 * strength(labels, values).error, "units of a hundred"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("clean") / "pictures"
    return root, write_set(root, classes=("0", "1"), count=150, every=None, slope=35)


def test_an_all_clear_needs_the_named_attributes(clean, tmp_path, own_cache, monkeypatch):
    def unreachable(*arguments, **options):
        raise OSError("no network")

    assert run(clean[0], tmp_path / "audit").verdict == "undecided"
    with monkeypatch.context() as patch:
        patch.setattr(survey, "named_attributes", lambda *_: [])
        assert 'class="verdict good"' in run(clean[0], tmp_path / "audit", ignore=[]).report.read_text()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    result = run(clean[0], tmp_path / "audit", ignore=[])
    assert result.verdict == "undecided" and 'class="verdict caution"' in result.report.read_text()
    assert "no network" in summary(result)["left_out"] and "named attributes were left out" in words(result)


def test_the_files_and_the_other_columns_are_measured_and_can_be_ignored(clean, tmp_path):
    rows, exif = [], Image.Exif()
    exif[ExifTags.Base.Model] = "X100"
    for number, (path, (label, _)) in enumerate(clean[1].items()):
        if label ^ (number % 10 == 0):
            Image.open(path).resize((48, 32)).save(path := tmp_path / f"{number}.jpg", exif=exif, quality=100)
        age = 20 + number % 30 + 30 * (label ^ (number % 10 < 2))
        rows.append({"path": path, "label": label, "class_id": label, "{Age}": age, "serial": f"s{number}"})
        rows[-1] |= {"row": number, "ruler": "yes" * label, "hospital": f"h{label}{number % 8}"}
    file = write_manifest(tmp_path / "list.csv", rows)
    found = {finding["attribute"]: finding for finding in summary(run(file))["findings"]}
    assert {"file format", "size", "width", "aspect", "camera", "{Age}", "ruler", "hospital"} <= found.keys()
    assert not {"height", "class_id", "serial", "row"} & found.keys()
    assert found["file format"]["sentence"] == "Pictures of 0 are mostly PNG files; those of 1 are mostly JPEG files."
    assert found["camera"]["shares"]["1"]["from the camera X100"] == pytest.approx(0.9, abs=0.04)
    rest = summary(run(file, ignore=["named", "Camera", found["width"]["name"]]))["findings"]
    assert found.keys() - {finding["attribute"] for finding in rest} == {"camera", "width"}
    with pytest.raises(UserError, match="camera"):
        run(file, ignore=["named", "camra"])


def test_named_attributes_and_suspicions(clean, tmp_path, monkeypatch):
    is_wet = np.array([label ^ (int(Path(path).stem) % 5 == 0) for path, (label, _) in sorted(clean[1].items())])

    def read(self, sentences):
        return np.array([[1, 0.1 * ("water" in s and "under" not in s), 0.1 * ("forest" in s)] for s in sentences])

    monkeypatch.setattr(clip.Clip, "read", read)
    vectors = np.column_stack([np.ones(len(is_wet)), is_wet, 1 - is_wet])
    monkeypatch.setattr(named, "extract", lambda *_: SimpleNamespace(pooled=vectors))
    result = run(clean[0], tmp_path / "audit", ignore=[], contexts=["near {water}", "on a leash"])
    found = summary(result)
    assert {finding["name"] for finding in found["findings"]} >= {
        "place: on land, among trees against on or by water",
        "near {water}",
    }
    assert found["findings"][0]["strength"] == pytest.approx(0.6, abs=0.06) and "on a leash" in words(result)
    assert all(int(Path(path).stem) % 5 == 0 for path in pd.read_csv(result.table).path[:60])


@pytest.mark.slow
def test_clip_itself_loads_and_reads_a_phrase_alike_in_any_batch():
    try:
        short, long = (clip.Clip()._encoded(["a red ball", *more])[0] for more in ([], ["a ball " * 60]))
    except clip.ClipMissing as error:
        pytest.skip(str(error))
    assert short == pytest.approx(long, abs=1e-4), "cutting the padding changes nothing"


def test_a_split_of_70_to_30_is_not_cleared(tmp_path):
    truth = write_set(tmp_path / "pictures", classes=("ant", "bee"), count=300, every=None, slope=35)
    for number, (path, (label, _)) in enumerate(truth.items()):
        tint = ("red", "blue")[label ^ (number % 10 < 3)]
        Image.blend(Image.open(path), Image.new("RGB", (32, 32), tint), 0.2).save(path)
    found = summary(run(tmp_path / "pictures"))
    assert found["verdict"] != "none" and found["findings"][0]["name"] == "red against blue: redder against bluer"


def test_one_class_of_many_stands_out():
    labels, rows = np.arange(2000) % 20, np.arange(2000)
    attribute = from_texts("ruler", np.where((labels == 3) | (rows // 20 % 2 == 0), "yes", "no").tolist())
    finding = Finding(attribute, association(labels, attribute.of, np.ones(2000), rows // 40 % 5, (20, 3)), labels)
    assert finding.strength < 0.3 and finding.is_reported and [leaning.label for leaning in finding.leanings] == [3]


@pytest.mark.parametrize("share", [1, 0.4])
def test_wrong_labels_do_not_win_the_corrected_model_its_place(clean, tmp_path, share):
    rows = [
        {"path": path, "label": label ^ (number % 11 == 0), "context": f"site {label * (number % 10 < 10 * share)}"}
        for number, (path, (label, _)) in enumerate(clean[1].items())
    ]
    result = run(write_manifest(tmp_path / "list.csv", rows))
    assert summary(result)["model"] == "plain" and pd.read_csv(result.table).weight.max() < 1.1


def test_every_leak_points_to_training_and_stands_in_the_top_box(clean, tmp_path):
    root = tmp_path / "pictures"
    shutil.copytree(clean[0], root / "Training")
    write_set(root / "Testing", classes=("0", "1"), count=10, every=None, seed=1, slope=70)
    for number in range(14):
        shutil.copy(root / "Training" / "0" / f"{number // 2}.png", root / "Testing" / "1" / f"copy{number}.png")
    result = run(root)
    table = pd.read_csv(result.table).dropna(subset="copy_of")
    assert len(table) == 14 and table.copy_of.str.contains("Training").all() and set(table.split) == {"test"}
    assert set(summary(result)["leaked"]) == {f"Testing/1/copy{number}.png" for number in range(14)}
    top = words(result).partition("The model in this folder")[0]
    assert "14 of the 34 test pictures" in top and "is 100.0%, and with them 58.8%" in top
    assert "verdict good" not in result.report.read_text() and "Only the first 12 are shown" in words(result)
