"""The HTML report, in headless Chromium."""

import pytest
from PIL import Image
from simulated_sweep import AWKWARD_NAMES, fail_run, write_sweep

from cagl_bench.results.additions import Additions
from cagl_bench.results.loading import export, load_folders
from cagl_bench.results.page import build as page_module
from cagl_bench.results.report import report
from cagl_bench.results.scores import View

LEVELS = {"LfF": 0.7, "ERM": 0.085, "IRMCon-IPW": 0.8}
SCORES = "[data-view]:visible table[data-sheet='0-0']"
slow = pytest.mark.slow


def build(folder, **additions):
    return report(load_folders([folder]), View(), "html", Additions(**additions))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a folder's page, which must then log nothing, fetch nothing and raise no dialog."""
    page, events = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or events.append(request))

    def open_page(folder, **additions):
        (tmp_path / "report.html").write_text(build(folder, **additions), encoding="ascii")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert events == []


def column(page, number):
    return page.locator(f"{SCORES} td:nth-child({number})").all_inner_texts()


@slow
def test_switching_and_sorting(show, tmp_path):
    page = show(write_sweep(tmp_path, LEVELS, ("99", "95"), noise=0))
    assert column(page, 2) == ["70.0 ± 0.0", "8.5 ± 0.0", "80.0 ± 0.0"]
    page.locator(f"{SCORES} th").nth(1).click()
    assert column(page, 1) == ["IRMCon-IPW", "LfF", "ERM"]  # by number: as text, 8.5 would precede 70
    page.locator(f"{SCORES} th").nth(1).click()
    page.select_option("#rule", "last")
    assert column(page, 2) == ["6.5 ± 0.0", "68.0 ± 0.0", "78.0 ± 0.0"]
    page.select_option("#metric", "worst_group_acc")
    assert column(page, 2)[:2] == ["11.0 ± 0.0", "16.0 ± 0.0"]
    assert "Selection: last" in page.locator("[data-view]:visible .caption").first.inner_text()
    assert "LfF at 99: 16.0" in page.locator(".overview circle title").all_text_contents()
    page.select_option(".setting select", "95")
    assert "LfF at 400: 14.5" in page.locator(".details circle title").all_text_contents()


@slow
def test_every_part_is_drawn_and_fits_a_phone(show, tmp_path):
    fail_run(write_sweep(tmp_path, LEVELS, ("99", "95"), draws=3), 1, "diverged: not finite")
    (tmp_path / "analysis").mkdir()
    Image.new("RGB", (900, 30)).save(tmp_path / "analysis/weights.png")
    page = show(tmp_path, published=True, compare="ERM")
    assert "[82.5 ± 1.7]" in column(page, 2)[0] and "diverged" in page.inner_text("#problems table")
    assert {"Test acc, %", "Training acc, %", "LfF: lr", "ERM: decay"} <= set(
        page.locator("figcaption").all_inner_texts()
    )
    assert page.locator("svg rect").count() == 300 and "NaN" not in page.inner_html("main .charts")
    assert page.locator("img").evaluate("image => image.naturalWidth") == 900
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@slow
def test_names_stay_text(show, tmp_path):
    names = [*AWKWARD_NAMES, "</script><img src=x>", "__proto__"]
    write_sweep(tmp_path, dict.fromkeys(names, 0.5), names, dataset=names[0], classes=names, contexts=names, trials=1)
    fail_run(tmp_path, -1, names[0])
    page = show(tmp_path, compare=names[0])
    assert column(page, 1) == page.locator(".legend span").all_inner_texts() == names
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


@slow
def test_exports_and_unfinished_sweeps_have_pages(show, tmp_path):
    export(load_folders([write_sweep(tmp_path / "runs", {"ERM": 0.5}, trials=1)]), tmp_path / "export")
    assert "exports leave these numbers out" in show(tmp_path / "export").inner_text("main")
    fail_run(tmp_path / "runs", 0, "out of memory")
    assert column(show(tmp_path / "runs"), 2) == ["failed"]


def test_figures_beyond_the_budget_are_named_but_left_out(tmp_path, monkeypatch):
    (write_sweep(tmp_path, LEVELS) / "analysis").mkdir()
    for name in "ab":
        Image.new("RGB", (9, 9)).save(tmp_path / f"analysis/{name}.png")
    monkeypatch.setattr(page_module, "MAX_FIGURE_BYTES", (tmp_path / "analysis/a.png").stat().st_size)
    page = build(tmp_path)
    assert page.count("<img") == 1 and "small: analysis/b.png" in page
