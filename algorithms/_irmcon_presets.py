"""IRMCon-IPW's settings for each data set. The published ones are those of the authors' released code."""

from cagl_bench import preset

_MNIST_LIKE = ("ColoredMNIST", "ColoredDigits", "BiasedMNIST", "BiasedDigits", "PositionMNIST", "TextureMNIST")
_MNIST = {
    "scorer_steps": 100,
    "scorer_batch_size": 1024,
    "scorer_lr": 2e-3,
    "scorer_loss": "gce",
    "encoder_steps": 400,
    "encoder_lr": 8e-3,
    "context_dim": 12,
    "temperature": 0.5,
    "irm_weight": 1.0,
    "pick": "by_score",
    "n_picked": 50,
    "n_random": 3,
    "redraw_every": 10,
    "head_width": 96,
    "head_slope": 0.1,
    "head_xavier": True,
    "head_lr": 0.02,
    "head_decay_at": (0.2,),
}
_MNIST_WEIGHT_BASE = {99.9: 2e-5, 99.8: 2e-5, 99.5: 2e-5, 99: 1e-4, 98: 2e-4, 95: 1e-3}

# The code counts epochs; these are its steps on the official data.
_CIFAR = {
    "context_network": "qi_cnn",
    "scorer_steps": 9800,
    "scorer_lr": 1e-3,
    "scorer_loss": "ce",
    "encoder_steps": 6400,
    "encoder_decay_at": (0.75,),
    "views": "crop+turn",
    "aux_weight": 2.0,
    "candidates": 1000,
    "pool_hardest": 0.01,
    "pool_random": 0.15,
    "pick": "by_score",
    "score_scale": 0.8,
    "n_picked": 60,
    "n_random": 0,
    "min_environment": 5,
    "mixed_environment": True,
    "head_width": 768,
    "head_xavier": True,
    "head_decay_at": (0.6,),
    "head_decay_by": 0.1,
}
_CIFAR_FAST = {
    "context_network": "tiny_pooled_cnn",
    "scorer_steps": 400,
    "scorer_lr": 5e-3,
    "encoder_steps": 250,
    "encoder_lr": 5e-3,
}
_CIFAR_WEIGHT_BASE = {99.5: 1e-5, 99: 1e-5, 98: 5e-3, 95: 1e-2}
_BAR = {
    # The code's stage 0 lasts 100 epochs, but its rate vanishes after 80.
    "scorer_steps": 2480,
    "scorer_batch_size": 64,
    "scorer_loss": "ce",
    "encoder_steps": 800,
    "irm_weight": 0.1,
    "views": "recipe",
    "candidates": 330,
    "pool_hardest": 0.25,
    "pool_random": 0.25,
    "head_lr": 1e-3,
    "head_warmup": 0.04,
    "head_decay_at": (0.24, 0.48),
    "weights_from": 0.24,
}
_BAR_FAST = {"scorer_steps": 300, "encoder_steps": 100}
_BAR_WEIGHT_BASE = {99: 0.02, 95: 0.08}
_PACS = {
    "scorer_batch_size": 64,
    "scorer_lr": 1e-3,
    "scorer_loss": "ce",
    "encoder_lr": 8e-4,
    "irm_weight": 0.1,
    "views": "recipe",
    "candidates": 480,
    "n_picked": 10,
    "n_random": 28,
    "head_lr": 5e-3,
    "weights_from": 0.5,
    "weight_base": 0.5,
    "scorer_steps": 7500,
    "encoder_steps": 1800,  # typical, for when several domains are held out
}
# For each held-out domain: 80 epochs of stage 0, and 150 of stage 1 (300 for photo and sketch).
_PACS_STEPS = {"art_painting": (8000, 1950), "cartoon": (7680, 1800), "photo": (8400, 3900), "sketch": (6080, 3000)}
_PACS_FAST = {
    "scorer_steps": 120,
    "scorer_lr": 5e-3,
    "encoder_steps": 80,
    "encoder_lr": 3e-3,
    "n_picked": 3,
    "n_random": 7,
}

CONVOLUTIONAL_PRESETS = (_CIFAR["context_network"], _CIFAR_FAST["context_network"])
PRESETS = [
    preset("PACS", _PACS),
    *(
        preset("PACS", {"scorer_steps": scorer, "encoder_steps": encoder}, recipe="paper", test_env=domain)
        for domain, (scorer, encoder) in _PACS_STEPS.items()
    ),
    preset("PACS", _PACS_FAST, recipe="fast"),
    preset("CorruptedCIFAR10", _CIFAR),
    preset("CorruptedCIFAR10", _CIFAR_FAST, recipe="fast"),
    *(preset("CorruptedCIFAR10", {"weight_base": base}, ratio=ratio) for ratio, base in _CIFAR_WEIGHT_BASE.items()),
    preset("BAR", _BAR),
    preset("BAR", _BAR_FAST, recipe="fast"),
    *(preset("BAR", {"weight_base": base}, ratio=ratio) for ratio, base in _BAR_WEIGHT_BASE.items()),
    preset(_MNIST_LIKE, _MNIST),
    preset(("ColoredDigits", "BiasedDigits"), {"encoder_steps": 100}),
    *(preset(_MNIST_LIKE, {"weight_base": base}, ratio=ratio) for ratio, base in _MNIST_WEIGHT_BASE.items()),
]
