"""`--selection blind`."""

import json
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import csv_rows, launch

import cagl_bench
from cagl_bench import Data, Dataset, Recipe, Split
from cagl_bench.discovery import blind_score
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.protocol.selection import RULES, Draw, best_of
from cagl_bench.store.plan import StoredPlan

DIGITS = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "--n_trials", 1, "--steps", 6]


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.slow
def test_scrambling_contexts_and_test_data_changes_no_weight_and_no_choice(tmp_path, stratified):
    digits = expand_dataset("ColoredDigits")[0].data

    class Probed(Dataset):
        @dataclass(frozen=True)
        class Options:
            scrambled: bool = False

        recipe, select_by = Recipe(network="mlp", steps=100, batch_size=32, evaluations=5), "worst_group_acc"

        def load(self):
            train, test, random = digits.train, digits.test, np.random.default_rng(0)
            if self.options.scrambled:
                train = Split(train.images, train.labels, random.permutation(train.contexts))
                noise = random.integers(256, size=test.images[:500].shape, dtype=np.uint8)
                test = Split(noise, random.integers(10, size=500), random.integers(10, size=500))
            return Data(train, test, digits.classes, digits.contexts, aligned=True, stratified=stratified)

    cagl_bench.register_dataset("Probed")(Probed)
    chosen = []
    for scrambled in ("false", "true"):
        flags = {"n_trials": 1, "n_hparams": 3, "halving": True, "reseed": 1, "output_dir": tmp_path / scrambled}
        results = cagl_bench.run_sweep("blind", datasets=[f"Probed:scrambled={scrambled}"], **flags)
        frame = results.frame()
        weights = [torch.load(f"{run}/model-blind.pt")["weights"] for run in frame.run]
        chosen.append((frame[["algorithm", "draw", "step"]].values.tolist(), weights, frame.acc.tolist()))
    (choices, weights, scores), (other_choices, other_weights, other_scores) = chosen
    assert choices == other_choices and len(choices) == 2
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert min(scores) > 15 > max(other_scores)


def test_the_examples_that_go_against_a_colour_weigh_as_much_as_the_rest():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=3000)
    colours = np.where(random.random(3000) < 0.06, (labels + 1) % 3, labels)
    images = torch.rand(3000, 1, 8, 8) * (0.2 + 0.8 * torch.eye(3))[colours, :, None, None]
    described = blind_score.descriptions(images.split(1000))
    cells = blind_score.example_cells(described[:1500], labels[:1500], described[1500:], labels[1500:])
    assert blind_score.blind_score(cells, (colours != labels)[1500:])[0] == pytest.approx(0.5)
    scores, errors = zip(*(blind_score.blind_score(cells, random.random(1500) < 0.7) for _ in range(300)), strict=True)
    assert np.mean(errors) == pytest.approx(np.std(scores), rel=0.15)


@pytest.mark.parametrize("shape", [(1, 1, 1), (600, 1, 1), (1, 2, 50), (3, 70, 70)])
def test_any_input_gets_weights_even_with_a_class_that_training_lacks(shape):
    described = blind_score.descriptions([torch.zeros(8, *shape)])
    cells = blind_score.example_cells(described[:4], np.array([0, 0, 1, 1]), described[4:], np.array([0, 1, 2, 2]))
    score, error = blind_score.blind_score(cells, np.ones(4, bool))
    assert score == pytest.approx(1) and error > 0.1


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ([60, 50], [55, 64], (0, 1)),
        ([80, 50], [55, 84], (0, 0)),
        ([60, 50], [85, 80], (1, 1)),
        ([50], [99, 50], (1, 0)),
    ],
)
def test_the_defaults_and_the_last_checkpoint_stay_unless_they_are_surely_beaten(first, second, chosen):
    def draw(number, scores):
        metrics = [{"train_val": {"blind_acc": score / 100, "blind_error": 0.08}} for score in scores]
        return Draw(number, [{"step": step, "metrics": own} for step, own in enumerate(metrics)])

    _, choice = best_of(RULES["blind"], [draw(0, first), draw(1, second)], "acc", 1)
    assert (choice.draw, choice.record["step"]) == chosen


def test_it_holds_out_a_tenth_and_keeps_the_weights_that_it_picks(tmp_path):
    assert launch(tmp_path, *DIGITS, "--n_hparams", 2, "--selection", "blind") == 0
    (row,) = cagl_bench.load_results(tmp_path, selection="blind").itertuples()
    (cell,) = csv_rows(tmp_path, selection="blind")
    assert "holdout_fraction=0.1" in cell["overrides"] and cell["context_labels"] == cell["validation_pictures"] == ""
    assert cagl_bench.load_model(row.run, selection="blind").classes


def test_any_run_with_a_holdout_can_be_selected_blind_unless_it_is_older(tmp_path):
    assert launch(tmp_path, *DIGITS, "--n_hparams", 2, "--holdout_fraction", 0.2) == 0
    assert csv_rows(tmp_path, selection="blind")[0]["n"] == "1"
    old = tmp_path / StoredPlan.read(tmp_path).run_paths()[0]
    records = (old / "results.jsonl").read_bytes().replace(b"blind_acc", b"other")
    (old / "results.jsonl").write_bytes(records)
    (old / "done").write_text(json.dumps(json.loads((old / "done").read_text()) | {"crc32": zlib.crc32(records)}))
    with pytest.raises(cagl_bench.UserError, match="never recorded blind_acc"):
        csv_rows(tmp_path, selection="blind")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--holdout_fraction", 0], "--holdout_fraction above 0"), (["--select_by", "worst_group_acc"], "only select by")],
)
def test_what_it_cannot_do_is_refused_before_training(tmp_path, capsys, steps, flags, message):
    assert launch(tmp_path, *DIGITS, "--selection", "blind", *flags) == 2
    assert message in capsys.readouterr().err and not steps
