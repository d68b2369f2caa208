"""`python -m cagl_bench`, which is `cagl list`."""

from .commands.list import main

if __name__ == "__main__":
    raise SystemExit(main())
