import numpy as np
import pytest
import tiny_backbones
import torch
from own_pictures import write_tree
from scipy.special import softmax

from cagl_bench import Framing, UserError, load_model, picture_features
from cagl_bench.features.feature_model import save_linear_model
from cagl_bench.vision.frozen import Backbone

FRAMING = Framing("crop", 0.8)


def save(folder, backbone):
    weight, bias = np.split(np.random.default_rng(0).normal(size=(3, backbone.traits.width + 1)), [-1], axis=1)
    head = {"weight": weight, "bias": bias[:, 0]}
    save_linear_model(folder, backbone=backbone, framing=FRAMING, classes=np.array(["a", "b", "c"]), **head)
    return folder / "linear-head.pt", weight, bias[:, 0]


def test_it_predicts_the_head_on_the_raw_features(tmp_path):
    paths = sorted(write_tree(tmp_path / "pictures", ["day"], 2).rglob("*.png"))
    _, weight, bias = save(tmp_path / "audit/model", Backbone("tiny_backbone", 16))
    features = picture_features(paths, "tiny_backbone", image_size=16, framing=FRAMING).pooled
    for folder in ("audit", "audit/model"):
        model = load_model(tmp_path / folder)
        assert model.classes == ["a", "b", "c"]
        assert np.allclose(model.probabilities(paths), softmax(features @ weight.T + bias, 1), atol=1e-6)


def test_the_backbones_weights_are_checked(tmp_path):
    save(tmp_path / "model", Backbone(tiny_backbones.write_model_folder(tmp_path / "vit", "test_vit"), 32))
    moved = (tmp_path / "vit").rename(tmp_path / "moved") / "model.safetensors"
    with pytest.raises(UserError, match="weights=FILE"):
        load_model(tmp_path)
    assert load_model(tmp_path, weights=moved).classes == ["a", "b", "c"]
    other = tiny_backbones.write_model_folder(tmp_path / "other", "test_vit", 1) / "model.safetensors"
    with pytest.raises(UserError, match="not the backbone that this model was trained on"):
        load_model(tmp_path, weights=other)


def test_only_a_sound_file_is_read(tmp_path):
    backbone = Backbone("tiny_backbone", 16)
    file, *_ = save(tmp_path, backbone)
    torch.save(torch.load(file, weights_only=True) | {"format_version": 2}, file)
    with pytest.raises(UserError, match="newer cagl-bench"):
        load_model(tmp_path)
    file.write_text("mine")
    with pytest.raises(UserError, match="is damaged"):
        load_model(tmp_path)
