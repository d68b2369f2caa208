"""`python -m cagl_bench.collect_results`."""

import sys

from .commands.collect_results import main

if __name__ == "__main__":
    sys.exit(main())
