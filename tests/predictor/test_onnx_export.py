"""Exported models, run by the program of docs/predict.md."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_backbones
import torch.nn.functional as F
from grey_pictures import write_greys
from manual_blocks import blocks
from own_pictures import write_tree
from PIL import Image
from test_predict import FEATURES, by_class, register_arrays, trained

from cagl_bench import Framing, ImageFormat, UserError, export_onnx, get_dataset_class, predict, predict_pictures
from cagl_bench.features.feature_model import save_linear_model
from cagl_bench.predictor import onnx_file
from cagl_bench.vision.frozen import Backbone


@pytest.fixture(autouse=True)
def new_pictures(tmp_path, monkeypatch):
    """Wide, tall, grey, transparent, and turned by its EXIF tag."""
    monkeypatch.chdir(tmp_path)
    Path("new_pictures").mkdir()
    coarse = Image.fromarray(np.random.default_rng(0).integers(256, size=(5, 5, 4), dtype=np.uint8))
    (turned := Image.Exif())[0x0112] = 6
    coarse.convert("RGB").resize((61, 40)).save("new_pictures/wide.png")
    coarse.convert("RGB").resize((37, 70)).save("new_pictures/turned.jpg", exif=turned)
    coarse.convert("L").resize((5, 9)).save("new_pictures/grey.png")
    coarse.resize((33, 33)).save("new_pictures/transparent.png")


def on_pixels(algorithm="ERM", options="image_size=8"):
    tree = write_tree(Path("pictures"), ("train", "val", "test"), count=3)
    return trained(Path("sweep").absolute(), f"ImageFolder:root={tree},{options}", algorithm)


def assert_agrees(folder, **keywords):
    table = predict_pictures(folder, "new_pictures", **keywords)
    exec(blocks("predict.md", "python")[1], program := {})
    for count in (1, len(table)):
        classes, probabilities = program["classify"](table.path[:count])
        assert classes == list(table.predicted[:count])
        assert np.abs(probabilities - by_class(table)[:count]).max() < 1e-4
    assert np.ptp(probabilities, axis=0).max() > 1e-3  # or any preparation would agree


@pytest.mark.slow
def test_the_documented_commands_and_program(capsys):
    tree = write_tree(Path("pictures"), count=5)
    dataset = f"ImageFolder:root={tree},test_env=night,{FEATURES}"
    shutil.copytree(trained(Path("sweep").absolute(), dataset, steps=60), "runs/one")
    for line in blocks("predict.md", "sh")[0].splitlines():
        assert predict.main(shlex.split(line)[2:]) == 0
    exec(blocks("predict.md", "python")[0], {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("['ant', 'bee', 'cat']")
    assert_agrees("runs/one")
    onnx.checker.check_model("model.onnx")
    assert [path.name for path in Path().glob("*model*")] == ["model.onnx"]
    assert str(Path(onnx_file.__file__).parent).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("framing", [Framing("crop", 0.87), Framing()], ids=["crop", "border"])
def test_an_audits_model_on_a_transformer_whose_weights_have_moved(framing):
    config = tiny_backbones.write_model_folder(Path("vit"), "test_vit").absolute() / "config.json"
    config.write_text(config.read_text().replace('"center"', '"border"'))
    backbone = Backbone(config.parent, 32)
    head = {"weight": np.random.default_rng(0).normal(size=(2, backbone.traits.width)) / 8, "bias": np.zeros(2)}
    save_linear_model(Path("audit/model"), backbone=backbone, framing=framing, classes=["é", "1"], **head)
    weights = Path("vit").rename("moved") / "model.safetensors"
    export_onnx("audit", "model.onnx", weights=weights)
    assert_agrees("audit", weights=weights)


@pytest.mark.slow
def test_a_data_sets_own_resizing_and_a_methods_own_predict_are_in_the_graph(monkeypatch):
    def shrunk(self, x):
        return F.interpolate(x, 8, mode="bilinear", antialias=True)

    folder_class = get_dataset_class("ImageFolder")
    monkeypatch.setattr(folder_class, "image_format", lambda self: ImageFormat(12, "crop"))
    monkeypatch.setattr(folder_class, "preprocess", shrunk)
    export_onnx(folder := on_pixels("FeatAug"), "model.onnx")
    assert_agrees(folder)


@pytest.mark.slow
def test_features_of_a_data_set_of_arrays():
    tiny_backbones.write_model_folder(Path("vit"), "test_vit")
    register_arrays((1, 20, 48))
    folder = trained(Path("sweep").absolute(), "Arrays:features=./vit,image_size=32")
    export_onnx(folder, "model.onnx")
    assert_agrees(folder)


@pytest.mark.slow
def test_preparation_by_code_is_never_stated_as_settings(monkeypatch, capsys):
    class Negative(ImageFormat):
        def apply(self, picture):
            return 255 - super().apply(picture)

    monkeypatch.setattr(get_dataset_class("ImageFolder"), "image_format", lambda self: Negative(8))
    stated = {entry.key: entry.value for entry in onnx.load(export_onnx(on_pixels(), "model.onnx")).metadata_props}
    assert list(json.loads(stated["preprocessing"])) == ["fit", "steps"]
    assert "already prepared" in capsys.readouterr().err


@pytest.mark.slow
def test_a_model_that_exports_wrongly_or_not_at_all_is_not_written(monkeypatch):
    folder, forward = on_pixels(options=FEATURES), onnx_file._Whole.forward
    for changed, message in [
        (lambda self, x: forward(self, 1 - x), "gives other probabilities"),
        (lambda self, x: forward(self, x if x.sum() > 0 else -x), "cannot export this model"),
    ]:
        monkeypatch.setattr(onnx_file._Whole, "forward", changed)
        with pytest.raises(UserError, match=message):
            export_onnx(folder, "model.onnx")
    assert not Path("model.onnx").exists()


def test_a_foreign_file_or_a_missing_package_stops_it_at_once(monkeypatch):
    theirs = onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch").SerializeToString()
    Path("model.onnx").write_bytes(theirs)
    with pytest.raises(UserError, match="give another name"):
        export_onnx("no run", "model.onnx")
    assert Path("model.onnx").read_bytes() == theirs
    monkeypatch.setattr(onnx_file, "find_spec", lambda name: name == "onnx")
    with pytest.raises(UserError, match="pip install onnxscript onnxruntime"):
        export_onnx("no run", "other.onnx")


@pytest.mark.slow
def test_the_scale_of_deep_pictures_goes_with_the_model():
    run = trained(Path("sweep").absolute(), write_greys(Path("set"), {"bright": 4095, "dark": 257}))
    shutil.copy("set/test/bright/0.png", "new_pictures/deep.png")
    export_onnx(run, "model.onnx")
    assert_agrees(run)
