"""Where the modules and names of earlier releases are now. Programs, and the pickles of queued jobs, still use them."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# A key without a colon is a module: importing it gives the new one. A key with one is a name in a module of today.
MOVED = {
    "cagl_bench.cli": "cagl_bench.commands.cli",
    "cagl_bench.launch.flags": "cagl_bench.commands.flags",
    "cagl_bench.launch.scheduler": "cagl_bench.launch.slurm.scheduler",
    "cagl_bench.launch.settings": "cagl_bench.training.settings",
    "cagl_bench.launch.slurm_options": "cagl_bench.launch.slurm.options",
    "cagl_bench.launch.slurm_task": "cagl_bench.launch.slurm.task",
    "cagl_bench.results.manifest": "cagl_bench.store.plan",
    "cagl_bench.results.page_charts": "cagl_bench.results.page.released",
    "cagl_bench.results.run_folder": "cagl_bench.store.run_folder",
    "cagl_bench.results.selection": "cagl_bench.protocol.selection",
    "cagl_bench.results.spec": "cagl_bench.store.spec",
    "cagl_bench.training.clock": "cagl_bench.plugin.clock",
    "cagl_bench.training.cuda_graphs": "cagl_bench.training.speed.cuda_graphs",
    "cagl_bench.training.images": "cagl_bench.plugin.images",
    "cagl_bench.training.onednn": "cagl_bench.training.speed.onednn",
    "cagl_bench.training.replay": "cagl_bench.training.speed.replay",
    "cagl_bench.training.sampling": "cagl_bench.plugin.sampling",
    "cagl_bench.training.splits": "cagl_bench.protocol.splits",
    "cagl_bench.training.training_set": "cagl_bench.plugin.training_set",
    "cagl_bench.vision.networks": "cagl_bench.plugin.networks",
    "cagl_datasets._bias": "cagl_datasets.biased.contexts",
    "cagl_datasets._biased_digits": "cagl_datasets.biased.painted_digits",
    "cagl_datasets._cifar": "cagl_datasets.biased.cifar",
    "cagl_datasets._cutouts": "cagl_datasets.rendering.cutouts",
    "cagl_datasets._digits": "cagl_datasets.biased.digits",
    "cagl_datasets._effects": "cagl_datasets.rendering.effects",
    "cagl_datasets._listing": "cagl_bench.pictures.listing",
    "cagl_datasets._manifest_file": "cagl_bench.pictures.manifest_file",
    "cagl_datasets._own_pictures": "cagl_bench.pictures.dataset",
    "cagl_datasets._pen": "cagl_datasets.rendering.pen",
    "cagl_datasets._qi_networks": "cagl_datasets.networks.qi",
    "cagl_datasets._released": "cagl_datasets.biased.released",
    "cagl_datasets._signs": "cagl_datasets.rendering.signs",
    "cagl_datasets._strokes": "cagl_datasets.rendering.strokes",
    "cagl_datasets._synthetic": "cagl_datasets.rendering.synthetic",
    "cagl_datasets._synthetic_networks": "cagl_datasets.networks.jin",
    "cagl_bench.analysis.context:EPSILONS": "cagl_bench.commands.analyze:EPSILONS",
    "cagl_bench.analysis.context:add_flags": "cagl_bench.commands.analyze:add_context_flags",
    "cagl_bench.analyze:_parser": "cagl_bench.commands.analyze:_parser",
    "cagl_bench.analyze:ANALYSES": "cagl_bench.commands.analyze:ANALYSES",
    "cagl_bench.commands.flags:PROTOCOL_FLAGS": "cagl_bench.commands.released:PROTOCOL_FLAGS",
    "cagl_bench.commands.flags:given": "cagl_bench.commands.released:given",
    "cagl_bench.commands.flags:with_test_envs": "cagl_bench.commands.released:with_test_envs",
    "cagl_bench.commands.flags:worker_settings": "cagl_bench.commands.released:worker_settings",
    "cagl_bench.launch.launcher:_worker_devices": "cagl_bench.launch.launcher:worker_devices",
    "cagl_bench.launch.plan:MAX_RUNS": "cagl_bench.launch.rows:MAX_RUNS",
    "cagl_bench.launch.launcher:launch": "cagl_bench.commands.launch:launch",
    "cagl_bench.launch.slurm.options:add_slurm_flags": "cagl_bench.commands.slurm_flags:add_slurm_flags",
    "cagl_bench.launch.slurm.options:slurm_options": "cagl_bench.commands.released:slurm_options",
    "cagl_bench.launch.slurm:MAX_PACKED_RUNS": "cagl_bench.launch.slurm.arrays:MAX_PACKED_RUNS",
    "cagl_bench.launch.slurm:PIXELS_PER_TASK": "cagl_bench.launch.slurm.arrays:PIXELS_PER_TASK",
    "cagl_bench.launch.slurm:check_output_dir": "cagl_bench.launch.slurm.arrays:check_output_dir",
    "cagl_bench.launch.slurm:pack": "cagl_bench.launch.slurm.arrays:pack",
    "cagl_bench.launch.slurm:sbatch_script": "cagl_bench.launch.slurm.arrays:sbatch_script",
    "cagl_bench.launch.slurm:submit": "cagl_bench.launch.slurm.arrays:submit",
    "cagl_bench.launch.slurm:wait_for": "cagl_bench.launch.slurm.waiting:wait_for",
    "cagl_bench.pictures.dataset:OwnPictures": "cagl_bench.pictures.dataset:PictureDataset",
    "cagl_bench.plugin.registry:get_algorithm_class": "cagl_bench.plugin.algorithm:get_algorithm_class",
    "cagl_bench.plugin.registry:get_dataset_class": "cagl_bench.plugin.dataset:get_dataset_class",
    "cagl_bench.plugin.registry:register_algorithm": "cagl_bench.plugin.algorithm:register_algorithm",
    "cagl_bench.plugin.registry:register_dataset": "cagl_bench.plugin.dataset:register_dataset",
    "cagl_bench.plugin.registry:register_network": "cagl_bench.plugin.networks:register_network",
    "cagl_bench.plugin.resolution:instantiate": "cagl_bench.plugin.fields:instantiate",
    "cagl_bench.results.narrowing:add_narrowing_flags": "cagl_bench.commands.narrowing:add_narrowing_flags",
    "cagl_bench.results.narrowing:narrowed": "cagl_bench.commands.narrowing:narrowed",
    "cagl_bench.results.page:ANALYSIS_FOLDER": "cagl_bench.results.page.build:ANALYSIS_FOLDER",
    "cagl_bench.results.page:MAX_FIGURE_BYTES": "cagl_bench.results.page.build:MAX_FIGURE_BYTES",
    "cagl_bench.results.page:build_page": "cagl_bench.results.page.build:build_page",
    "cagl_bench.results.tables:LEAST_PROGRESS": "cagl_bench.results.warnings:LEAST_PROGRESS",
    "cagl_bench.results.tables:MAX_NAMED_RUNS": "cagl_bench.results.warnings:MAX_NAMED_RUNS",
    "cagl_bench.results.tables:NEAR_CHANCE": "cagl_bench.results.warnings:NEAR_CHANCE",
    "cagl_bench.store.plan:Manifest": "cagl_bench.store.plan:StoredPlan",
    "cagl_bench.training.run:_save_models": "cagl_bench.training.model_files:save_models",
}
_HAVE_MOVED_NAMES = {old.partition(":")[0] if ":" in old else old.rpartition(".")[0] for old in MOVED}


def moved_name(module: str, name: str) -> Any:
    """What a module's `__getattr__` answers."""
    new = MOVED.get(f"{module}:{name}") or MOVED.get(f"{module}.{name}")
    if new is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, _, new_name = new.partition(":")
    return getattr(import_module(new_module), new_name) if new_name else import_module(new_module)


class _ForwardingModule(ModuleType):
    """Setting a moved name, as a program or `mock.patch` may, sets it where it is read."""

    def __setattr__(self, name: str, value: Any) -> None:
        if new := MOVED.get(f"{self.__name__}:{name}"):
            setattr(import_module(new.partition(":")[0]), new.partition(":")[2], value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if new := MOVED.get(f"{self.__name__}:{name}"):
            delattr(import_module(new.partition(":")[0]), new.partition(":")[2])
        else:
            super().__delattr__(name)


class _Forwarding(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: moved_name(self.name, name)
        super().exec_module(module)
        if any(old.startswith(f"{self.name}:") for old in MOVED):
            module.__class__ = _ForwardingModule


class Finder:
    """For `sys.meta_path`, and the loader of the modules that moved."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if name in _HAVE_MOVED_NAMES and path and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _Forwarding(name, spec.origin)
            return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
