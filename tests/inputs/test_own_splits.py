"""The splits that the user's data gives, those that are made for it, and what the tables say of their sizes."""

import shutil

import numpy as np
import pytest
import tiny_backbones  # noqa: F401
from helpers import launch
from own_pictures import colour_labels, write_picture, write_tree
from PIL import Image

from cagl_bench import UserError, load_results
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.protocol.splits import split_for_trial
from cagl_bench.report.printing import report
from cagl_bench.results.loading import load_folders
from cagl_bench.results.scores import TableView

ONE_RUN = ("--algorithms", "ERM", "--hparams", '{"network": "mlp"}', "--steps", 2, "--checkpoint_freq", 2)


def folder(root, options=""):
    return expand_dataset(f"ImageFolder:root={root},image_size=8,{options}")[0]


def manifest(root, header, rows, options=""):
    """Each row starts with its label, and gets a picture; the data's rows are in the same order."""
    lines = [f"{write_picture(root / f'{n:03}.png', row[0]).name},{','.join(row)}" for n, row in enumerate(rows)]
    (root / "list.csv").write_text("\n".join([f"path,label,{header}", *lines]))
    return f"Manifest:file={root / 'list.csv'},image_size=8,{options}"


def counts(splits):
    return {name: np.bincount(split.labels, minlength=3).tolist() for name, split in splits.items()}


def test_plain_class_folders_get_a_stated_stratified_split(tmp_path):
    root = write_tree(tmp_path, [""], count=10)
    data = folder(root).data
    assert counts(data.splits()) == {"train": [7] * 3, "val": [1] * 3, "test": [2] * 3}
    assert data.notes == [
        "No split is given, so one was made, stratified by class, with seed 0: 21 train, 3 val, 6 test."
    ]
    assert all(shown == labelled for shown, labelled in (colour_labels(data, s) for s in data.splits().values()))
    assert folder(root).fingerprint == data.fingerprint() != folder(root, "split_seed=1").fingerprint
    assert counts(folder(root, "test_fraction=0.5").data.splits())["test"] == [5] * 3


def test_a_class_of_one_picture_is_trained_on_and_named(tmp_path):
    shutil.rmtree(write_tree(tmp_path, [""]) / "cat")
    write_picture(tmp_path / "cat/0.png", "cat")
    data = folder(tmp_path).data
    assert counts(data.splits())["train"][2] == 1 and "Classes too small to have a test picture: cat." in data.notes


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_a_picture_stay_on_one_side(tmp_path, seed):
    for picture in sorted(write_tree(tmp_path, [""]).glob("*/*.png")):
        shutil.copy(picture, picture.with_stem(f"copy of {picture.stem}"))
    data = folder(tmp_path, f"split_seed={seed}").data
    sides = [{image.tobytes() for image in split.images[split.rows]} for split in data.splits().values()]
    assert sum(map(len, sides)) == 15 and "keeps the copies of a picture on one side" in data.notes[0]


def test_copies_in_a_test_split_that_trials_divide_are_kept_together(tmp_path):
    for picture in sorted(write_tree(tmp_path, ("train", "test")).glob("test/*/*.png")):
        shutil.copy(picture, picture.with_stem(f"{picture.stem}b"))
    data = folder(tmp_path).data
    splits = split_for_trial(data, 0, 0)
    assert not data.notes and counts(splits)["val"] == [2] * 3 and len(set(splits["val"].rows // 2)) == 3


@pytest.mark.parametrize("given", [("",), ("train", "test")])
def test_a_unit_stays_on_one_side_of_every_split_that_is_made(tmp_path, given):
    rows = [(label, split, f"{split}{n}") for split in given for n in range(8) for label in ("ant", "bee", "bee")]
    data = expand_dataset(manifest(tmp_path, "split,unit", rows))[0].data
    for trial in range(3):
        splits = split_for_trial(data, trial, 0.2).values()
        assert sum(len({rows[row][2] for row in split.rows}) for split in splits) == 8 * len(given)


def test_a_given_split_is_scored_without_its_leaks(tmp_path):
    people = {"train": ("Ann", "Bob"), "val": ("Ann", "Cy", "Di"), "test": ("Bob", "Di", "Ed")}
    rows = [(label, split, name) for split, names in people.items() for name in names for label in ("ant", "bee")]
    data = expand_dataset(manifest(tmp_path, "split,PatientID", rows))[0].data
    left = {name: sorted({rows[row][2] for row in split.rows}) for name, split in data.splits().items()}
    assert left == {"train": ["Ann", "Bob"], "val": ["Cy"], "test": ["Di", "Ed"]}
    assert "2 of the 6 pictures of test share a unit or a copy with train (010.png of Bob" in data.notes[1]
    for option in ("unit=none", "keep=leaks"):
        assert len(expand_dataset(manifest(tmp_path, "split,PatientID", rows, option))[0].data.test) == 6


def test_a_split_that_leaks_wholly_is_refused(tmp_path):
    rows = [(label, split, f"p{n}") for split in ("train", "test") for n in range(4) for label in ("ant", "bee")]
    with pytest.raises(UserError, match="nothing of test is left.*split=none"):
        _ = expand_dataset(manifest(tmp_path, "split,subject", rows))[0].data
    data = expand_dataset(manifest(tmp_path, "split,subject", rows, "split=none"))[0].data
    assert sum(len({rows[row][2] for row in split.rows}) for split in data.splits().values()) == 4


def test_held_out_training_pictures_keep_every_class(tmp_path):
    rows = [(label, split) for split in ("train", "val", "test") for label in ["ant"] * 20 + ["bee"] * 2]
    data = expand_dataset(manifest(tmp_path, "split", rows))[0].data
    assert all(counts(split_for_trial(data, trial, 0.2))["train_val"] == [4, 1, 0] for trial in range(5))


def test_what_was_read_is_said_before_anything_is_decoded(tmp_path, capsys):
    (write_tree(tmp_path / "set", ("train", "test")) / "test/ant/0.png").write_text("damaged")
    assert launch(tmp_path / "out", "--datasets", f"ImageFolder:root={tmp_path}/set", *ONE_RUN) == 2
    said = "Found 30 pictures of 3 classes (ant 10, bee 10, cat 10). The split is given: 15 train, 15 test."
    assert capsys.readouterr().err.startswith(said)


@pytest.mark.parametrize("seed", range(12))
def test_no_unit_and_no_copy_lies_on_both_sides_of_a_split_that_is_made(tmp_path, seed):
    random = np.random.default_rng(seed)
    place = random.choice(["{c}/patient{u}/{n}", "subject_{u}/{c}/{n}", "{c}/video{u}_{n}", "all/{n}"])
    given, lines, truth = np.resize(["train/", "test/"] if seed % 2 else [""], 24), [], {}
    for unit, top in enumerate(given):
        for label in random.choice(["ant", "bee"], 3):
            picture = Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize((72, 72))
            owners = [unit, *random.choice(np.flatnonzero(given == top), int(random.integers(6) == 0))]
            for copy, owner in enumerate(owners):  # a copy may lie with someone else
                name = top + place.format(c=label, u=owner, n=len(truth)) + ".jpg"
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                picture.resize((72 - 24 * copy,) * 2).save(tmp_path / name, quality=int(random.integers(75, 96)))
                truth[name] = (f"unit {owner}", f"picture {len(truth) - copy}")
                lines.append(f"{name.removesuffix(random.choice(['.jpg', '']))},{label},{owner}")
    if place == "all/{n}":
        header = f"image,class,{random.choice(['patient_id', 'Lesion ID', 'StudyInstanceUID', 'video'])}"
        (tmp_path / "labels.csv").write_text("\n".join([header, *random.permutation(lines)]))
    dataset = folder(tmp_path, f"split_seed={seed}" if not given[0] else "")
    names = [example.file.name for example in dataset.collection.examples]
    assert sorted(names) == sorted(truth)
    for trial in range(3):
        splits = split_for_trial(dataset.data, trial, 0.2).values()
        sides = [{key for row in split.rows for key in truth[names[row]]} for split in splits]
        assert sum(map(len, sides)) == len(set().union(*sides)) and sum(map(len, splits)) == len(truth)
        assert all(set(split.labels) == {0, 1} for split in splits)


def test_a_made_split_follows_contexts(tmp_path):
    rows = [(label, place) for label in ("ant", "bee") for place in ["sand"] * 3 + ["leaf"] * 17]
    data = expand_dataset(manifest(tmp_path, "context", rows))[0].data
    assert all(len(set(zip(s.labels, s.contexts, strict=True))) == 4 for s in data.splits().values())


def test_validation_pictures_stand_in_for_missing_test_pictures(tmp_path):
    data = folder(write_tree(tmp_path, ("train", "valid"), count=2)).data
    assert (data.test.rows.tolist(), data.val) == (list(range(6, 12)), None) and "No test pictures" in data.notes[0]
    with pytest.raises(UserError, match="split_seed is for pictures with no split"):
        _ = folder(tmp_path, "split_seed=1").data


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("train", "val"), {"train": "train", "train_val": "val", "val": "val", "test": "train"}),
        (("test", "train"), {"train": "train", "train_val": "test", "val": "train", "test": "test"}),
        (("test", "train", "val"), {"train": "train", "train_val": "val", "val": "val", "test": "test"}),
    ],
)
def test_the_splits_inside_domains_are_used(tmp_path, given, expected):
    for domain in ("day", "night"):
        for split in given:
            for label in ("ant", "bee"):
                write_picture(tmp_path / domain / split / label / f"{domain}.png", label)
    names = [f"{domain}/{split}" for domain in ("day", "night") for split in given for _ in range(2)]
    splits = split_for_trial(folder(tmp_path, "test_env=night").data, 1, 0.2)
    for name, source in expected.items():
        assert [names[row] for row in splits[name].rows] == [f"{'day' if 'train' in name else 'night'}/{source}"] * 2


def test_lists_give_the_splits_of_domains(tmp_path):
    before = folder(write_tree(tmp_path, ("day", "night"), count=3), "test_env=day").fingerprint
    for domain in ("day", "night"):
        for split, numbers in (("train", (0, 1)), ("test", (2,))):
            lines = [f"{domain}/{c}/{n}.png {y}\n" for y, c in enumerate(("ant", "bee", "cat"), 1) for n in numbers]
            (tmp_path / f"{domain}_{split}.txt").write_text("".join(lines))
    assert folder(tmp_path, "test_env=day,layout=folders").fingerprint == before
    listed = folder(tmp_path, "test_env=day").data
    assert split_for_trial(listed, 0, 0.2)["test"].rows.tolist() == [2, 5, 8] and listed.classes[0] == "ant"
    pooled = expand_dataset(f"Manifest:file={tmp_path},image_size=8")[0].data
    assert (len(pooled.train), len(pooled.test), pooled.contexts) == (12, 6, ["day", "night"])


def test_splits_below_classes_are_kept(tmp_path):
    for label in ("ant", "bee"):
        for split in ("train", "test"):
            write_picture(tmp_path / label / split / "0.png", label)
    data = folder(tmp_path).data
    assert colour_labels(data, data.test) == (["ant", "bee"], ["ant", "bee"]) and data.test.rows.tolist() == [0, 2]


def test_a_trial_keeps_every_class_unless_told_otherwise(tmp_path):
    root = write_tree(tmp_path / "set", ("day", "night"))
    data, stratified = (folder(root, f"test_env=night,{choice}").data for choice in ("stratify=false", ""))
    assert all(counts(split_for_trial(stratified, trial, 0.2))["val"] == [1] * 3 for trial in range(3))
    lacking = {trial: counts(split_for_trial(data, trial, 0.2))["val"] for trial in range(3)}
    named = [
        f"{', '.join(c for c, n in zip(data.classes, sizes, strict=True) if not n)} in trial {trial}"
        for trial, sizes in lacking.items()
        if 0 in sizes
    ]
    for trials in (1, 3):  # a later launch adds its trials' sizes
        datasets = ("--datasets", f"ImageFolder:root={root},image_size=8,test_env=night,stratify=false")
        assert launch(tmp_path / "out", *datasets, *ONE_RUN, "--n_trials", trials) == 0
    warnings = load_results(tmp_path / "out").warnings[0]
    assert named and f"no validation picture: {'; '.join(named)}. The option stratify=true" in warnings
    assert "Selection rests on only 3 validation pictures." in warnings


def test_a_tiny_group_is_marked_in_every_format(tmp_path):
    groups = {("ant", "sand"): 20, ("ant", "leaf"): 20, ("bee", "leaf"): 20, ("bee", "sand"): 1}
    rows = [(label, split, place) for label, place in groups for split in ("train", "val")]
    rows += [(label, "test", place) for (label, place), size in groups.items() for _ in range(size)]
    assert launch(tmp_path / "out", "--datasets", manifest(tmp_path, "split,context", rows), *ONE_RUN) == 0
    results, mark = load_folders([tmp_path / "out"]), "with under 20 test pictures: bee in sand (1)."
    view = TableView(metric="worst_group_acc", select_by="worst_group_acc")
    assert all(mark in report(results, view, form) for form in ("text", "markdown", "latex", "csv", "html"))
    assert "under 20 validation pictures: ant in leaf (1)" in report(results, view, "text")
    assert all(mark in warnings for warnings in load_results(tmp_path / "out").warnings)


@pytest.mark.parametrize(("rare", "is_warned"), [("ant", True), ("bee", False)])
def test_a_score_that_the_majority_class_reaches_is_marked(tmp_path, rare, is_warned):
    for split in ("train", "val", "test"):
        for n in range(10):
            write_picture(
                tmp_path / "set" / split / ("ill" if n < 2 else "well") / f"{n}.png", rare if n < 2 else "ant"
            )
    flags = ("--algorithms", "ERM", "--hparams", '{"network": "mlp"}', "--steps", 30, "--checkpoint_freq", 30)
    assert (
        launch(tmp_path / "out", "--datasets", f"ImageFolder:root={tmp_path}/set,image_size=8", *flags, "--n_trials", 1)
        == 0
    )
    warnings = load_results(tmp_path / "out").warnings[0]
    assert ("always naming the majority class, well, which scores 80%" in warnings) == is_warned


@pytest.mark.parametrize("parts", [[""], ["day/train", "day/val", "night/train", "night/val"]])
def test_frozen_features_are_split_as_their_pictures_are(tmp_path, parts):
    root = write_tree(tmp_path, [part.replace("/", "/" + part[:1] + "_") for part in parts], count=7)
    pixels, features = (split_for_trial(folder(root, o).data, 1, 0) for o in ("", "features=tiny_backbone"))
    assert {name: split.rows.tolist() for name, split in features.items()} == {
        name: split.rows.tolist() for name, split in pixels.items()
    }
