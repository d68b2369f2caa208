"""`python -m cagl_bench.audit`, and the same as a function."""

import sys

from .auditing.run import audit_pictures as audit
from .commands.audit import main

__all__ = ["audit", "main"]

if __name__ == "__main__":
    sys.exit(main())
