"""`python -m cagl_bench.sweep`."""

from .commands.sweep import main

if __name__ == "__main__":
    raise SystemExit(main())
