"""Builds the manual into the given folder with MkDocs, which fails on any broken link or anchor."""

import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# Pages link to source files and results, so the site keeps the repository's layout.
FILES = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "CITATION.cff", "LICENSE")
FOLDERS = ("docs", "results", "algorithms", "datasets", "sweeps", "benchmarks", "cagl_bench")
LEFT_OUT = shutil.ignore_patterns("__pycache__", "records.jsonl", "sweep.json", "site", "*.html", "*.js", "*.css")


def build_site(target: Path, root: Path = ROOT) -> None:
    with tempfile.TemporaryDirectory() as sources:
        for name in FILES:
            shutil.copy(root / name, sources)
        for name in FOLDERS:
            shutil.copytree(root / name, Path(sources, name), ignore=LEFT_OUT)
        build(load_config(str(HERE / "mkdocs.yml"), docs_dir=sources, site_dir=str(target.resolve())))


if __name__ == "__main__":
    build_site(Path(sys.argv[1]))
    print(f"Serve the manual with: python -m http.server --bind 127.0.0.1 --directory {sys.argv[1]}")
