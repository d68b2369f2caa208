"""Telling the user what is going on."""

import sys


def say(message: str) -> None:
    """Progress and warnings go to stderr, so that stdout holds tables alone."""
    print(message.encode(errors="backslashreplace").decode(), file=sys.stderr, flush=True)
