"""Spectral decoupling (Pezeshki et al., NeurIPS 2021): CE + λ·mean(f²), over examples and classes."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, hparam, log_uniform, register_algorithm


@register_algorithm("SD")
class SD(Algorithm):
    """Penalises large logits, so that one easy feature cannot starve the rest of gradient."""

    @dataclass(frozen=True)
    class HParams:
        sd_reg: float = hparam(0.1, search=log_uniform(1e-5, 0.1), within=(0, None), help="λ")

    def loss(self, batch: Batch) -> Tensor:
        logits = self.network(batch.x)
        return F.cross_entropy(logits, batch.y) + self.hparams.sd_reg * logits.square().mean()
