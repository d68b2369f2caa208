"""Identities and seeds derived from named parts, so that they never depend on launch order."""

import hashlib
import json
from typing import Any


def digest(*parts: Any) -> str:
    """A hash of plain JSON data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: Any) -> int:
    """A seed that depends on these values alone, and is the same in every process."""
    return int(digest(*parts), 16) >> 1
