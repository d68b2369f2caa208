"""`python -m cagl_bench.audit`."""

import sys

from .commands.audit import main

if __name__ == "__main__":
    sys.exit(main())
