"""Sheets as text, markdown and HTML, and tables as CSV. Users' names stay text in each."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tabulate import SEPARATING_LINE, tabulate

from ..sources.cells import as_text_cell
from .latex import as_latex, as_tabular
from .sheets import Sheet, SheetEntry, one_line


def _grid(sheet: Sheet, style: str, escape: Callable[[str], str], bold: str) -> list[str]:
    """The table, if the sheet has rows."""

    def cell(entry: SheetEntry) -> str:
        return " ".join([(bold if entry.bold else "%s") % escape(entry.text), *map(escape, entry.details)])

    rows, header = [list(map(cell, row)) for row in sheet.rows], list(map(escape, sheet.header))
    for position in sheet.rules[::-1] if style == "simple" else ():
        rows.insert(position, [SEPARATING_LINE])
    return [tabulate(rows, header, tablefmt=style, disable_numparse=True)] if rows else []


def as_plain_text(sheet: Sheet) -> str:
    heading, notes = ("\n".join(map(one_line, lines)) for lines in ([sheet.title, sheet.caption], sheet.notes))
    return "\n\n".join(filter(None, [heading, *_grid(sheet, "simple", one_line, "%s"), notes]))


def escape_markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and reads better unescaped.
    text = re.sub(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(sheet: Sheet) -> str:
    parts = [f"**{escape_markdown(sheet.title)}**. {escape_markdown(sheet.caption)}"]
    parts += _grid(sheet, "github", escape_markdown, "**%s**")
    return "\n\n".join([*parts, "\n".join(f"- {escape_markdown(note)}" for note in sheet.notes_with_bold)]).rstrip()


def as_html(sheet: Sheet) -> str:
    """A fragment with no style or script, for a notebook. Its classes keep MathJax from reading a name's dollars."""
    parts = [f"<p><b>{html.escape(sheet.title)}</b>. {html.escape(sheet.caption)}</p>"]
    parts += _grid(sheet, "unsafehtml", lambda text: html.escape(one_line(text)), "<b>%s</b>")
    parts += ["<ul>", *(f"<li>{html.escape(note)}</li>" for note in sheet.notes_with_bold), "</ul>"]
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> str:
    output, names = io.StringIO(), list(columns)
    lines = ([spreadsheet_safe(row.get(name)) for name in names] for row in rows)
    csv.writer(output, lineterminator="\n").writerows([names, *lines])
    return output.getvalue()


def spreadsheet_safe(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        return as_text_cell(value)
    if isinstance(value, float):  # a tiny p-value must not print as zero
        return round(value, 6) if abs(value) >= 1e-4 else float(f"{value:.3g}")
    return value


RENDERERS = {"text": as_plain_text, "markdown": as_markdown, "latex": as_latex, "tabular": as_tabular}


def printed(sheets: Iterable[Sheet], output_format: str) -> str:
    return "\n\n".join(map(RENDERERS[output_format], sheets)) + "\n"
