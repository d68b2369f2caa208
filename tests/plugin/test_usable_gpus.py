import functools
import warnings

import pytest
import tiny_backbones  # noqa: F401
import torch
from own_pictures import write_tree

from cagl_bench import audit, data, train
from cagl_bench.errors import UserError
from cagl_bench.messages import say
from cagl_bench.plugin import devices
from cagl_bench.predictor.loading import load_model

OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040). Please update"


@pytest.fixture
def machine(monkeypatch):
    def install(*cards, built=("sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"), driver=True):
        def is_available():
            if not driver and not devices._gpus.cache_info().currsize:
                warnings.warn(OLD_DRIVER, stacklevel=1)
            return driver and bool(cards)

        monkeypatch.setattr(devices, "_gpus", functools.cache(devices._gpus.__wrapped__))
        monkeypatch.setattr(devices, "_say_once", functools.cache(say))
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
        monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "GTX 1080")

    return install


@pytest.mark.parametrize(
    ("card", "works"),
    [
        ((6, 1), False),
        ((7, 0), False),
        ((7, 5), True),
        ((8, 9), True),
        ((9, 0), True),
        ((11, 0), False),
        ((13, 0), True),
    ],
)
def test_a_card_needs_kernels_of_its_generation_or_code_that_its_driver_compiles(machine, capsys, card, works):
    machine(card)
    assert devices.available_devices("auto") == ["cuda:0" if works else "cpu"]
    assert ("no kernels for the GTX 1080" in capsys.readouterr().err) != works


def test_an_old_card_beside_a_new_one_is_passed_over(machine):
    machine((6, 1), (8, 6))
    assert devices.available_devices("cuda") == ["cuda:1"]
    with pytest.raises(UserError, match="cuda:0: .*no kernels"):
        load_model("anywhere", device="cuda:0")
    with devices.features_on("cpu"):
        assert devices.feature_device() == torch.device("cpu")
    assert devices.feature_device() == torch.device("cuda:1")


@pytest.mark.parametrize(("cards", "expected"), [([], "cpu"), ([(9, 4)], "cuda:0")])
def test_nothing_is_said_without_a_gpu_or_with_one_of_amd(machine, capsys, cards, expected):
    machine(*cards, built=["gfx942"])
    assert devices.available_devices("auto") == [expected] and not capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "data", "audit"])
def test_an_old_driver_means_the_cpu_and_one_line(machine, tmp_path, capsys, own_cache, command):
    pictures = write_tree(tmp_path / "pictures", count=12)
    dataset = f"ImageFolder:root={pictures},features=tiny_backbone,image_size=16,test_env=day"
    main, *words = {
        "train": [train.main, "--dataset", dataset, "--steps", "2"],
        "data": [data.main, "prepare", dataset],
        "audit": [audit.main, str(pictures), "--features", "tiny_backbone", "--image_size", "16", "--ignore", "named"],
    }[command]
    machine((8, 0), driver=False)
    assert main([*words, "--output_dir", str(tmp_path / "out")]) == 0
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "GPU" in line]
    assert line.startswith("Using the CPU: ") and "too old (found version 12040)" in line
    assert main([*words, "--output_dir", str(tmp_path / "other"), "--device", "cuda"]) == 2
    assert "cannot use --device cuda" in capsys.readouterr().err
