"""`python -m cagl_bench.train`."""

from .commands.train import main

if __name__ == "__main__":
    raise SystemExit(main())
