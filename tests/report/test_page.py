"""The HTML report, in headless Chromium."""

import csv
import io
import shlex
from xml.etree import ElementTree

import pytest
from browsing import SCREENS, check_page
from helpers import collect, csv_rows, wait_until
from PIL import Image
from simulated_sweep import AWKWARD_NAMES, fail_run, write_sweep

from cagl_bench import load_results
from cagl_bench.report.additions import Additions
from cagl_bench.report.page import build as page_module
from cagl_bench.report.printing import report
from cagl_bench.results.loading import export, load_folders
from cagl_bench.results.scores import TableView
from cagl_bench.store.plan import StoredPlan

LEVELS = {"LfF": 0.7, "ERM": 0.085, "IRMCon-IPW": 0.8, "JTT": 0.6, "SD": 0.5}
GROUPS = {"classes": ["gull", "wren"], "contexts": ["land", "water"]}
SCORES = "[data-key=scores] table"
ONE_METHOD = "#method=LfF"  # fewer charts are drawn sooner
slow = pytest.mark.slow


def build(folder, **additions):
    return report(load_folders([folder]), TableView(), "html", Additions(**additions))


def written(folder, **additions):
    (folder / "report.html").write_text(build(folder, **additions), encoding="ascii")
    return folder / "report.html"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two data sets, of which the first has two settings and a search."""
    root = tmp_path_factory.mktemp("sweep")
    write_sweep(root / "a", LEVELS, ("99", "95"), draws=2, current=True, searched=["lr"], **GROUPS)
    write_sweep(root / "b", {"ERM": 0.6, "LfF": 0.601}, ("",), current=True, dataset="Birds", **GROUPS)
    (root / "a/analysis").mkdir()
    Image.new("RGB", (900, 30)).save(root / "a/analysis/weights.png")
    written(root, published=True, compare="ERM", test_bias=[50])
    return root


@pytest.fixture
def show(open_page):
    return lambda *arguments, **keywords: drawn(open_page(*arguments, **keywords))


def drawn(page):
    page.wait_for_selector("main[aria-busy=false]")
    return page


def column(page, number):
    return [text.split("\n")[0] for text in page.locator(f"{SCORES} td:nth-child({number})").all_inner_texts()]


def picked(page):
    return page.locator("#methods input:checked").evaluate_all("boxes => boxes.map(box => box.value)")


def words(page, kind):
    """All the text of the first chart of a kind."""
    texts = page.locator(f"[data-kind={kind}] svg").first.locator("text").all_text_contents()
    return [text.replace("\N{ZERO WIDTH SPACE}", "") for text in texts]


def collected(folder, setting, **view):
    rows = (row for row in csv_rows(folder, **view) if row["setting"] == setting)
    return {row["algorithm"]: f"{float(row['mean']):.1f} ± {float(row['std']):.1f}" for row in rows}


def press(page, selector, *keys):
    page.locator(selector).first.focus()
    for key in keys:
        page.keyboard.press(key)
    return drawn(page)


def saved(page, selector):
    with page.expect_download() as download:
        press(page, selector, "Enter")
    return download.value.path()


@slow
@pytest.mark.parametrize(("width", "scheme"), [SCREENS[0], SCREENS[-1]])
def test_every_part_is_drawn_and_passes_the_checks(show, sweep, width, scheme):
    page = show(sweep / "report.html", width, scheme, ONE_METHOD)
    assert page.locator(".verdict").bounding_box()["y"] < 300
    kinds = page.locator("[data-kind]").evaluate_all("parts => parts.map(part => part.querySelectorAll('svg').length)")
    assert kinds == [1, 1, 1, 3, 1, 1, 1] and "NaN" not in page.inner_html("#charts")
    assert page.locator("img").evaluate("image => image.naturalWidth") == 900
    page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
    check_page(page)
    assert page.locator(".plot").evaluate_all("plots => plots.every(plot => plot.scrollWidth <= plot.clientWidth)")

    # A finger or the mouse need only come near a mark.
    diamond = page.locator("[data-kind=curves] svg").first.locator("path[stroke-width='1.2']").last
    diamond.scroll_into_view_if_needed()
    box = diamond.bounding_box()
    (page.touchscreen.tap if width == 390 else page.mouse.move)(
        box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    )
    run = load_results(sweep / "a").query("algorithm == 'LfF' and setting == '99' and trial == 2").iloc[0]
    assert page.inner_text("#tip") == f"LfF, step {run.step}: {run.acc:.1f}, selected in trial 2 (draw {run.draw})"


@slow
def test_the_keyboard_works_every_control_and_the_link_keeps_the_view(show, sweep):
    page = show(sweep / "report.html")
    assert picked(page) == ["LfF", "ERM", "IRMCon-IPW", "JTT"] and set(picked(page)) <= set(words(page, "curves"))
    press(page, "[data-kind=curves] .plot", "ArrowRight")
    assert {*page.locator("text.faded").all_text_contents(), page.inner_text("#tip").split(",")[0]} == {*picked(page)}
    assert page.locator("text.faded").count() == 3
    press(page, "[data-pick=none]", "Enter")
    assert page.is_visible("#no-methods")
    page.locator("[data-key=scores] th button").nth(1).press("Enter")
    assert column(page, 1) == ["IRMCon-IPW", "LfF", "JTT", "SD", "ERM"]  # by number: as text, 9.0 would lead
    press(page, "#rule", "l")
    press(page, "#metric", "w", "o")
    press(page, "#setting", "ArrowDown")
    press(page, "#methods [value=SD]", "Space")
    press(page, "[data-at=curves]", "Enter")
    assert page.evaluate("document.activeElement.id") == "curves"

    expected = collected(sweep, "95", selection="last", metric="worst_group_acc")
    for view in (page, show(sweep / "report.html", fragment="#" + page.url.partition("#")[2])):
        assert dict(zip(column(view, 1), column(view, 3), strict=True)) == expected
        assert column(view, 1)[0] == "ERM" and picked(view) == ["SD"]
        assert set(expected.values()) <= set(words(view, "ranking"))
        assert 0 <= view.locator("#curves").bounding_box()["y"] < 200
    press(page, "[data-kind=ranking] .plot", "ArrowRight")
    assert page.inner_text("#tip").startswith("ERM, trial 0: ")
    press(page, "[data-kind=groups] .plot", "ArrowRight", "ArrowDown")
    assert "class wren in context land" in page.inner_text("#tip") and "of 101 examples" in page.inner_text("#tip")

    press(page, "#dataset", "ArrowDown")
    press(page, "[data-pick=all]", "Space")
    page.reload()
    assert picked(drawn(page)) == ["ERM", "LfF"] and page.input_value("#dataset") == "Birds"
    expected = collected(sweep, "", selection="last", metric="worst_group_acc")
    assert dict(zip(column(page, 1), column(page, 2), strict=True)) == expected

    page.evaluate("""() => {
        window.unreached = new Set([...document.querySelectorAll("a, button, select, input, summary, .scroll")]
            .filter(control => control.checkVisibility()));
        addEventListener("focusin", event => unreached.delete(event.target));
        document.querySelector("nav a").focus();
    }""")
    for _ in range(page.evaluate("unreached.size")):
        page.keyboard.press("Tab")
    assert page.evaluate("[...unreached].map(control => control.outerHTML)") == []


@slow
def test_a_method_keeps_its_colour_when_others_are_picked(show, sweep):
    page = show(sweep / "report.html", fragment="#method=SD&method=JTT")
    label = page.locator("[data-kind=curves] svg").first.locator("text", has_text="JTT")
    colour = label.get_attribute("fill")
    press(page, "#methods [value=SD]", "Space")
    assert picked(page) == ["JTT"] and label.get_attribute("fill") == colour


@slow
def test_exports_equal_what_the_collector_prints(show, sweep, capsys):
    page = show(sweep / "report.html", fragment=f"{ONE_METHOD}&rule=train_val&metric=ece")
    page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for key in ("scores", "cost", "compare", "selection"):
        flags = shlex.split(page.locator(f"[data-key={key}] code").first.inner_text())
        for name in ("latex", "markdown", "csv"):
            assert collect(sweep / "a", *flags, "--format", name) == 0
            printed = capsys.readouterr().out
            press(page, f"[data-key={key}] [data-copy={name}]", "Enter")
            copied = page.evaluate("navigator.clipboard.readText()")
            # A flag's own table is printed after the scores.
            assert copied == printed if key == "scores" or name == "csv" else printed.endswith(f"\n\n{copied}")
            if key == "scores":
                assert saved(page, f"[data-key=scores] [data-download={name}]").read_bytes() == printed.encode()

    svg = ElementTree.parse(saved(page, "[data-kind=ranking] button:text('SVG')"))
    assert set(collected(sweep, "99", selection="train_val", metric="ece").values()) <= set(svg.getroot().itertext())
    with Image.open(saved(page, "[data-kind=groups] button:text('PNG')")) as picture:
        assert picture.format == "PNG" and len(picture.getcolors(1 << 24)) > 10


@slow
def test_a_reader_on_a_phone(show, tmp_path):
    long = "Feat-Aug (network=mlp, lr=0.001)"
    write_sweep(
        tmp_path, {"ERM": 0.5, long: 0.7, "SD": 0.6}, ("99", "95"), draws=2, current=True, searched=["lr"], **GROUPS
    )
    page = show(written(tmp_path), 390, fragment="#metric=worst_group_acc")
    assert "Given in selection: labelled examples of the test distribution" in page.inner_text(".card")
    assert long in words(page, "ranking") and long in words(page, "settings")
    page.mouse.wheel(0, 1500)
    wait_until(lambda: "at=" in page.evaluate("location.hash"), "the link to follow the reader")
    top = page.evaluate("scrollY")
    page.focus("#rule")
    page.keyboard.press("Tab")
    assert page.evaluate("scrollY") == top > 0 and page.locator("nav").bounding_box()["y"] < 10
    assert page.evaluate(
        "[...document.querySelectorAll('.switches select')].every(s => s.scrollWidth <= s.clientWidth)"
    )

    page.select_option("#metric", "ece")
    drawn(page).locator(f"{SCORES} th button").nth(1).click()
    values = [float(text.split()[0]) for text in column(page, 2)]
    assert values == sorted(values)
    page.locator(f"{SCORES} input").first.uncheck()
    for name, parting in (("latex", " & "), ("markdown", " | ")):
        lines = saved(page, f"[data-key=scores] [data-download={name}]").read_text("utf-8").splitlines()
        rows = [line for line in lines if parting in line and "Algorithm" not in line]
        assert len(rows) == 2 and all(label[:3] in row for label, row in zip(column(page, 1)[1:], rows, strict=True))
    assert '{"lr": ' in page.text_content("[data-key=winners]")
    page.go_back()
    wait_until(lambda: page.input_value("#metric") == "worst_group_acc", "the earlier view")


@slow
def test_names_stay_text(show, tmp_path):
    names = [*AWKWARD_NAMES[1:3], "</script><img src=x>", "__proto__", "\"'] + datum.a {{ 7 * 7 }} 中"]
    about = {"dataset": names[2], "classes": names, "contexts": names[1:3]}
    write_sweep(tmp_path, dict.fromkeys(names, 0.5), names[3:], trials=1, **about)
    fail_run(tmp_path, -1, names[2])
    page = show(written(tmp_path, compare=names[2]), fragment="#method=__proto__&rule=gone&dataset=gone&sort=x.9")
    assert column(page, 1) == page.locator("#methods label").all_inner_texts() == names
    assert set(names) <= set(words(page, "ranking")) and "__proto__" in words(page, "curves")
    assert set(names[1:4]) <= set(words(page, "groups")) and names[2] in page.inner_text("#problems")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    rows = csv.DictReader(io.StringIO(saved(page, "[data-download=csv]").read_text(encoding="utf-8")))
    assert {row["algorithm"] for row in rows} == {*names, "'=1+1"} - {"=1+1"}


@slow
def test_one_run_an_unfinished_one_and_a_failed_one_have_pages(show, tmp_path):
    runs = write_sweep(tmp_path / "runs", {"ERM": 0.5}, trials=1, noise=0)
    export(load_folders([runs]), tmp_path / "export")
    page = show(written(tmp_path / "export"))
    assert "ERM scores 50.0 on ColoredMNIST (ratio 99)" in page.inner_text(".verdict")
    assert "Test accuracy, %" in page.inner_text("[data-kind=groups]")

    run = runs / StoredPlan.read(runs).run_paths()[0]
    (run / "done").unlink()
    (run / "results.jsonl").write_bytes((run / "results.jsonl").read_bytes()[:-40])
    page = show(written(runs))
    assert "0 of 1 run finished; 1 unfinished" in page.inner_text("#answer") and column(page, 2) == ["missing"]
    assert "ERM (unfinished)" in words(page, "curves")

    (run / "results.jsonl").unlink()
    (run / "done").touch()
    fail_run(runs, 0, "out of memory")
    page = show(written(runs), 390, "dark")
    assert column(page, 2) == ["failed"] and "no score" in page.inner_text(".verdict")
    assert "out of memory" in page.inner_text("#answer") and "out of memory" in page.inner_text("#problems")
    check_page(page)


def test_figures_beyond_the_budget_are_named_but_left_out(tmp_path, monkeypatch):
    (write_sweep(tmp_path, {"ERM": 0.5}, trials=1) / "analysis").mkdir()
    for name in "ab":
        Image.new("RGB", (9, 9)).save(tmp_path / f"analysis/{name}.png")
    monkeypatch.setattr(page_module, "MAX_FIGURE_BYTES", (tmp_path / "analysis/a.png").stat().st_size)
    page = build(tmp_path)
    assert page.count("<img") == 1 and "small: analysis/b.png" in page
