"""`python -m cagl_bench.analyze`."""

import sys

from .commands.analyze import main

if __name__ == "__main__":
    sys.exit(main())
