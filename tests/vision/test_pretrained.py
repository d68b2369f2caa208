"""Fine-tuned backbones get the weights, normalisation and input size that their makers meant."""

import json
import shutil
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from helpers import launch
from own_pictures import write_tree
from safetensors.torch import load_file
from tiny_backbones import write_model_folder
from torchvision.models import ResNet50_Weights, _api

from cagl_bench import Network, Recipe, UserError, get_dataset_class, load_model, register_dataset
from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest
from cagl_bench.plugin.networks import find_backbone
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.vision import timm_models
from cagl_bench.vision.pretrained import NetworkCheck


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("pictures"), ("train", "val", "test"), count=1)


def trained(output, tree, **hparams):
    before = set(output.glob("*/*/draw*"))
    flags = ("--algorithms", "ERM", "--steps", 1, "--n_trials", 1, "--hparams", json.dumps({"lr": 0, **hparams}))
    assert launch(output, "--datasets", f"ImageFolder:root={tree},image_size=32", *flags) == 0
    (run,) = set(output.glob("*/*/draw*")) - before
    return run


@pytest.mark.parametrize(("name", "version"), [("resnet50", "IMAGENET1K_V1"), ("resnet50_v2", "IMAGENET1K_V2")])
def test_resnet50_has_the_papers_weights(monkeypatch, name, version):
    def refuse(url, **_):
        raise OSError(f"asked for {url}")

    monkeypatch.setattr(_api, "load_state_dict_from_url", refuse)
    with pytest.raises(UserError, match=f"asked for {ResNet50_Weights[version].url}"):
        find_backbone(name, True)((3, 32, 32))


def test_only_corrected_settings_get_another_identity(tree, monkeypatch):
    monkeypatch.setattr("torchvision.models.get_model", lambda name, weights: torch.nn.Identity())
    dataset = get_dataset_class("ImageFolder")({"root": tree})
    assert NetworkCheck("resnet50", True, dataset).marks == ["IMAGENET1K_V1"]
    assert NetworkCheck("resnet50", False, dataset).marks == NetworkCheck("resnet18", True, dataset).marks == []
    for pretrained, given, fixed, used in [
        (True, "imagenet", (), "imagenet"),
        (True, "cifar", (), "pretrained"),
        (True, "none", (), "pretrained"),
        (True, "none", ("normalize",), "none"),
        (False, "none", (), "none"),
    ]:
        assert (
            NetworkCheck("resnet18", pretrained, dataset).normalized({"normalize": given}, fixed)["normalize"] == used
        )
    dataset.preprocess = lambda x: (x - 0.5) / 0.2
    assert NetworkCheck("resnet18", True, dataset).normalized({"normalize": "none"}, ())["normalize"] == "none"


@pytest.mark.parametrize("given_as", ["file", "folder"])
def test_local_weights_train_with_their_normalisation_and_are_not_needed_to_load(tree, tmp_path, given_as):
    folder = write_model_folder(tmp_path / "weights", "test_vit")
    file = folder / "model.safetensors"
    by_file = {"network": "timm/test_vit", "pretrained": str(file)}
    hparams = by_file if given_as == "file" else {"network": f"timm/local-dir:{folder}", "pretrained": True}
    run, published = trained(tmp_path / "runs", tree, **hparams), load_file(file)["patch_embed.proj.weight"].clone()
    assert RunFolder(run).spec().hparams["normalize"] == "pretrained"
    write_model_folder(folder, "test_vit", seed=1)
    assert trained(tmp_path / "runs", tree, **hparams) != run
    shutil.rmtree(folder)
    normalize, backbone, _ = load_model(run).model.features
    assert normalize.mean.flatten().tolist() == normalize.std.flatten().tolist() == [0.5] * 3
    assert torch.equal(backbone.patch_embed.proj.weight, published)


def test_a_transformer_of_fixed_size_takes_others_or_names_its_own():
    assert Network(Recipe(network="timm/test_vit"), (1, 48, 48), 2)(torch.zeros(1, 1, 48, 48)).shape == (1, 2)
    with pytest.raises(UserError, match="give image_size=160"):
        Network(Recipe(network="timm/test_vit"), (3, 8, 8), 2)


def test_each_row_gets_the_size_of_its_pretrained_network(tree, tmp_path):
    network = f"timm/local-dir:{write_model_folder(tmp_path / 'weights', 'test_resnet')}"
    request = SweepRequest(
        datasets=(f"ImageFolder:root={tree}",),
        algorithms=("ERM",),
        hparams={"network": network},
        grid={"pretrained": [False, True]},
        n_trials=1,
    )
    plan = make_plan(request, {}, None)
    sizes = {spec.hparams["pretrained"]: spec.options["image_size"] for spec in plan.specs.values()}
    assert sizes == {False: 64, True: 160}
    plain, pretrained = plan.manifest.cells
    assert "image_size" not in plain.variant and "image_size=160" in pretrained.variant
    assert f"{network} sees 160 pixels, as in its pretraining." in pretrained.data_notes


class WithProtocol(get_dataset_class("ImageFolder")):
    @dataclass(frozen=True)
    class Options(get_dataset_class("ImageFolder").Options):
        image_size: int = 48


@pytest.mark.parametrize(("dataset", "size"), [("ImageFolder:image-size=64,", 64), ("WithProtocol:", 48)])
def test_a_chosen_size_is_kept(tree, tmp_path, dataset, size):
    register_dataset("WithProtocol")(WithProtocol)
    network = f"timm/local-dir:{write_model_folder(tmp_path / 'weights', 'test_resnet')}"
    request = SweepRequest(datasets=(f"{dataset}root={tree}",), algorithms=("ERM",), n_trials=1)
    (spec,) = make_plan(request, {"network": network, "pretrained": True}, None).specs.values()
    assert spec.options["image_size"] == size


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts new weights of test_resnet into the hub's cache. Any use of the network fails the test."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("asked the hub"))
    repository = tmp_path / "hub/models--timm--test_resnet.r160_in1k"
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)

    def publish(seed):
        (repository / "refs/main").write_text(str(seed) * 40)
        return write_model_folder(repository / "snapshots" / (str(seed) * 40), "test_resnet", seed)

    return publish


@pytest.mark.parametrize("name", ["test_resnet", "hf-hub:timm/test_resnet.r160_in1k"])
def test_cached_weights_need_no_network_and_a_pin_outlasts_newer_ones(publish, monkeypatch, name):
    first, second = (load_file(publish(seed) / "model.safetensors")["conv1.0.weight"] for seed in (1, 2))
    assert torch.equal(timm_models.published_model(name, True).conv1[0].weight, second)
    monkeypatch.setitem(timm_models.REVISIONS, "timm/test_resnet.r160_in1k", "1" * 40)
    assert torch.equal(timm_models.published_model(name, True).conv1[0].weight, first)


def test_other_published_weights_give_other_runs_and_unchanged_ones_keep_theirs(publish, tree, tmp_path, steps):
    def runs(folder):
        hparams = json.dumps({"network": "timm/test_resnet", "pretrained": True})
        flags = ("--algorithms", "ERM", "--steps", 1, "--n_trials", 1, "--hparams", hparams)
        assert launch(tmp_path / folder, "--datasets", f"ImageFolder:root={tree},image_size=32", *flags) == 0
        return {path.name for path in (tmp_path / folder).glob("*/*/draw*")}

    def unmarked(check, *_):
        check.marks = []
        return check

    publish(1)
    with mock.patch.object(NetworkCheck, "adopting", unmarked):
        stored = runs("stored")
    assert runs("stored") == stored and len(steps) == 1
    fresh = runs("fresh")
    publish(2)
    assert runs("stored") > stored and runs("fresh") > fresh
