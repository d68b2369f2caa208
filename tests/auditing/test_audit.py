import csv
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from audits import run, summary, words, write_manifest
from browsing import SCREENS, check_page
from PIL import Image, ImageOps
from shortcut_pictures import FLAGS, draw, write_set

from cagl_bench import (
    Dataset,
    UserError,
    audit,
    get_dataset_class,
    load_model,
    predict,
    predict_pictures,
    register_dataset,
)
from cagl_bench.auditing import pictures as audited
from cagl_bench.auditing.duplicates import find_copies
from cagl_bench.auditing.own_predictions import read_predictions
from cagl_bench.examples.collection import read_collection
from cagl_bench.examples.listing import Choices
from cagl_bench.features import extraction
from cagl_bench.features.precision import Prepared

ODD_NAMES = ("=1+1", "<img src=x onerror=alert(1)>", "Größe & " + "w" * 90)


def contents(root):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def tinted(tmp_path_factory):
    root = tmp_path_factory.mktemp("tinted") / "pictures"
    truth = write_set(root)
    before = contents(root)
    result = run(root)
    assert contents(root) == before
    return root, truth, result


@pytest.mark.parametrize("kind, cause", [("tint", "overall colour|scene"), ("mark", "fixed mark")])
def test_a_planted_shortcut_is_found_and_its_exceptions_come_first(tmp_path, kind, cause):
    truth = write_set(tmp_path / "pictures", kind=kind)
    result = run(tmp_path / "pictures")
    table = pd.read_csv(result.table)
    conflicting = {path for path, (label, context) in truth.items() if label != context}
    assert result.has_shortcut and re.match(
        cause, next(f for f in summary(result)["findings"] if f["kind"] == "inferred")["name"]
    )
    assert set(table.path[: len(conflicting)]) == conflicting == set(table.path[table.conflict > 0.5])
    assert list(table.inferred_context.str[-3:]) == [("ant", "bee", "cat")[truth[p][1]] for p in table.path]
    assert "an estimated" in words(result) and "may instead be mislabelled" in words(result)
    assert table.conflict.between(0, 1).all()


def test_the_corrected_model_beats_the_plain_one_against_the_pattern(tmp_path):
    write_set(tmp_path / "pictures" / "train")
    write_set(tmp_path / "pictures" / "test", every=1, seed=1)
    page = words(run(tmp_path / "pictures"))
    scores = re.search(r"All pictures 300 in training, 300 held out ([\d.]+)% ([\d.]+)%", page)
    assert "The corrected model is the one in this folder" in page and "relies on something that changes" in page
    plain, corrected = map(float, scores.groups())
    assert corrected > plain + 15


def test_the_page_the_table_and_the_model_agree(tinted):
    root, _, result = tinted
    table = pd.read_csv(result.table)
    test, train = (table[table.split == split] for split in ("test", "train"))
    assert list(predict_pictures(result.report.parent, list(test.path)).predicted) == list(test.predicted)
    assert load_model(result.model).classes == ["ant", "bee", "cat"]
    accuracy = 100 * (test.predicted == test.label).mean()
    assert re.search(rf"All pictures 240 in training, 60 held out [\d.]+% {accuracy:.1f}%", words(result))
    assert not re.search(r"[a-z]\.[A-Z]", words(result)), "two sentences run together"
    assert "seed 0" in words(result) and "* Too small to measure" in words(result)
    assert train.weight.mean() == pytest.approx(1, abs=1e-3) and not test.weight.any()
    assert train.weight[train.conflict > 0.5].min() > 2 * train.weight[train.conflict < 0.5].max()
    listed = read_collection(result.table).examples
    rows = table[["path", "label", "split"]].itertuples(index=False)
    assert {(e.file.location, e.label, e.part) for e in listed} == set(rows)


@pytest.mark.slow
def test_held_out_pictures_shape_nothing(tmp_path):
    write_set(tmp_path / "pictures" / "train")
    heads = []
    for seed, every in ((1, 10), (2, 1)):
        shutil.rmtree(tmp_path / "pictures" / "test", ignore_errors=True)
        write_set(tmp_path / "pictures" / "test", count=10 * seed, every=every, seed=seed)
        result = run(tmp_path / "pictures")
        heads.append(load_model(result.model).probabilities(np.full((1, 3, 32, 32), 99, np.uint8)))
    assert heads[0].equal(heads[1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("every", [None, "even"])
@pytest.mark.slow
def test_pictures_without_a_shortcut_raise_no_alarm(tmp_path, seed, every):
    write_set(tmp_path / "pictures", classes=("ant", "bee"), every=2 if every else None, seed=seed)
    result = run(tmp_path / "pictures")
    assert result.verdict in ("none", "undecided") and not summary(result)["findings"]
    assert "Corrected model" not in words(result) and set(pd.read_csv(result.table).group) == {"ant", "bee"}


def test_wrong_labels_are_not_taken_for_a_shortcut_or_given_weight(tmp_path):
    truth = write_set(tmp_path / "pictures", classes=("ant", "bee"), count=200, every=None, slope=70)
    wrong = set(list(truth)[::12])
    rows = [{"path": path, "label": "ab"[label ^ (path in wrong)]} for path, (label, _) in truth.items()]
    result = run(write_manifest(tmp_path / "list.csv", rows))
    table = pd.read_csv(result.table)
    assert result.verdict == "mislabelled" and not result.has_shortcut
    assert set(table.path[: len(wrong)]) == wrong and table.weight.max() < 1.1


def test_a_pattern_with_no_exception_is_a_shortcut(tmp_path):
    write_set(tmp_path / "pictures", every=1000)
    result = run(tmp_path / "pictures")
    assert result.has_shortcut and summary(result)["findings"][0]["strength"] > 0.99
    assert summary(result)["model"] == "plain"


@pytest.mark.parametrize("sizes", [(3, 3), (3, 1, 30), (12, 12)])
def test_a_handful_of_pictures_gets_a_page_that_says_so(tmp_path, sizes):
    for label, size in enumerate(sizes):
        write_set(tmp_path / "pictures", classes=(f"c{label}",), count=size, every=None, seed=label)
    result = run(tmp_path / "pictures")
    assert result.verdict == "undecided" and "too few pictures" in words(result)
    assert "nan" not in words(result).lower().split()
    assert np.isfinite(pd.read_csv(result.table)[["conflict", "weight"]]).all(axis=None)


def test_a_tiny_class_does_not_hide_the_shortcut_of_the_others(tinted, tmp_path):
    shutil.copytree(tinted[0], tmp_path / "pictures")
    write_set(tmp_path / "pictures", classes=("rare",), count=3, every=10, seed=5)
    assert run(tmp_path / "pictures").has_shortcut


def test_context_labels_are_used(tinted, tmp_path):
    _, truth, _ = tinted
    rows = [
        {"path": path, "label": "abc"[label], "context": "rgb"[context]} for path, (label, context) in truth.items()
    ]
    result = run(write_manifest(tmp_path / "list.csv", rows))
    table = pd.read_csv(result.table)
    assert "Pictures of a are mostly in the context r; those of b" in words(result)
    assert "inferred" not in {finding["kind"] for finding in summary(result)["findings"]}
    assert list(table.group) == list(table.label + ", in the context " + table.context)
    assert list(table.conflict > 0.5) == [truth[path][0] != truth[path][1] for path in table.path]


def test_labels_of_something_else_do_not_hide_the_shortcut(tinted, tmp_path):
    _, truth, _ = tinted
    rows = [{"path": p, "label": "abc"[truth[p][0]], "context": ("x", "y", "")[n % 3]} for n, p in enumerate(truth)]
    result = run(write_manifest(tmp_path / "list.csv", rows))
    assert result.has_shortcut and "context" not in {finding["attribute"] for finding in summary(result)["findings"]}
    assert "in the context x" in words(result) and "typical of a" in words(result)


def test_labels_that_no_picture_goes_against_leave_the_model_plain(tmp_path):
    truth = write_set(tmp_path / "pictures", count=40, every=None)
    rows = [{"path": path, "label": "abc"[label], "context": f"site {label}"} for path, (label, _) in truth.items()]
    result = run(write_manifest(tmp_path / "list.csv", rows))
    assert result.has_shortcut and "nothing to learn a correction from" in words(result)


def test_units_stay_on_one_side(tinted, tmp_path):
    rows = [{"path": p, "label": "abc"[label], "unit": n // 7} for n, (p, (label, _)) in enumerate(tinted[1].items())]
    table = pd.read_csv(run(write_manifest(tmp_path / "list.csv", rows)).table)
    assert table.groupby("unit").split.nunique().max() == 1 and set(table.split) == {"train", "test"}


def test_the_users_own_predictions_are_audited(tinted, tmp_path):
    root, truth, _ = tinted
    names = ("ant", "bee", "cat")
    rows = [{"Image": Path(p).relative_to(root), "Prediction": names[truth[p][1]].upper()} for p in list(truth)[1:]]
    result = run(root, tmp_path / "audit", predictions=write_manifest(tmp_path / "mine.csv", rows))
    table = pd.read_csv(result.table, keep_default_na=False).set_index("path")
    assert list(table.predicted[list(truth)]) == ["", *(names[context] for _, context in list(truth.values())[1:])]
    assert re.search(r"Following the pattern [^%]* 100.0%.* Against the pattern [^%]* 0.0%", words(result))
    assert summary(result)["failures"][0]["accuracy"] == 0 and summary(result)["failures"][0]["elsewhere"] > 89
    assert "Your model" in words(result) and "has no prediction: 1 (ant/0.png)" in words(result)


@pytest.mark.parametrize(
    "text, message",
    [
        ("path,predicted\nant/0.png,7\n", "line 2, predicts '7', which is not one of the classes"),
        ("path,predicted\nant/0.png,ant\nant/0.png,bee\n", "two classes for ant/0.png, on lines 2 and 3"),
        ("path,predicted\nelsewhere.png,ant\n", "no prediction for any"),
        ("path,score\nant/0.png,1\n", "predicted"),
        ("path,predicted\nant/0.png,\n", "fill its column"),
    ],
)
def test_unusable_predictions_are_refused_before_any_work(tinted, tmp_path, text, message):
    (tmp_path / "mine.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        run(tinted[0], tmp_path / "audit", predictions=tmp_path / "mine.csv")
    assert not (tmp_path / "audit").exists()


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    root = tmp_path_factory.mktemp("untidy") / "<b>pictures"
    write_set(root / "train", ODD_NAMES)
    write_set(root / "test", ODD_NAMES, count=10, seed=1)
    train, test = (root / split / ODD_NAMES[0] for split in ("train", "test"))
    shutil.copy(train / "0.png", test / "@same.png")
    Image.open(train / "1.png").resize((50, 50)).save(test / "resized.jpg", quality=90)
    shutil.copy(train / "2.png", root / "train" / ODD_NAMES[1] / "other class.png")
    (train / "<script>.png").write_bytes(b"not a picture")
    return root, run(root)


def test_copies_and_unreadable_files_are_listed(untidy):
    text, table = words(untidy[1]), pd.read_csv(untidy[1].table)
    for heading in ("Exact copies across splits", "Look-alikes across splits", "in different classes"):
        assert f"{heading}: 1 " in text
    assert "1 unreadable file" in text and "<script>.png" in text
    assert len(table) == 333 and table.copy_of.count() == 3
    assert sorted(table.copy_kind.dropna()) == ["exact", "exact", "look-alike"]


def test_names_stay_text_in_the_table_and_come_back_whole(untidy):
    with open(untidy[1].table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not [cell for row in rows for name, cell in row.items() if cell.startswith(("=", "@"))]
    assert {example.label for example in read_collection(untidy[1].table).examples} == set(ODD_NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("width, scheme", SCREENS)
def test_the_page_in_a_browser(untidy, open_page, width, scheme):
    page = open_page(untidy[1].report, width, scheme)
    page.locator("#models summary").press("Enter")
    check_page(page)
    assert page.evaluate(
        "[...document.querySelectorAll('#models td')].every(c => c.getBoundingClientRect().right <= innerWidth)"
    )
    assert page.evaluate("getComputedStyle(document.querySelector('figcaption b')).userSelect") == "none"
    assert page.locator("a[href='pictures.csv']").count() and str(untidy[0]) in page.inner_text("header")
    assert page.inner_text("h1") == "Audit of <b>pictures" and page.locator("details table").is_visible()
    assert all(name in page.inner_text("#finding-1") for name in ODD_NAMES)
    assert page.evaluate("document.images.length > 40 && [...document.images].every(i => i.naturalWidth == 128)")


@pytest.mark.parametrize("count", [200, 4000])
def test_copies_are_found_among_many(count):
    generator = np.random.default_rng(count)
    features = generator.normal(size=(count, 64)).astype(np.float32)
    thumbnails = generator.integers(256, size=(count, 3, 16, 16), dtype=np.uint8)
    features[-50:] = features[:50] + generator.normal(0, 0.2, (50, 64))
    thumbnails[-50:] = thumbnails[:50, :, :, ::-1] // 2
    features[60] = features[61]  # alike to the backbone alone
    near = find_copies(np.arange(count), features, thumbnails).near
    assert list(near[-50:]) == list(near[:50]) and len(set(near)) == count - 50


def test_a_made_split_keeps_near_copies_together(tmp_path):
    for path in write_set(tmp_path / "pictures", count=20, every=None):
        ImageOps.scale(Image.open(path), 2).save(path.replace(".png", " copy.jpg"), quality=95)
    table = pd.read_csv(run(tmp_path / "pictures").table)
    assert table.groupby(table.path.str.replace(" copy.jpg", ".png")).split.nunique().max() == 1


def test_only_an_audits_own_unedited_files_are_replaced(tinted, tmp_path):
    folder = tmp_path / "audit"
    first = run(tinted[0], folder).table.read_bytes()
    (folder / "notes.txt").write_text("mine")
    assert run(tinted[0], folder).table.read_bytes() == first and (folder / "notes.txt").read_text() == "mine"
    (folder / "pictures.csv").write_bytes(first + b"my row")
    before = contents(folder)
    with pytest.raises(UserError, match="pictures.csv was edited"):
        run(tinted[0], folder)
    assert contents(folder) == before


def test_the_command_and_its_refusals(tinted, tmp_path, capsys, monkeypatch):
    root, out = str(tinted[0]), ["--output_dir", str(tmp_path / "audit")]
    assert audit.main([root, *out, *FLAGS]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("A shortcut was found.") and "Looking for a shortcut" in printed.err
    write_set(tmp_path / "one", classes=("ant",), count=3, every=None)
    (tmp_path / "one.csv").write_text("path,label\none/ant/0.png,ant\none/ant/1.png,ant\n")
    monkeypatch.setattr(audited, "MAX_PICTURES", 299)
    for arguments, message in [
        ([root, "--output_dir", f"{root}/audit"], "lies inside"),
        ([str(tmp_path / "absent"), *out], "does not exist"),
        ([str(tmp_path / "one.csv"), *out], "at least two classes"),
        ([root, *out], "at most 299"),
        ([root, *out, "--features", "dinov"], "dinov2"),
        ([root, *out, "--contexts", " "], "1 to 200 characters"),
        ([root, *out, *FLAGS, "--contexts", "on a leash"], "leave out one of the two"),
        ([root, *out, "--image_size", "0"], "image_size"),
        ([root, *out, "--image_size", "100000"], "image_size"),
    ]:
        assert audit.main(arguments) == 2 and message in capsys.readouterr().err, message


def labelled_manifest(folder, is_labelled):
    rows = []
    for seed, (split, every) in enumerate((("train", 10), ("val", 2), ("test", 2))):
        for number, (path, (label, context)) in enumerate(write_set(folder / split, every=every, seed=seed).items()):
            row = {"path": path, "label": "abc"[label], "split": split, "conflicts": label != context}
            rows.append(row | {"context": "rgb"[context] * is_labelled(split, number)})
    return write_manifest(folder / "list.csv", rows), pd.DataFrame(rows).set_index("path")


@pytest.mark.slow
def test_pictures_without_a_context_label_take_the_inferred_context(tmp_path):
    file, truth = labelled_manifest(tmp_path, lambda split, number: split == "train" and number % 3 > 0)
    result = run(file)
    table = pd.read_csv(result.table).set_index("path").loc[truth.index]
    assert ((table.conflict > 0.5) == truth.conflicts).mean() > 0.98
    assert table.weight[truth.conflicts & (truth.split == "train")].min() > 2
    assert re.search(r"Against the pattern 30 in training, 1[45]\d ", words(result))


@pytest.mark.slow
def test_context_labels_on_the_validation_set_alone_score_the_models(tmp_path):
    file, _ = labelled_manifest(tmp_path, lambda split, number: split == "val")
    assert re.search(r" a, in the context r 0 in training, 50 held out [\d.]+%", words(run(file)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_frames_of_a_few_videos_are_not_taken_for_a_mark(tmp_path, seed):
    generator, rows = np.random.default_rng(seed), []
    for video in range(30):
        scene = generator.normal(128, 40, (32, 32, 3))
        for frame in range(10):
            pixels = (scene + generator.normal(0, 40, scene.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(file := tmp_path / f"{video}-{frame}.png")
            rows.append({"path": file, "label": "ab"[video % 2], "unit": video})
    assert run(write_manifest(tmp_path / "list.csv", rows)).verdict == "undecided"


def test_copies_of_one_exception_are_one_piece_of_evidence(tmp_path):
    write_set(tmp_path / "pictures" / "train", classes=("ant", "bee"), count=200, every=1000)
    write_set(tmp_path / "pictures" / "test", classes=("ant", "bee"), count=10, every=1000, seed=1)
    for number in range(15):
        draw(np.random.default_rng(2), 0, 1).save(tmp_path / "pictures" / "train" / "ant" / f"copy {number}.png")
    assert summary(run(tmp_path / "pictures"))["findings"][0]["strength"] > 0.98


def test_a_class_that_is_one_unit_does_not_hide_the_shortcut(tinted, tmp_path):
    rows = [{"path": p, "label": "abc"[label], "unit": "v" * (label == 2)} for p, (label, _) in tinted[1].items()]
    result = run(write_manifest(tmp_path / "list.csv", rows))
    assert result.has_shortcut and "pictures of c are one unit" in words(result)


def test_predictions_for_other_pictures_of_the_same_names_are_not_scored(tinted, tmp_path):
    def audited_with(folder):
        rows = [{"path": folder / Path(path).relative_to(tinted[0]), "predicted": "ant"} for path in tinted[1]]
        return words(run(tinted[0], tmp_path / "audit", predictions=write_manifest(tmp_path / "mine.csv", rows)))

    write_set(tmp_path / "others", seed=1)
    with pytest.raises(UserError, match="no prediction for any"):
        audited_with(tmp_path / "others")
    assert "matched by their ends: 300" in audited_with(tmp_path / "absent")
    assert "Rows of mine.csv" not in audited_with(shutil.copytree(tinted[0], tmp_path / "copy"))


def test_a_broken_link_is_listed_and_an_undecodable_name_comes_back(tmp_path):
    write_set(tmp_path / "pictures", count=10)
    (tmp_path / "pictures" / "ant" / "gone.png").symlink_to("absent.png")
    odd = (tmp_path / "pictures" / "ant" / "0.png").rename(tmp_path / "pictures" / "ant" / os.fsdecode(b"caf\xe9.png"))
    result = run(tmp_path / "pictures")
    assert "ant/gone.png : a broken link" in words(result)
    assert str(odd) in {example.file.location for example in read_collection(result.table).examples}


def test_odd_names_come_back_from_the_tables_of_an_audit_and_of_predict(tmp_path):
    classes, noise = ["NA", "none", "a\nb", os.fsdecode(b"caf\xe9")], np.random.default_rng(0)
    for label in classes:
        (tmp_path / "set" / label).mkdir(parents=True)
        for name in ("=a", " b", "c\n,d", "e\rf", os.fsdecode(b"\xe9")):
            Image.fromarray(noise.integers(256, size=(9, 9), dtype=np.uint8)).save(
                tmp_path / "set" / label / f"{name}.png"
            )
    result = run(f"ImageFolder:root={tmp_path / 'set'},keep=NA", tmp_path / "audit")
    examples = read_collection(result.table).examples
    assert sorted(example.label for example in examples) == sorted(classes * 5)
    assert predict.main([str(result.model), str(tmp_path / "set"), "--output", str(tmp_path / "p.csv")]) == 0
    examples = read_collection(tmp_path / "set", Choices(keep=frozenset({"na"}))).examples
    assert len(read_predictions(tmp_path / "p.csv", examples)[0]) == 20


def test_advice_for_a_bare_path_shows_where_an_option_goes(tmp_path):
    (tmp_path / "t.csv").write_text("path,ant,bee\n0.png,1,0\n1.png,0,0")
    with pytest.raises(UserError, match=re.escape(f"audit Manifest:file={tmp_path / 't.csv'},keep=zeros")):
        run(tmp_path / "t.csv", tmp_path / "audit")


def test_the_layout_and_the_bits_can_be_chosen(tmp_path):
    for path in write_set(tmp_path / "pictures", count=10):
        Image.fromarray(np.asarray(Image.open(path).convert("L")).astype(np.uint16) * 16).save(path)
    assert "as 14-bit" in words(run(tmp_path / "pictures", layout="classes", bits=14))
    for options, message in [
        ({"layout": "listed"}, "no list of labels"),
        ({"layout": "x"}, "classes"),
        ({"bits": 3}, "8 to"),
    ]:
        with pytest.raises(UserError, match=message):
            run(tmp_path / "pictures", **options)


def test_the_arithmetic_is_named_and_float32_can_be_asked_for(tmp_path, own_cache, monkeypatch):
    monkeypatch.setattr(extraction, "fastest_faithful", lambda network, device, _: Prepared(network, device, "int8"))
    write_set(tmp_path / "pictures")
    text = f"ImageFolder:root={tmp_path / 'pictures'},features=dinov2"
    assert "computed in int8" in words(run(text, tmp_path / "fast"))
    assert "computed in" not in words(run(f"{text},precision=float32", tmp_path / "exact"))


def test_a_data_set_is_audited_as_a_sweep_would_read_it_and_scored_without_its_leaks(tmp_path):
    truth = write_set(tmp_path / "pictures")
    rows = [
        {
            "Scan": path,
            "Finding": label,
            "Who": min(row % 100, 90),
            "part": "test" if row % 100 >= 80 and row % 2 else "train",
        }
        for row, (path, (label, _)) in enumerate(truth.items())
    ]
    file = write_manifest(tmp_path / "scans.csv", rows)
    page = words(run(f"Manifest:file={file},path=Scan,label=Finding,unit=Who", tmp_path / "audit"))
    assert "15 of the 30 pictures of test share a unit" in page and "All pictures 270 in training, 15 held out" in page


@pytest.mark.slow
def test_a_data_set_of_arrays_is_audited_with_its_own_split_and_contexts(tmp_path):
    whole = get_dataset_class("ColoredDigits")({"ratio": 95}).data
    data = whole.replace(
        train=whole.train.subset(np.arange(0, len(whole.train), 3)), test=whole.test.subset(np.arange(300))
    )
    register_dataset("Few")(type("Few", (Dataset,), {"load": lambda self: data}))
    result = run("Few", tmp_path / "audit")
    table = pd.read_csv(result.table)
    assert result.has_shortcut and dict(table.split.value_counts()) == {
        "train": len(data.train),
        "test": len(data.test),
    }
