"""`python -m cagl_bench.collect_results`."""

from .commands.collect_results import main

if __name__ == "__main__":
    raise SystemExit(main())
