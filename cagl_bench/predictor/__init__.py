"""Trained models outside their runs: loading them, predicting picture files, and exporting."""

from .loading import CPU, load_model
from .models import FeaturePredictor, Picture, Pictures, Predictor

__all__ = ["CPU", "FeaturePredictor", "Picture", "Pictures", "Predictor", "load_model"]
