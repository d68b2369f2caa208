"""`python -m cagl_bench.analyze`."""

from .commands.analyze import main

if __name__ == "__main__":
    raise SystemExit(main())
