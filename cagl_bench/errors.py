"""Mistakes that a user can mend, and the wording they share."""

import difflib
import traceback
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input. The message names the cause and the fix; commands exit 2 with it."""


def suggestion(name: str, known: Iterable[str]) -> str:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    names = sorted({candidate.lower(): candidate for candidate in known}.values(), key=str.lower)
    choices = ", ".join(names) or "(there are none)"
    return UserError(f"unknown {kind} '{name}'.{suggestion(name, names)} Choose from: {choices}")


def describe(error: BaseException) -> str:
    """An exception in one line."""
    if isinstance(error, SystemExit):
        place = traceback.extract_tb(error.__traceback__)[-1:]
        where = "".join(f" at {frame.filename}, line {frame.lineno}" for frame in place)
        return f"sys.exit({'' if error.code is None else repr(error.code)}) was called{where}"
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}"
