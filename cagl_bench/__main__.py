"""`python -m cagl_bench`, which is `cagl list`."""

import sys

from .commands.list import main

if __name__ == "__main__":
    sys.exit(main())
