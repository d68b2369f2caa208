"""IRMCon's contrastive loss and invariance penalty, for all environments at once (Qi et al., ECCV 2022)."""

import torch
from torch import Tensor


def contrast_and_penalty(
    first: Tensor, second: Tensor, sizes: Tensor, temperature: float, *, scalar_dummy: bool = False
) -> tuple[Tensor, Tensor]:
    """Each environment's loss L_e (Eq. 6) and its penalty (Eq. 7).

    `first` and `second` are E×n×D features of two views; environment e fills the first `sizes[e]` of its n places.
    An anchor's logits z are its other view, then the rest in batch order. With column j scaled by a dummy θ_j,
    ∂L_e/∂θ_j = mean over anchors of (softmax(z)_j - [j = 0])·z_j, so no second backward pass is needed.
    """
    n, device = first.shape[1], first.device
    features = torch.cat([first, second], dim=1)
    similarity = features @ (features.mT / temperature)

    # Number an environment's 2s features 0 … 2s-1 in batch order; those of the second view are stored from n on.
    size = sizes.view(-1, 1, 1)
    place = torch.arange(2 * n, device=device).view(1, -1, 1)
    own = place % n
    partner = torch.where(place < n, own + size, own)
    rest = torch.arange(2 * n - 2, device=device).view(1, 1, -1)
    rest = rest + (rest >= own)
    rest = rest + (rest >= own + size)
    number = torch.cat([partner, rest], dim=2)
    logits = similarity.gather(2, torch.where(number >= size, number - size + n, number).clamp(max=2 * n - 1))

    is_anchor = own < size
    is_column = torch.arange(2 * n - 1, device=device) < (2 * size - 1).clamp(min=1)
    log_p = logits.masked_fill(~is_column, -1e9).log_softmax(2)
    share = is_anchor / (2 * size).clamp(min=1)
    loss = -(log_p[:, :, :1] * share).sum((1, 2))
    target = torch.arange(2 * n - 1, device=device) == 0
    slopes = ((log_p.exp() - target.float()) * logits * share).sum(1)
    if scalar_dummy:
        return loss, slopes.sum(1).abs()
    return loss, slopes.abs().sum(1) / (2 * sizes - 1).clamp(min=1)
