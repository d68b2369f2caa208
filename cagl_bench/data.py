"""`python -m cagl_bench.data`."""

import sys

from .commands.data import main

if __name__ == "__main__":
    sys.exit(main())
