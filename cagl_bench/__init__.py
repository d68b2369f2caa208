"""A benchmark suite for classifiers that must not lean on context.

Names resolve on first use, so that importing the package loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .errors import UserError as UserError
    from .plugin.algorithm import Algorithm as Algorithm
    from .plugin.algorithm import Sharing as Sharing
    from .plugin.algorithm import Stage as Stage
    from .plugin.composition import Composition as Composition
    from .plugin.composition import Objects as Objects
    from .plugin.data import Data as Data
    from .plugin.data import Split as Split
    from .plugin.dataset import Dataset as Dataset
    from .plugin.domains import DomainDataset as DomainDataset
    from .plugin.hparams import choice as choice
    from .plugin.hparams import hparam as hparam
    from .plugin.hparams import log_uniform as log_uniform
    from .plugin.hparams import preset as preset
    from .plugin.hparams import uniform as uniform
    from .plugin.recipe import Recipe as Recipe
    from .plugin.recipe import Schedule as Schedule
    from .plugin.registry import get_algorithm_class as get_algorithm_class
    from .plugin.registry import get_dataset_class as get_dataset_class
    from .plugin.registry import register_algorithm as register_algorithm
    from .plugin.registry import register_dataset as register_dataset
    from .plugin.registry import register_network as register_network
    from .predictor import load_model as load_model
    from .results.frame import load_results as load_results
    from .training.training_set import Batch as Batch

_EXPORTS = {
    "errors": ["UserError"],
    "plugin.algorithm": ["Algorithm", "Sharing", "Stage"],
    "plugin.composition": ["Composition", "Objects"],
    "plugin.data": ["Data", "Split"],
    "plugin.dataset": ["Dataset"],
    "plugin.domains": ["DomainDataset"],
    "plugin.hparams": ["choice", "hparam", "log_uniform", "preset", "uniform"],
    "plugin.recipe": ["Recipe", "Schedule"],
    "plugin.registry": [
        "get_algorithm_class",
        "get_dataset_class",
        "register_algorithm",
        "register_dataset",
        "register_network",
    ],
    "predictor": ["load_model"],
    "results.frame": ["load_results"],
    "training.training_set": ["Batch"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'cagl_bench' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
