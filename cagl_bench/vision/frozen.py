"""A frozen backbone by its name, and what can be known of it without building it."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..atomic import file_lock, write_json
from ..code.reader import CodeReader
from ..errors import UserError, describe, unknown_name
from ..hashing import digest
from ..plugin.networks import Normalize, channel_statistics, find_backbone, has_pretrained_weights
from ..plugin.registry import NETWORKS
from ..plugin.weights import WEIGHT_SUFFIXES, weights_hash, weights_in
from ..sources.files import stamp
from ..sources.folders import cache_dir
from .timm_models import LOCAL_FOLDER, at_size, folder_config, published_model

USUAL_SIZE = 224
# timm's `tv` and `tv2` are torchvision's IMAGENET1K_V1 and IMAGENET1K_V2.
SHORT_NAMES = {
    "dinov2": "timm/vit_small_patch14_dinov2.lvd142m",
    **{f"resnet{depth}{end}": f"timm/resnet{depth}.tv_in1k" for depth in (18, 34, 50, 101, 152) for end in ("", "_v1")},
    **{f"resnet{depth}_v2": f"timm/resnet{depth}.tv2_in1k" for depth in (50, 101, 152)},
}


@dataclass(frozen=True)
class Traits:
    """What a backbone's output depends on, apart from a registered network's code."""

    architecture: str
    weights_hash: str
    size: int
    mean: list[float]
    std: list[float]
    interpolation: str
    centre: float
    """The fraction of the side that its makers' evaluation keeps."""
    width: int
    patch_width: int
    """That of the mean patch token, or 0 if it is no transformer."""
    crop_mode: str = "center"
    """Or squash or border: how that evaluation makes a square."""

    def identity(self) -> dict[str, Any]:
        """For keys and fingerprints. The crop mode counts only in the preparation of pictures that follow it."""
        return {name: value for name, value in asdict(self).items() if name != "crop_mode"}


def trained_size(config: dict[str, Any]) -> int:
    """DINOv2 is published at 518 pixels, but all its training except a short last phase was at 224."""
    return USUAL_SIZE if "dinov2" in config.get("architecture", "") else config.get("input_size", [USUAL_SIZE])[-1]


def canonical_name(name: str | Path) -> str | Path:
    """A local file or folder becomes an absolute path."""
    text = str(name)
    if text.lower() in SHORT_NAMES:
        return text.lower()
    if text.startswith(f"timm/{LOCAL_FOLDER}"):
        return Path(text.partition(LOCAL_FOLDER)[2]).expanduser().absolute()
    if NETWORKS.find(text.partition("/")[0]) and not text.endswith(WEIGHT_SUFFIXES):
        return text
    if "/" in text or text.endswith(WEIGHT_SUFFIXES) or os.path.exists(text):
        # Not resolved: in the hub's cache a weights file is a link, away from its config.json.
        return Path(os.path.abspath(os.path.expanduser(text)))
    import timm

    if timm.is_model(text):
        return f"timm/{text}"
    raise unknown_name("backbone for features", text, [*SHORT_NAMES, *NETWORKS.all(), "timm/NAME"])


class Encoder(nn.Module):
    """From colour images in [0, 1] to the pooled output, followed by the mean patch token if there is one."""

    def __init__(self, network: Any, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.normalize, self.network = Normalize(tuple(mean), tuple(std)), network
        self.requires_grad_(False).eval()

    def parts(self, x: Tensor) -> list[Tensor]:
        x = self.normalize(x)
        if not all(hasattr(self.network, name) for name in ("num_prefix_tokens", "forward_features", "forward_head")):
            return [self.network(x).flatten(1)]
        tokens = self.network.forward_features(x)
        patches = [tokens[:, self.network.num_prefix_tokens :].mean(1)] if tokens.ndim == 3 else []
        return [self.network.forward_head(tokens), *patches]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.parts(x), 1)

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(False)


class Backbone:
    """`name` is what `features=` takes. Nothing is built or fetched until `traits` or `build` needs it."""

    def __init__(self, name: str | Path, size: int | None = None, weights: Path | None = None) -> None:
        self.name, self.size, self.weights = canonical_name(name), size, weights
        self._unused: Encoder | None = None
        self.probe: Tensor | None = None
        """Once it has been built, its answer to fixed noise."""

    def __str__(self) -> str:
        network = self.traits.architecture if isinstance(self.name, Path) else SHORT_NAMES.get(self.name, self.name)
        file = self.weights or self.name
        return f"{network} from {file.name}" if isinstance(file, Path) else network

    @property
    def is_published(self) -> bool:
        """Whether the name alone says which weights these are."""
        return not self.weights and (self.name in SHORT_NAMES or str(self.name).startswith("timm/"))

    @property
    def has_random_weights(self) -> bool:
        network, file = self._source()
        return not (file or has_pretrained_weights(network))

    @functools.cached_property
    def code(self) -> list[str]:
        """Hashes of what else decides what the same weights compute: a network's own code, or a folder's arguments."""
        family, _, model = self._source()[0].partition("/")
        if family != "timm":
            return CodeReader().read(NETWORKS.get(family)).own
        is_local = model.startswith(LOCAL_FOLDER)
        arguments = is_local and folder_config(Path(model.removeprefix(LOCAL_FOLDER))).get("model_args")
        return [digest(arguments)] if arguments else []

    @functools.cached_property
    def traits(self) -> Traits:
        if memo := self._memo():
            with contextlib.suppress(OSError, ValueError, TypeError):
                values, checksum = json.loads(memo.read_bytes())
                if digest(values) == checksum and "crop_mode" in values:
                    return Traits(**values)
        self._unused, traits = self._build()
        return traits

    def build(self) -> Encoder:
        """A module of the caller's own."""
        expected = self.traits
        encoder, traits = (self._unused, expected) if self._unused else self._build()
        self._unused = None
        if traits != expected:
            raise UserError(f"the weights of {self} have changed since they were last used; run the command again")
        return encoder

    def answer(self) -> Tensor | None:
        """Its `probe`, for which it is built if need be."""
        if self.probe is None:
            self.build()
        return self.probe

    def release(self) -> None:
        """Free the module that finding the traits may have left."""
        self._unused = None

    def _source(self) -> tuple[str, Path | None]:
        """The network's name, and the file of its weights if that is local."""
        if not isinstance(self.name, Path):
            return SHORT_NAMES.get(self.name, self.name), self.weights
        if not self.name.exists():
            raise UserError(f"the weights {self.name} do not exist; check the path")
        folder = self.name if self.name.is_dir() else self.name.parent
        if not (folder / "config.json").is_file():
            raise UserError(
                f"{folder} has no config.json that says which network the weights are for; name both, as in "
                f"features=resnet50,weights={self.name}"
            )
        return f"timm/{LOCAL_FOLDER}{folder}", self.weights or (
            weights_in(folder) if folder == self.name else self.name
        )

    def _memo(self) -> Path | None:
        """Where the traits are kept. A registered network is code that may have changed, so it is always built."""
        network, file = self._source()
        if not network.startswith("timm/") or (file and not file.is_file()):
            return None
        config = [Path(network.partition(LOCAL_FOLDER)[2], "config.json")] if LOCAL_FOLDER in network else []
        files = stamp(*config, *([file] if file else []))
        return cache_dir() / "features" / "backbones" / f"{digest(network, files, self.size)}.json"

    def _build(self) -> tuple[Encoder, Traits]:
        network, file = self._source()
        with seeded(0):  # a network without pretrained weights must be the same in every process
            if network.startswith("timm/"):
                name = network.removeprefix("timm/")
                module = published_model(name, file or True)
                architecture = f"timm/{module.pretrained_cfg['architecture']}"
                size = self.size or trained_size(module.pretrained_cfg)
                checksum = weights_hash(module)  # before any resampling, whose last digits depend on the machine
                module = at_size(name, module, (3, size, size), True)
            else:
                architecture, size = network, self.size or USUAL_SIZE
                module = find_backbone(network, file or has_pretrained_weights(network))((3, size, size))
                checksum = weights_hash(module)
        config = getattr(module, "pretrained_cfg", {})
        mean, std = map(list, channel_statistics(module))
        encoder = Encoder(module, mean, std)
        try:
            with torch.no_grad(), seeded(0):
                pooled, *patches = encoder.parts(torch.rand(1, 3, size, size))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"{network} cannot take pictures of {size} pixels ({describe(error)[:200]}); give another image_size"
            ) from None
        self.probe = pooled.clone()
        traits = Traits(
            architecture=architecture,
            weights_hash=checksum,
            size=size,
            mean=mean,
            std=std,
            interpolation=config.get("interpolation", "bilinear"),
            centre=min(config.get("crop_pct", 1.0), 1.0),
            width=pooled.shape[1],
            patch_width=patches[0].shape[1] if patches else 0,
            crop_mode=config.get("crop_mode", "center"),
        )
        if memo := self._memo():
            with contextlib.suppress(OSError):  # it only saves time
                memo.parent.mkdir(parents=True, exist_ok=True)
                with file_lock(memo.with_suffix(".lock")):
                    write_json(memo, [asdict(traits), digest(asdict(traits))])
        return encoder, traits


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """torch's CPU generator from this seed, and afterwards as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
