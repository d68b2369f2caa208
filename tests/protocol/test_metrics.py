"""The built-in metrics, against scikit-learn and by hand."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score

from cagl_bench import Data, Split
from cagl_bench.protocol.metrics import Scorer


def split(labels, contexts=None):
    return Split(np.zeros((len(labels), 1, 1, 1), np.uint8), labels, contexts)


def scores(logits, test, train=None):
    train = train or test
    return Scorer(Data(train, test, range(logits.shape[1])), train, {})(logits, test)


@pytest.mark.parametrize(("n_classes", "present"), [(2, [0, 1]), (4, [0, 1, 2, 3]), (4, [0, 3]), (4, [1, 2, 3])])
@pytest.mark.parametrize("tied", [False, True])
def test_class_metrics_are_those_of_scikit_learn(n_classes, present, tied):
    random = np.random.RandomState(0)
    labels = random.choice(present, 300, p=random.dirichlet([3] * len(present)))
    logits = random.randn(300, n_classes) + np.eye(n_classes)[labels]
    logits = logits[random.randint(6, size=300)] if tied else logits
    found, probabilities = scores(logits, split(labels)), softmax(logits, 1)
    recalls = recall_score(labels, logits.argmax(1), labels=present, average=None)
    assert found["balanced_acc"] == found["group_mean_acc"] == pytest.approx(recalls.mean())
    assert found["worst_class_acc"] == found["worst_group_acc"] == pytest.approx(recalls.min())
    assert found["auroc"] == pytest.approx(np.mean([roc_auc_score(labels == k, probabilities[:, k]) for k in present]))


def test_auroc_of_one_class_and_of_saturated_probabilities():
    assert scores(np.eye(2), split([1, 1]))["auroc"] is None
    assert scores(np.array([[0, 900.0], [0, 901.0]]), split([0, 1]))["auroc"] == 1


def test_weighted_accuracy_takes_the_training_shares_of_the_groups_that_are_there():
    train = split([0] * 7 + [1] * 3, [0] * 6 + [1] + [0] + [1] * 2)
    labels, contexts, predictions = np.array([[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 0, 0]])
    expected = accuracy_score(labels, predictions, sample_weight=[3, 3, 1, 2 / 3, 2 / 3, 2 / 3])
    assert scores(np.eye(2)[predictions], split(labels, contexts), train)["weighted_acc"] == pytest.approx(expected)
    assert scores(np.eye(2), split([0, 1], [2, 2]), train)["weighted_acc"] is None
    assert scores(np.eye(2), split([0, 1]), train).get("worst_group_acc") is None


def test_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.35, 0.65], [1, 1e-300]])
    expected = (2 * abs(0.9 - 0.5) + abs(0.65 - 1) + abs(1 - 0)) / 4
    assert scores(np.log(probabilities), split([0, 1, 1, 1]))["ece"] == pytest.approx(expected)
