"""The charts: their numbers, their Vega-Lite definitions, and their files."""

KINDS = ("ranking", "ranks", "settings", "curves", "groups", "hparams", "budget")
FILE_FORMATS = ("svg", "png", "pdf")
