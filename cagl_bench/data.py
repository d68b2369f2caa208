"""`python -m cagl_bench.data`."""

from .commands.data import main

if __name__ == "__main__":
    raise SystemExit(main())
