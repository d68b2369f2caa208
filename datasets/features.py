"""Gives every data set the option `features`."""

from cagl_bench.features.feature_dataset import with_features
from cagl_bench.plugin.dataset import OPTION_WRAPPERS

OPTION_WRAPPERS["features"] = with_features
