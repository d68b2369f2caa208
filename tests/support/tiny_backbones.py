"""Random backbones that stand in for pretrained ones."""

import json
import threading

import torch
from torch import nn

from cagl_bench import register_network

PASSES = []
"""The size of each batch that an extraction has given `tiny_backbone`."""


class _Counted(nn.Sequential):
    def forward(self, x):
        if threading.current_thread().name.startswith("ThreadPool"):
            PASSES.append(len(x))
        return super().forward(x)


@register_network("tiny_backbone")
def tiny_backbone(shape):
    """One convolution."""
    return _Counted(nn.Conv2d(3, 6, 4, 4), nn.Tanh(), nn.AdaptiveAvgPool2d(1))


def write_model_folder(folder, architecture, seed=0):
    """As the Hugging Face hub lays out a timm model."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    model = timm.create_model(architecture)
    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {key: value for key, value in model.pretrained_cfg.items() if key not in ("hf_hub_id", "url")}
    about = {"architecture": architecture, "num_classes": 1000, "pretrained_cfg": config}
    (folder / "config.json").write_text(json.dumps(about))
    return folder
