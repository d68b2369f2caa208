"""Where sources and derived files live."""

import os
from pathlib import Path

import platformdirs


def default_data_dir() -> Path:
    return Path(os.environ.get("CAGL_DATA_DIR") or platformdirs.user_data_dir("cagl-bench")).expanduser().absolute()


def cache_dir() -> Path:
    return Path(os.environ.get("CAGL_CACHE_DIR") or platformdirs.user_cache_dir("cagl-bench")).expanduser().absolute()
