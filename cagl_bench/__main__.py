"""`python -m cagl_bench`."""

import sys

from .commands.listing import main

if __name__ == "__main__":
    sys.exit(main())
