"""Sheets as text, markdown and LaTeX, and tables as CSV. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tabulate import tabulate

from .sheets import Sheet

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
    **{"±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "×": r"$\times$", "→": r"$\to$"},
}


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def _grid(sheet: Sheet, style: str, escape: Callable[[str], str], bold: str) -> str:
    rows = [[bold % escape(entry.text) if entry.bold else escape(entry.text) for entry in row] for row in sheet.rows]
    return tabulate(rows, [escape(name) for name in sheet.header], tablefmt=style, disable_numparse=True)


def as_plain_text(sheet: Sheet) -> str:
    lines = [_one_line(sheet.title), sheet.caption, "", _grid(sheet, "simple", _one_line, "%s")]
    return "\n".join([*lines, *([""] if sheet.notes else []), *map(_one_line, sheet.notes)])


def escape_markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and reads better unescaped.
    text = re.sub(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], _one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(sheet: Sheet) -> str:
    parts = [f"**{escape_markdown(sheet.title)}**. {escape_markdown(sheet.caption)}"]
    parts.append(_grid(sheet, "github", escape_markdown, "**%s**"))
    return "\n\n".join([*parts, "\n".join(f"- {escape_markdown(note)}" for note in sheet.notes)]).rstrip()


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def as_latex(sheet: Sheet) -> str:
    """A float that needs the booktabs package."""
    body = [
        " & ".join(rf"\textbf{{{escape_latex(e.text)}}}" if e.bold else escape_latex(e.text) for e in row) + r" \\"
        for row in sheet.rows
    ]
    notes = r"\\ ".join(map(escape_latex, sheet.notes))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{escape_latex(sheet.title)}. {escape_latex(sheet.caption)}}}",
        rf"\begin{{tabular}}{{l{'c' * (len(sheet.header) - 1)}}}",
        r"\toprule",
        " & ".join(map(escape_latex, sheet.header)) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        *([rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}"] if notes else []),
        r"\end{table}",
    ]
    return "\n".join(lines)


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> str:
    output = io.StringIO()
    writer = csv.DictWriter(output, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: spreadsheet_safe(value) for name, value in row.items()} for row in rows)
    return output.getvalue()


def spreadsheet_safe(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return round(value, 6) if isinstance(value, float) else value


RENDERERS = {"text": as_plain_text, "markdown": as_markdown, "latex": as_latex}
