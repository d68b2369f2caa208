"""A benchmark suite for classifiers that must not lean on context.

Names resolve on first use, so that importing the package loads no torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .auditing.run import audit_pictures as audit_pictures
    from .discovery.mixture import context_posteriors as context_posteriors
    from .discovery.wrong_labels import true_exceptions as true_exceptions
    from .errors import UserError as UserError
    from .features.extraction import picture_features as picture_features
    from .hashing import derive_seed as derive_seed
    from .inputs.picture_dataset import PictureDataset as PictureDataset
    from .launch.launcher import run_sweep as run_sweep
    from .plugin.algorithm import Algorithm as Algorithm
    from .plugin.algorithm import Sharing as Sharing
    from .plugin.algorithm import Stage as Stage
    from .plugin.algorithm import get_algorithm_class as get_algorithm_class
    from .plugin.algorithm import register_algorithm as register_algorithm
    from .plugin.composition import Composition as Composition
    from .plugin.composition import Objects as Objects
    from .plugin.data import Data as Data
    from .plugin.data import Split as Split
    from .plugin.dataset import Dataset as Dataset
    from .plugin.dataset import get_dataset_class as get_dataset_class
    from .plugin.dataset import register_dataset as register_dataset
    from .plugin.domains import DomainDataset as DomainDataset
    from .plugin.frozen import FeatureOptions as FeatureOptions
    from .plugin.frozen import Framing as Framing
    from .plugin.hparams import Distribution as Distribution
    from .plugin.hparams import choice as choice
    from .plugin.hparams import hparam as hparam
    from .plugin.hparams import log_uniform as log_uniform
    from .plugin.hparams import preset as preset
    from .plugin.hparams import uniform as uniform
    from .plugin.networks import Network as Network
    from .plugin.networks import register_network as register_network
    from .plugin.optimizers import register_optimizer as register_optimizer
    from .plugin.recipe import Recipe as Recipe
    from .plugin.recipe import Schedule as Schedule
    from .plugin.sampling import PerGroupSampler as PerGroupSampler
    from .plugin.sampling import ShuffledSampler as ShuffledSampler
    from .plugin.training_set import Batch as Batch
    from .plugin.training_set import TrainingSet as TrainingSet
    from .plugin.training_set import evaluating as evaluating
    from .predictor.loading import load_model as load_model
    from .predictor.onnx_file import export_onnx as export_onnx
    from .predictor.table import predict_pictures as predict_pictures
    from .protocol.metric_catalogue import register_metric as register_metric
    from .protocol.selection import register_selection as register_selection
    from .report.charts.api import load_charts as load_charts
    from .results.frame import load_results as load_results
    from .sources.download import Source as Source
    from .sources.pictures import ImageFormat as ImageFormat

# The imports above are the one list of names: type checkers read it, and so does this.
_MODULE_OF = {
    alias.name: node.module
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and node.level and node.module != "version"
    for alias in node.names
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
