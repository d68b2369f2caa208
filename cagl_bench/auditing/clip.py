"""CLIP (Radford et al., ICML 2021), which puts pictures and phrases in one space so that they can be compared."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import UserError, describe
from ..features.keyed_cache import KeyedCache, key_of
from ..hashing import digest
from ..sources.folders import cache_dir
from ..vision.frozen import Backbone, Encoder, Traits

REPOSITORY, REVISION = "timm/vit_base_patch32_clip_224.openai", "a6f597a30f7b82c51704746581f9a4e41421e878"
ARCHITECTURE, WEIGHTS = "ViT-B-32-quickgelu", "open_clip_model.safetensors"
MEAN, STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
SIDE, WIDTH, BATCH = 224, 512, 64


class ClipMissing(UserError):
    pass


class Clip(Backbone):
    """Its picture tower, as a backbone. Nothing is fetched or built while the cache has every vector."""

    def __init__(self) -> None:
        super().__init__(REPOSITORY)
        self.code, self.traits = [], Traits(ARCHITECTURE, REVISION, SIDE, MEAN, STD, "bicubic", 1.0, WIDTH, 0)

    def build(self) -> Encoder:
        return Encoder(self._model.visual, MEAN, STD)

    def read(self, sentences: Sequence[str]) -> np.ndarray:
        """A vector for each."""
        cache = KeyedCache(cache_dir() / "features" / f"phrases-{digest(ARCHITECTURE, REVISION)}", 4 * WIDTH)
        keys = {sentence: key_of(sentence.encode(errors="replace")) for sentence in sentences}
        known = dict(cache.read(keys.values()))
        missing = sorted((sentence for sentence, key in keys.items() if key not in known), key=len)
        new = {}
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            new.update({keys[text]: row.tobytes() for text, row in zip(batch, self._encoded(batch), strict=True)})
        cache.write(new)
        known.update(new)
        return np.stack([np.frombuffer(known[keys[sentence]], "<f4") for sentence in sentences])

    @torch.no_grad()
    def _encoded(self, sentences: list[str]) -> np.ndarray:
        import open_clip

        tokens = open_clip.tokenize(sentences)
        # A token sees only those before it, so the padding can be cut, which saves four fifths of the work.
        return self._model.text(tokens[:, : tokens.argmax(1).max() + 1]).numpy().astype("<f4")

    @functools.cached_property
    def _model(self) -> Any:
        try:
            import open_clip
            from huggingface_hub import hf_hub_download

            file = hf_hub_download(REPOSITORY, WEIGHTS, revision=REVISION)
            return open_clip.create_model(ARCHITECTURE, file, force_custom_text=True).eval()
        except Exception as error:  # the hub's client and the file's reader each have errors of their own
            raise ClipMissing(f"{REPOSITORY} could not be loaded ({describe(error)[:200]})") from None
