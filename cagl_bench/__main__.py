"""`python -m cagl_bench` is `cagl`, but it lists the plugins unless it is given a command."""

import sys
from collections.abc import Sequence

from .commands import cagl


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    return cagl.main(words if words and words[0] in cagl.COMMANDS else ["list", *words])


if __name__ == "__main__":
    raise SystemExit(main())
