"""What all pages share: escaping, the stylesheet and the checks in a browser."""

import pytest
from browsing import SCREENS, check_page, serious_findings, sideways_scroll

from cagl_bench.report.page.shell import render_page

TEMPLATE = """{% extends "base.html" %}{% block title %}{{ name }}{% endblock %}
{% block style %}{{ source("own.css") }}{% endblock %}
{% block body %}<header><h1>{{ name }}</h1></header><main>
{% for kind in ["verdict", "verdict good", "verdict caution", "verdict bad", "note", "warning", "card"] %}
<div class="{{ kind }}"><p>{{ name }}</p><p class="muted">Evidence, with <a href="#">a link</a></p></div>
{% endfor %}
<div class="scroll" tabindex="0" role="group" aria-label="Numbers"><table><tr><td>{{ name }}<td>{{ name }}</table></div>
</main>{% endblock %}"""
NAME = "<b>é" + "w" * 200


@pytest.fixture
def page_file(tmp_path, monkeypatch):
    (package := tmp_path / tmp_path.name).mkdir()
    for name, text in {"__init__.py": "", "own.html": TEMPLATE, "own.css": "main > p { margin: 0; }"}.items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "page.html").write_text(render_page("own.html", package.name, name=NAME), encoding="ascii")
    return tmp_path / "page.html"


def test_values_are_escaped_and_styles_are_not(page_file):
    text = page_file.read_text()
    assert "<title>&lt;b&gt;&#233;w" in text and "main > p" in text and "<script" not in text


@pytest.mark.slow
def test_the_shared_classes_pass_the_checks_and_a_bad_page_does_not(open_page, page_file):
    page = open_page(page_file)
    for width, scheme in SCREENS[::3]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        check_page(page)
    page.add_style_tag(content="h1 { width: 500px; } .muted { color: var(--line); }")
    assert sideways_scroll(page) > 0 and [name for name, _ in serious_findings(page)] == ["color-contrast"]
