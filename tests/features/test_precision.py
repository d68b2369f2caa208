"""The choice of arithmetic for frozen features, and what it may change."""

import copy
import json

import numpy as np
import pytest
import tiny_backbones  # noqa: F401
import torch
from helpers import launch
from own_pictures import write_tree
from timm.models.vision_transformer import VisionTransformer

from cagl_bench import load_model, picture_features, predict_pictures
from cagl_bench.features import precision
from cagl_bench.features.precision import Prepared, fastest_faithful, fastest_precision
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.run import Runner
from cagl_bench.training.settings import WorkerSettings

CPU = torch.device("cpu")
FASTEST = fastest_precision(CPU)
needs_x86 = pytest.mark.skipif(FASTEST == "float32", reason="needs a processor with AVX2")


@pytest.fixture
def network():
    torch.manual_seed(0)
    return (
        VisionTransformer(16, 4, num_classes=0, global_pool="avg", embed_dim=64, depth=2, num_heads=2)
        .eval()
        .requires_grad_(False)
    )


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(precision, "FEWEST_WEIGHTS", 0)


@pytest.mark.parametrize(
    ("instructions", "has_bfloat16", "expected"),
    [("AVX512", True, "bfloat16"), ("AVX512", False, "int8"), ("AVX2", False, "int8"), ("DEFAULT", False, "float32")],
)
def test_each_kind_of_processor_gets_its_own_path(monkeypatch, instructions, has_bfloat16, expected):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bfloat16)
    assert fastest_precision(CPU) == expected
    assert fastest_precision(torch.device("cuda")) == ("bfloat16" if has_bfloat16 else "float32")


@needs_x86
@pytest.mark.parametrize("name", sorted({FASTEST, "int8"}))
def test_a_fast_path_is_close_and_a_picture_does_not_depend_on_its_batch(network, name):
    x, fast = torch.randn(6, 3, 16, 16), Prepared(copy.deepcopy(network), CPU, name)
    exact, found = network(x), fast(x)
    assert 0 < (found - exact).norm() < 0.05 * (exact - exact.mean(0)).norm()
    torch.testing.assert_close(fast(torch.cat([x[:1], 50 * x[1:]]))[0], found[0])


@needs_x86
def test_pictures_that_differ_less_than_the_rounding_get_float32(network, any_size):
    varied = torch.randn(4, 3, 16, 16)
    assert fastest_faithful(copy.deepcopy(network), CPU, varied).precision == FASTEST
    alike = varied[:1] + 0.002 * varied
    for sample in (alike, torch.cat([alike[:3], varied[3:]])):
        assert fastest_faithful(copy.deepcopy(network), CPU, sample).precision == "float32"


def test_a_users_network_may_flatten_with_a_view():
    class Own(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    network, x = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), Own(4, 4, 3)), torch.randn(2, 3, 8, 8)
    expected = network(x)
    torch.testing.assert_close(Prepared(network, CPU)(x), expected)


def test_a_small_network_gets_float32(network):
    assert fastest_faithful(network, CPU, torch.randn(4, 3, 16, 16)).precision == "float32"


def rounded(network, device, sample):
    return Prepared(network, device, "bfloat16")


@pytest.mark.parametrize(("share", "stays_exact"), [(0.25, False), (0.75, True)])
def test_pictures_never_mix_two_arithmetics(tmp_path, own_cache, monkeypatch, share, stays_exact):
    monkeypatch.setattr("cagl_bench.features.extraction.fastest_faithful", rounded)
    files = sorted(path for path in write_tree(tmp_path / "set", ("train",)).rglob("*") if path.is_file())
    picture_features(files[: int(share * len(files))], "tiny_backbone", exact=True)
    found, exact = (picture_features(files, "tiny_backbone", exact=exact) for exact in (False, True))
    assert found.precision == ("float32" if stays_exact else "bfloat16")
    assert set((found.pooled == exact.pooled).all(1)) == {stays_exact}


def test_resuming_on_the_same_machine_adds_no_earlier_attempt(tmp_path):
    text = f"ImageFolder:root={write_tree(tmp_path / 'set', ('train', 'test'))},features=tiny_backbone"
    launch(tmp_path / "out", "--datasets", text, "--algorithms", "ERM", "--n_trials", 1, "--steps", 20)
    spec = RunFolder(next(tmp_path.glob("out/*/ERM/*"))).spec()
    for _ in range(3):
        Runner(WorkerSettings(), iter([False, True]).__next__)(spec, tmp_path / "resumed")
    assert "earlier" not in RunFolder(tmp_path / "resumed").description()


def test_the_path_is_recorded_shared_between_machines_and_kept_out_of_predictions(tmp_path, own_cache, monkeypatch):
    def features(options=""):
        return expand_dataset(text + options)[0]

    text = f"ImageFolder:root={write_tree(tmp_path / 'set', ('train', 'test'))},features=tiny_backbone"
    with monkeypatch.context() as fast_machine:
        fast_machine.setattr("cagl_bench.features.extraction.fastest_faithful", rounded)
        fast = features()
        name = fast.data.precision
    assert name != "float32" and f"in {name}" in fast.data.notes[0]
    exact = features(",precision=float32")
    assert exact.data.precision == "float32" and exact.fingerprint == fast.fingerprint
    assert np.array_equal(features().data.train.images, fast.data.train.images)
    assert launch(tmp_path / "out", "--datasets", text, "--algorithms", "ERM", "--n_trials", 1, "--steps", 20) == 0
    run = next(tmp_path.glob("out/*/ERM/*"))
    assert json.loads((run / "run.json").read_text())["features"] == name
    table = predict_pictures(run, tmp_path / "set/test")
    direct = load_model(run).probabilities(list(table.path)).max(1).values
    np.testing.assert_allclose(table.probability, direct, atol=1e-4)
