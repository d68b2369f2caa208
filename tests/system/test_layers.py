"""The imports of the source, those inside functions and under TYPE_CHECKING included."""

import graphlib
import re
import tomllib
from pathlib import Path

import grimp
import pytest

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("cagl_bench", "cagl_algorithms", "cagl_datasets", "cagl_sweeps", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_files_import_each_other_in_a_circle(imports):
    graphlib.TopologicalSorter(imports).prepare()  # its error names the circle


def test_no_import_points_upward(imports):
    contracts = tomllib.loads(PYPROJECT.read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract["type"] == "layers")
    layers = ["cagl_algorithms | cagl_datasets | cagl_sweeps", "cagl_bench", *layers]
    depth = {name: number for number, layer in enumerate(layers) for name in re.findall(r"\w+", layer)}
    package = {module: module.removeprefix("cagl_bench.").partition(".")[0] for module in imports}
    pairs = [(module, other) for module, others in imports.items() for other in others]
    assert [(module, other) for module, other in pairs if depth[package[other]] < depth[package[module]]] == []
    between = {name: set() for name in package.values()}
    for module, other in pairs:
        between[package[module]] |= {package[other]} - {package[module]}
    graphlib.TopologicalSorter(between).prepare()  # nor do two packages of one layer need each other
