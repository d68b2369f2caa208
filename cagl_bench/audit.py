"""`python -m cagl_bench.audit`."""

from .commands.audit import main

if __name__ == "__main__":
    raise SystemExit(main())
