"""IRMCon-IPW's settings for each data set. The published ones are those of the authors' released code."""

from cagl_bench import preset

_MNIST_LIKE = ("ColoredMNIST", "ColoredDigits", "BiasedMNIST", "BiasedDigits", "ShiftedMNIST", "TexturedMNIST")
_MNIST = {
    **{"scorer_steps": 100, "scorer_batch_size": 1024, "scorer_lr": 2e-3, "scorer_loss": "gce"},
    **{"encoder_steps": 400, "encoder_lr": 8e-3, "context_dim": 12, "temperature": 0.5, "irm_weight": 1.0},
    **{"pick": "by_score", "n_picked": 50, "n_random": 3, "redraw_every": 10},
    **{"head_width": 96, "head_slope": 0.1, "head_xavier": True, "head_lr": 0.02, "head_decay_at": (0.2,)},
}
_MNIST_WEIGHT_BASE = {99.9: 2e-5, 99.8: 2e-5, 99.5: 2e-5, 99: 1e-4, 98: 2e-4, 95: 1e-3}

PRESETS = [
    preset(_MNIST_LIKE, _MNIST),
    preset(("ColoredDigits", "BiasedDigits"), {"encoder_steps": 100}),
    *(preset(_MNIST_LIKE, {"weight_base": base}, ratio=ratio) for ratio, base in _MNIST_WEIGHT_BASE.items()),
]
