"""A sheet as LaTeX that needs only booktabs, and fits the text block of the class `article`.

Without graphicx nothing can be scaled. So the type gets smaller, and a sheet that still does not fit is set in parts.
"""

import functools
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .sheets import Sheet, one_line

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "¶": r"\P{}",
    "‖": r"$\|$",
    "◊": r"$\diamond$",
    "×": r"$\times$",
    "→": r"$\to$",
    "−": "$-$",
    "–": "--",
    "—": "---",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "≈": r"$\approx$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "`": r"\`{}",
    "’": "'",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "ε": r"$\epsilon$",
    "θ": r"$\theta$",
    "λ": r"$\lambda$",
}
_PDFLATEX_LETTERS = set("ßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ")
TEXT_WIDTH, TEXT_HEIGHT, NOTE_LETTERS = 345, 540, 75
LONGEST_LINE, LONGEST_WORD = 26, 60
_EMS = {
    **dict.fromkeys("il.,:;'![]", 0.29),
    **dict.fromkeys("fjI- ", 0.35),
    **dict.fromkeys("rst()", 0.4),
    **dict.fromkeys("cez†‡§", 0.45),
    **dict.fromkeys("0123456789ago↑↓*‖◊/", 0.51),
    **dict.fromkeys("bdhknpquvxyJS_", 0.56),
    **dict.fromkeys("wBCEFLPTZ", 0.72),
    **dict.fromkeys("mMW%&@—→", 1.0),
}
"""Widths in Computer Modern, rounded up. Other letters have 0.79."""
Line = tuple[str, int | None]
"""With the number of the sheet's row that it sets, if any."""


class Style(NamedTuple):
    size: str
    em: float
    """In points. The smaller cuts of the font are wider for their size."""
    leading: float
    gap: float
    is_stacked: bool = False
    """Whether headings are set a word to a line, and a spread beneath its mean."""


SMALL, TINY = Style("small", 9.3, 11, 4), Style("tiny", 6.9, 6, 0)
SCRIPT = Style("scriptsize", 8.0, 8, 2.5)
STYLES = SMALL, Style("footnotesize", 8.5, 9.5, 3), SCRIPT, SCRIPT._replace(gap=1, is_stacked=True)


class Box(NamedTuple):
    code: str
    width: float
    height: float


def escape_latex(text: str) -> str:
    text = re.sub(r"-(?=-)", "-\0", unicodedata.normalize("NFC", one_line(text)))  # \0 marks a ligature to break
    return "".join(map(_latex_character, text)).replace("\0", "{}")


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii() or character in _PDFLATEX_LETTERS:
        return _LATEX.get(character, character)
    # pdflatex stops at a character that it has no font for; XeLaTeX and LuaLaTeX get the character itself.
    return rf"\ifdefined\Umathchar {character}\else(U+{ord(character):04X})\fi{{}}"


def _width(text: str, style: Style) -> float:
    return style.em * sum(_EMS.get(c, 0.79) if "Umathchar" not in _latex_character(c) else 5 for c in text)


def _box(lines: Sequence[str], smaller: Sequence[str], style: Style, bold: bool = False, align: str = "c") -> Box:
    small = SCRIPT if style.em > SCRIPT.em else TINY
    codes = [rf"\textbf{{{escape_latex(line)}}}" if bold else escape_latex(line) for line in lines]
    codes += [rf"\{small.size} {escape_latex(line)}" for line in smaller]
    widths = [_width(line, style) * (1.16 if bold else 1) for line in lines] + [_width(s, small) for s in smaller]
    code = r"\\[-2pt] ".join(codes) if smaller else r"\\ ".join(codes)
    code = rf"\begin{{tabular}}[t]{{@{{}}{align}@{{}}}}{code}\end{{tabular}}" if len(codes) > 1 or smaller else code
    return Box(code, max(widths), style.leading * len(codes) - 2 * len(smaller))


def _wrapped(text: str, length: int = LONGEST_LINE) -> list[str]:
    if len(text) <= length or not text.isascii() and len(text) <= length + 6:  # marks stay beside their name
        return [text]
    return textwrap.wrap(one_line(text), length, break_on_hyphens=False) or [""]


@functools.lru_cache(2**16)  # a page sets the same names and numbers in many views
def _entry(text: str, bold: bool, remarks: tuple[str, ...], style: Style, is_name: bool) -> Box:
    details = [line for remark in remarks for line in _wrapped(remark)]
    if style.is_stacked and (spread := re.search(r" (± [\d.]+)", text)) and not is_name:
        text, details = text.replace(spread[0], "").replace(" ", ""), [spread[1].replace(" ", ""), *details]
    return _box(_wrapped(text), details, style, bold, "l" if is_name else "c")


def _heading(text: str, style: Style) -> Box:
    if not style.is_stacked:
        return _box(_wrapped(text), [], style)
    words = (line for word in re.split(r"[ _]|(?<=[a-z])(?=[A-Z][a-z]|=)", text) for line in _wrapped(word, 14))
    return _box([], list(words), style)


class _Layout:
    def __init__(self, sheet: Sheet, style: Style) -> None:
        self.sheet, self.style = sheet, style
        spans = sheet.spans or [""] * len(sheet.header)
        self.spans = [span if spans.count(span) > 1 else "" for span in spans]
        pairs = zip(sheet.header, self.spans, strict=True)
        self.header = [_heading(name[len(span) :].lstrip(), style) for name, span in pairs]
        self.rows = [
            [_entry(e.text, e.bold, tuple(e.details), style, not k) for k, e in enumerate(row)] for row in sheet.rows
        ]
        self.widths = [2 * style.gap + max(box.width for box in at) for at in zip(self.header, *self.rows, strict=True)]

    def _spanned(self, columns: Sequence[int]) -> list[tuple[str, list[int]]]:
        return [(span, list(members)) for span, members in itertools.groupby(columns, self.spans.__getitem__)]

    def _fits(self, columns: Sequence[int]) -> bool:
        return (
            sum(
                max(sum(self.widths[k] for k in members), _heading(span, self.style).width + 2 * self.style.gap)
                for span, members in self._spanned([0, *columns])
            )
            <= TEXT_WIDTH
        )

    def column_parts(self) -> list[list[int]]:
        """Each repeats the names. Columns under one heading stay together if they can."""
        parts: list[list[int]] = [[]]
        for span, members in self._spanned(range(1, len(self.header))):
            for block in [members] if span and self._fits(members) else [[k] for k in members]:
                if parts[-1] and not self._fits(parts[-1] + block):
                    parts.append([])
                parts[-1] += block
        return [[0, *part] for part in parts]

    def height(self, rows: Sequence[int]) -> float:
        lines = (self.header, [_heading(span, self.style) for span in self.spans], *(self.rows[k] for k in rows))
        return 20 + 5 * len(self.sheet.rules) + sum(max(box.height for box in line) for line in lines)

    def row_parts(self, room: float) -> list[list[int]]:
        parts: list[list[int]] = [[]]
        left = full = room - self.height([])
        for number, row in enumerate(self.rows):
            height = max(box.height for box in row)
            if parts[-1] and height > left:
                parts.append([])
                left = full
            parts[-1].append(number)
            left -= height
        return parts

    def tabular(self, rows: Sequence[int], columns: Sequence[int]) -> Iterator[Line]:
        lines, first = [rf"\begin{{tabular}}{{l{'c' * (len(columns) - 1)}}}", r"\toprule"], 1
        if any(self.spans[k] for k in columns):
            upper, rules = [], ""
            for span, members in self._spanned(columns):
                upper.append(rf"\multicolumn{{{len(members)}}}{{c}}{{{span and _heading(span, self.style).code}}}")
                rules += rf"\cmidrule(lr){{{first}-{first + len(members) - 1}}}" if span else ""
                first += len(members)
            lines += [" & ".join(upper) + r" \\", rules]
        lines += [" & ".join(self.header[k].code for k in columns) + r" \\", r"\midrule"]
        yield from ((line, None) for line in lines)
        for row in rows:
            if row in self.sheet.rules and row != rows[0]:
                yield r"\midrule", None
            yield " & ".join(self.rows[row][k].code for k in columns) + r" \\", row
        yield from ((r"\bottomrule", None), (r"\end{tabular}", None))


@functools.lru_cache(2**12)
def _prose(text: str) -> str:
    """A long word, such as a path, may break."""
    words = (textwrap.wrap(word, LONGEST_WORD) for word in one_line(text).split(" "))
    return " ".join(r"\allowbreak{}".join(map(escape_latex, pieces)) for pieces in words)


def _fewest_parts(sheet: Sheet, room: float) -> tuple[_Layout, list[tuple[list[int], list[int]]]]:
    """In the largest type that needs no more. Each part has its columns and its rows."""
    tried = []
    for layout in (_Layout(sheet, style) for style in STYLES):
        tried.append((layout, list(itertools.product(layout.column_parts(), layout.row_parts(room)))))
        if len(tried[-1][1]) == 1:
            break
    return min(tried, key=lambda one: len(one[1]))


def latex_lines(sheet: Sheet) -> list[Line]:
    if not sheet.rows:
        return [(f"% {one_line(sheet.title)}. {one_line(sheet.caption)}", None)]
    caption, notes = f"{sheet.title}. {sheet.caption}", sheet.notes_with_bold
    printed = notes if sheet.key is None else [" ".join([*notes[: len(notes) - len(sheet.notes)], *sheet.key])]
    room = TEXT_HEIGHT - 15 - 12 * (len(caption) // (NOTE_LETTERS - 10) + 1)
    layout, parts = _fewest_parts(sheet, room)
    size = rf"\centering\{layout.style.size}\setlength{{\tabcolsep}}{{{layout.style.gap:g}pt}}"
    label = rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', sheet.label).strip('-')}}}" if sheet.label else ""
    lines: list[Line] = []
    for number, (columns, rows) in enumerate(parts):
        heading = (
            rf"\caption{{{_prose(sheet.title)}, continued.}}" if number else rf"\caption{{{_prose(caption)}}}{label}"
        )
        lines += [(text, None) for text in (r"\begin{table}[htbp]\sloppy", size, heading + r"\smallskip")]
        lines += [*layout.tabular(rows, columns), (r"\end{table}", None)]
    if text := r"\\ ".join(map(_prose, filter(None, printed))):
        height = sum(9.5 * (len(note) // NOTE_LETTERS + 1) for note in printed)
        box = rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {text}}}"
        if layout.height(parts[-1][1]) + height <= room:
            lines.insert(-1, (box, None))
        elif height <= TEXT_HEIGHT:  # floats keep their order, so the notes still follow their table
            lines.append((rf"\begin{{table}}[htbp]{box}\end{{table}}", None))
        else:  # a float cannot run over a page
            lines.append((rf"{{\par\footnotesize\raggedright {text}\par}}", None))
    return lines + [(f"% {escape_latex(note)}", None) for note in sheet.notes if note not in (sheet.key or notes)]


def as_latex(sheet: Sheet) -> str:
    return "\n".join(text for text, _ in latex_lines(sheet))


def as_tabular(sheet: Sheet) -> str:
    """In one piece, for a float of the user's own. The caption and the notes follow as comments."""
    body = _Layout(sheet, SMALL).tabular(range(len(sheet.rows)), range(len(sheet.header))) if sheet.rows else ()
    remarks = (f"{sheet.title}. {sheet.caption}", *sheet.notes_with_bold)
    return "\n".join([*(text for text, _ in body), *(f"% {escape_latex(remark)}" for remark in remarks)])
