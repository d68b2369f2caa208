import gc
import os
import shutil
import sys

import pytest

pytest.register_assert_rewrite("browsing")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test touches the user's cache or data folder, and each trains on one thread, as a worker does."""
    from cagl_bench.training.process import tune_for_speed

    os.environ["CAGL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["CAGL_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
    tune_for_speed()
    gc.freeze()  # or every full collection walks all that torch has imported


@pytest.fixture(autouse=True)
def own_plugins(monkeypatch):
    """What a test registers or loads ends with it."""
    from cagl_bench.code.installed import load_installed_plugins
    from cagl_bench.loading import plugin_files
    from cagl_bench.plugin import registry
    from cagl_bench.protocol.selection import RULES

    load_installed_plugins()
    rules = dict(RULES)
    for entries in registry.REGISTRIES.values():
        monkeypatch.setattr(entries, "_entries", dict(entries._entries))
        monkeypatch.setattr(entries, "_families", dict(entries._families))
    monkeypatch.setattr(plugin_files, "_plugin_files", dict(plugin_files._plugin_files))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in RULES.keys() - rules:
        del RULES[name]


@pytest.fixture
def steps(monkeypatch):
    """The number of every step that is trained in this process."""
    from cagl_bench.training.loop import Trainer

    taken, train_step = [], Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda self: (taken.append(self.step), train_step(self)))
    return taken


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def trace(tmp_path, monkeypatch):
    from helpers import Trace

    monkeypatch.setenv("TRACE", str(tmp_path / "trace"))
    return Trace(tmp_path / "trace")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, and a fresh count of the pictures that the tiny backbone has seen."""
    from tiny_backbones import PASSES

    PASSES.clear()
    monkeypatch.setenv("CAGL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def browser():
    """One browser for a file's tests. Playwright runs an event loop meanwhile, which other files must not meet."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """See browsing.py."""
    from browsing import Visits

    visits = Visits(browser)
    yield visits.open
    visits.close()
