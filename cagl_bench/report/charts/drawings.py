"""The Vega-Lite definition of each chart. The page, the command line and Python all draw these.

Users' names reach a chart only as data or as titles, and never as part of an expression. No expression may
use `width`, which is zero once charts are set side by side.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import altair as alt

Words = Mapping[str, Any]
LABEL_PIXELS = 14
PADDING = 10
_LIGHT = ("#0067a5", "#c44e00", "#007f5f", "#a8437f", "#8a6d00", "#5b4bc4", "#b3202c", "#00798c", "#6b4f3a", "#333a45")
_DARK = ("#63b3f5", "#ff9a52", "#4fd1a5", "#f093c8", "#e3c44d", "#aca1ff", "#ff7f86", "#57d3e6", "#cfa886", "#d7dce4")
N_COLOURS = len(_LIGHT)


def _theme(ink: str, muted: str, line: str, ground: str, grey: str, colours: tuple[str, ...]) -> dict[str, Any]:
    guide = {"labelColor": ink, "titleColor": muted, "labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": 400}
    return {
        "aria": False,  # Vega-Lite would put the axes' titles, and so users' names, into expressions
        "background": ground,
        "font": "Helvetica, Arial, sans-serif",
        "view": {"stroke": None},
        "axis": guide | {"gridColor": line, "domainColor": grey, "tickColor": grey, "labelLimit": 320},
        "axisY": {"titlePadding": 8},
        "legend": guide,
        "title": {"color": ink, "subtitleColor": muted, "subtitleFontSize": 10, "anchor": "start", "offset": 10},
        "text": {"color": ink, "fontSize": 12},
        "style": {"selected": {"stroke": ink, "strokeWidth": 1.2}},
        "range": {"category": [grey, *colours]},
    }


THEMES = {
    "light": _theme("#1c2330", "#515b6b", "#e6e9ee", "#ffffff", "#7b8594", _LIGHT),
    "dark": _theme("#e6eaf0", "#a9b3c2", "#2a313c", "#14181f", "#8a94a3", _DARK),
}
_COLOUR = alt.Color("colour:N", scale=alt.Scale(domain=list(range(-1, N_COLOURS))), legend=None)
_TIP = alt.Tooltip("tip:N")
_SELECTED: dict[str, Any] = {"shape": "diamond", "filled": True, "size": 130, "opacity": 1, "style": "selected"}


def _number(field: str) -> str:
    return f"format(datum.{field}, '.' + datum.digits + 'f')"


def _layers(data: Any, words: Words, *layers: alt.Chart) -> Any:
    title = alt.TitleParams(words["title"], subtitle=words["subtitle"])
    return alt.layer(*layers, data=data, title=title).transform_calculate(colour=f"datum.slot % {N_COLOURS}")


def _score_scale() -> alt.Scale:
    return alt.Scale(zero=False, nice=False, padding=PADDING)


def _score_axis(title: str, ticks: int, offset: int = 0) -> alt.Axis:
    """Where all scores are equal, the default format would round the only tick to a whole number."""
    return alt.Axis(title=title, tickCount=ticks, format=",.6~r", offset=offset)


def _count_axis(title: str, ticks: int) -> alt.Axis:
    """On a short axis, Vega puts ticks at halves even with `tickMinStep`."""
    return alt.Axis(
        title=title,
        tickCount=ticks,
        labelExpr="datum.value % 1 ? '' : format(datum.value, ',d')",
        tickOpacity=alt.ExprRef("datum.value % 1 ? 0 : 1"),
        grid=False,
    )


def ranking(data: Any, words: Words) -> alt.LayerChart:
    base = alt.Chart().encode(
        y=alt.Y("method:N", sort=alt.EncodingSortField("rank", "min"), axis=alt.Axis(title=None, grid=True))
    )
    x = alt.X("mean:Q", scale=_score_scale(), axis=_score_axis(words["x"], 5))
    trials = (
        base.transform_filter("isValid(datum.trial)")
        .transform_calculate(tip=f"datum.method + ', ' + datum.unit + ' ' + datum.trial + ': ' + {_number('mean')}")
        .mark_circle(size=26, opacity=0.6)
        .encode(x=x, color=_COLOUR, tooltip=_TIP)
    )
    means = base.transform_filter("isValid(datum.text)").transform_calculate(tip="datum.method + ': ' + datum.text")
    dots = means.mark_circle(size=110, opacity=1).encode(x=x, color=_COLOUR, tooltip=_TIP)
    numbers = means.mark_text(align="left", dx=8).encode(x=alt.value("width"), text="text:N")
    return _layers(data, words, trials, dots, numbers)


def _lines(data: Any, words: Words, x: alt.X) -> alt.LayerChart:
    """Each `part` of a method is a line with a band. Rows with a `trial` are the selected checkpoints."""
    y = alt.Y("mean:Q", scale=_score_scale(), axis=_score_axis(words["y"], 6))
    base = alt.Chart().encode(x=x, y=y, color=_COLOUR)
    curve = base.transform_filter("isValid(datum.part)").encode(detail=["method:N", "part:N"])
    band = curve.mark_area(opacity=0.14).encode(y="low:Q", y2="high:Q")
    dashes = alt.StrokeDash("dashed:N", scale=alt.Scale(domain=[0, 1], range=[[1, 0], [5, 3]]), legend=None)
    line = curve.transform_calculate(dashed="datum.unfinished || 0").mark_line().encode(strokeDash=dashes)
    value = f"datum.method + ', ' + datum.unit + ' ' + (datum.place || datum.x) + ': ' + {_number('mean')}"
    extremes = f"' (' + {_number('low')} + ' to ' + {_number('high')} + ' over ' + datum.trials + ' trials)'"
    tip = f"{value} + (datum.count || '') + (datum.trials > 1 ? {extremes} : '')"
    tip += " + (datum.unfinished ? ', unfinished' : '')"
    dots = curve.transform_calculate(tip=tip).mark_circle(size=20, opacity=1).encode(tooltip=_TIP)
    selected = (
        base.transform_filter("isValid(datum.trial)")
        .transform_calculate(tip=f"{value} + ', selected in trial ' + datum.trial + ' (draw ' + datum.draw + ')'")
        .mark_point(**_SELECTED)
        .encode(tooltip=_TIP)
    )
    last_points = _last_points(base)
    ends = _spaced(last_points.transform_filter("datum.x === datum.furthest"))
    link = functools.partial(ends.mark_rule, strokeDash=[1, 3], opacity=0.7)
    to_edge = link().encode(x2=alt.value("width"))
    to_label = link(x2Offset=14).encode(x=alt.value("width"), x2=alt.value("width"), y2="spaced:Q")
    labels = (
        ends.transform_calculate(label="datum.method + (datum.unfinished ? ' (unfinished)' : '')")
        .mark_text(align="left", dx=17, fontWeight="bold", style="label")
        .encode(x=alt.value("width"), y="spaced:Q", text="label:N")
    )
    # At the edge, the label of a line that ends sooner would stand where that method never ran.
    early_labels = (
        last_points.transform_filter("datum.x < datum.furthest")
        .transform_calculate(label="datum.method + (datum.unfinished ? ' (unfinished)' : '')")
        .mark_text(align="left", dx=6, dy=-8, fontWeight="bold", style="label")
        .encode(text="label:N")
    )
    return _layers(data, words, band, to_edge, to_label, line, dots, selected, labels, early_labels)


def _last_points(base: alt.Chart) -> alt.Chart:
    return (
        base.transform_joinaggregate(bottom="min(low)", top="max(high)", furthest="max(x)")
        .transform_filter("datum.part === 0")
        .transform_window(from_end="row_number()", groupby=["slot"], sort=[alt.SortField("x", "descending")])
        .transform_filter("datum.from_end === 1")
    )


def _spaced(ends: alt.Chart) -> alt.Chart:
    """Each point, with the nearest height at which its label meets no other, as `spaced`.

    Less one gap for each label beneath it, the heights must not fall. The mean of their running maximum from below
    and their running minimum from above does not.
    """
    order: list[Any] = [alt.SortField("place_in_order")]
    span = "max(datum.top - datum.bottom, pow(10, -datum.digits))"
    room = "max(datum.bottom, datum.top - (datum.n - 1) * datum.gap)"
    return (
        ends.transform_window(place_in_order="row_number()", sort=[alt.SortField("mean")])
        .transform_joinaggregate(n="count()")
        .transform_calculate(gap=f"{span} * {LABEL_PIXELS} / (max(height, 260) - {2 * PADDING})")
        .transform_calculate(level="datum.mean - (datum.place_in_order - 1) * datum.gap")
        .transform_window(up="max(level)", sort=order, frame=[None, 0])
        .transform_window(down="min(level)", sort=order, frame=[0, None])
        .transform_calculate(
            spaced=f"clamp((datum.up + datum.down) / 2, datum.bottom, {room}) + (datum.place_in_order - 1) * datum.gap"
        )
    )


def curves(data: Any, words: Words) -> alt.LayerChart:
    axis = _count_axis(words["x"], 5)
    return _lines(data, words, alt.X("x:Q", scale=alt.Scale(zero=True, nice=False, padding=6), axis=axis))


def budget(data: Any, words: Words) -> alt.LayerChart:
    axis = _count_axis(words["x"], 8)
    return _lines(data, words, alt.X("x:Q", scale=alt.Scale(zero=False, nice=False), axis=axis))


def settings(data: Any, words: Words) -> alt.LayerChart:
    order, axis = alt.EncodingSortField("x", "min"), alt.Axis(title=words["x"], labelAngle=0)
    return _lines(data, words, alt.X("place:O", sort=order, scale=alt.Scale(type="point", padding=0.1), axis=axis))


def groups(data: Any, words: Words, angle: int = -40) -> alt.LayerChart:
    base = alt.Chart().encode(
        x=alt.X("context:N", sort=alt.EncodingSortField("j", "min"), axis=alt.Axis(title=words["x"], labelAngle=angle)),
        y=alt.Y("class:N", sort=alt.EncodingSortField("i", "min"), axis=alt.Axis(title=words["y"])),
    )
    # In steps, since a gradient is fetched by the page's address, which changes with the view.
    steps = alt.Scale(type="quantize", domain=[0, 100], scheme=alt.SchemeParams("viridis", count=10))
    legend = alt.Legend(
        title="Test accuracy, %", orient="bottom", type="gradient", gradientLength=180, gradientThickness=10, offset=8
    )
    tip = (
        "datum.method + ', class ' + datum['class'] + ' in context ' + datum.context + ': ' + format(datum.mean, '.1f')"
        " + '%' + (isValid(datum.count) ? ' of ' + format(datum.count, ',') + ' examples' : '')"
    )
    squares = (
        base.transform_calculate(tip=tip)
        .mark_rect(stroke="#ffffff", strokeWidth=0.5)
        .encode(color=alt.Color("mean:Q", scale=steps, legend=legend), tooltip=_TIP)
    )
    ink = alt.condition("datum.mean < 40", alt.value("#ffffff"), alt.value("#000000"))
    values = (
        base.transform_calculate(value=_number("mean"))
        .mark_text(fontWeight="bold", dy=alt.expr("isValid(datum.count) ? -5 : 0"))
        .encode(text="value:N", color=ink)
    )
    counts = (
        base.transform_filter("isValid(datum.count)")
        .transform_calculate(size="(datum.digits || datum.count < 1000 ? 'n=' : '') + datum.count")
        .mark_text(fontSize=9, dy=8)
        .encode(text="size:N", color=ink)
    )
    return _layers(data, words, squares, values, counts)


def hparams(data: Any, words: Words, axis: str) -> alt.LayerChart:
    if axis == "category":
        x = alt.X("x:N", axis=alt.Axis(title=words["x"], labelAngle=-25))
    else:
        label = "datum.label && datum.value > 0 && datum.value < 0.001 ? format(datum.value, '~e') : datum.label"
        label = f"datum.index ? ({label}) : '0'" if axis == "log_from_zero" else label
        guide = alt.Axis(title=words["x"], format="~g", labelExpr=label, tickCount=4, grid=False)
        guide.labelOverlap, guide.labelSeparation, guide.labelFlush = "greedy", 6, False
        scale = alt.Scale(type="log") if axis.startswith("log") else alt.Scale(zero=False)
        x = alt.X("x:Q", scale=scale, axis=guide)
    tip = (
        "datum.method + ', ' + datum.unit + ' ' + (datum.x === datum.zero ? 0 : datum.x) + ': ' + "
        f"{_number('mean')} + ' (trial ' + datum.trial + ', draw ' + datum.draw + (datum.chosen ? ', selected)' : ')')"
    )
    y = alt.Y("mean:Q", scale=_score_scale(), axis=_score_axis(words["y"], 5, offset=PADDING))
    base = alt.Chart().transform_calculate(tip=tip).encode(x=x, y=y, color=_COLOUR, tooltip=_TIP)
    others = base.transform_filter("!datum.chosen").mark_circle(size=40, opacity=0.6)
    return _layers(data, words, others, base.transform_filter("datum.chosen").mark_point(**_SELECTED))


DRAWINGS: dict[str, Callable[[Any, Words], alt.LayerChart]] = {
    "ranking": ranking,
    "settings": settings,
    "curves": curves,
    "budget": budget,
    "groups": groups,
    "groups_upright": functools.partial(groups, angle=0),
    **{
        f"hparams_{axis}": functools.partial(hparams, axis=axis)
        for axis in ("linear", "log", "log_from_zero", "category")
    },
}


@functools.cache
def template(drawing: str) -> dict[str, Any]:
    """For the page, which puts in the data `rows`, and a figure's words where `@title` and the like stand."""
    words = {name: f"@{name}" for name in ("title", "subtitle", "x", "y")}
    with alt.theme.enable("none"):
        return DRAWINGS[drawing](alt.NamedData("rows"), words).to_dict(validate=False)
