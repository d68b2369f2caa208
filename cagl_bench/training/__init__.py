"""The one training loop, with its sampling, evaluation and checkpoints."""
