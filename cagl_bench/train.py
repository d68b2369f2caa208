"""`python -m cagl_bench.train`."""

import sys

from .commands.train import main

if __name__ == "__main__":
    sys.exit(main())
