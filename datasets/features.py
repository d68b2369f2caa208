"""Gives every data set the option `features`."""

from cagl_bench import Dataset
from cagl_bench.features.feature_dataset import FeatureDataset

Dataset._feature_wrapper = FeatureDataset
