"""Text in a CSV cell that a spreadsheet will not run as a formula, and the way back."""

import re

# Text that already looks guarded is guarded again, so that the way back is never in doubt.
_NEEDS_GUARD = re.compile(r"'* *[=+\-@\t\r]")


def as_text_cell(text: str) -> str:
    return "'" + text if _NEEDS_GUARD.match(text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell
