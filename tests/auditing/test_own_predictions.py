"""The forms in which other frameworks write predictions."""

import pytest

from cagl_bench import UserError
from cagl_bench.auditing.own_predictions import read_predictions
from cagl_bench.examples.listing import Example
from cagl_bench.sources.files import SourceFile

ANIMALS, NUMBERS = ["ant", "bee", "cow"], [str(number) for number in range(12)]


def read(folder, classes, header, cell):
    """The share of predictions that are read as the truth, of a model whose output for a class is `cell`."""
    examples = [Example(SourceFile(f"{c}/{n}.png", f"/x/{c}/{n}.png"), "", c) for c in classes for n in range(4)]
    (folder / "p.csv").write_text("\n".join([header, *(f"{e.file.name},{cell(e.label)}" for e in examples)]))
    predicted, _ = read_predictions(folder / "p.csv", examples)
    return sum(predicted[example.file] == example.label for example in examples) / len(examples)


def scores(order):
    return lambda label: ",".join("0.8" if name == label else "0.1" for name in order)


@pytest.mark.parametrize(
    ("classes", "header", "cell"),
    [
        (ANIMALS, "path,prediction", str.upper),
        (ANIMALS, "filename,index,prob", lambda label: f"{ANIMALS.index(label)},0.9"),
        (ANIMALS, "path,predicted", lambda label: ANIMALS.index(label) + 1.0),
        (ANIMALS, "image,cow,ant,bee", scores(["cow", "ant", "bee"])),
        (ANIMALS, "image,label,prob_ant,prob_bee,prob_cow", lambda label: "ant," + scores(ANIMALS)(label)),
        (ANIMALS, "image,p0,p1,p2", scores(ANIMALS)),
        (ANIMALS, "Filename,Predictions", str),
        (ANIMALS, "path,class_name,pred", lambda label: f"ant,{label}"),
        (ANIMALS, "path,class_id,ant,bee,cow", lambda label: "0," + scores(ANIMALS)(label)),
        (ANIMALS, "filename,index_0,prob_0,prob_1,prob_2", lambda label: f"{ANIMALS.index(label)},0.8,0.1,0.1"),
        (ANIMALS, "path,predicted_idx", lambda label: f"tensor({ANIMALS.index(label)})"),
        (NUMBERS, "path,predicted", str),
        (NUMBERS, "path,predicted", sorted(NUMBERS).index),
        (NUMBERS, "path," + ",".join(NUMBERS), scores(sorted(NUMBERS))),
        (["1", "2", "3"], "path,predicted", lambda label: int(label) - 1),
        (["c1", "c2", "c10"], "path,predicted", ["c1", "c2", "c10"].index),
    ],
)
def test_a_perfect_model_is_scored_as_one(tmp_path, classes, header, cell):
    assert read(tmp_path, classes, header, cell) == 1


@pytest.mark.parametrize(("classes", "cell"), [(NUMBERS, lambda label: 5), (ANIMALS, ["cow", "ant", "bee"].index)])
def test_numbers_that_the_labels_cannot_explain_are_asked_about(tmp_path, classes, cell):
    with pytest.raises(UserError, match="write class names, in a column called predicted_name"):
        read(tmp_path, classes, "path,predicted", cell)
    assert read(tmp_path, NUMBERS, "path,predicted_name", lambda label: 5) == 1 / 12


def test_the_truth_beside_the_probability_of_one_class_is_no_prediction(tmp_path):
    with pytest.raises(UserError, match="has no column 'predicted'"):
        read(tmp_path, ["ant", "bee"], "path,label,prob", lambda label: f"{label},0.3")
