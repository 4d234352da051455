"""Where histobench keeps what it can make or download again."""

import os
from pathlib import Path

import platformdirs


def cache_folder(kind: str) -> Path:
    root = os.environ.get("HISTOBENCH_CACHE") or platformdirs.user_cache_path("histobench")
    return Path(root).expanduser().absolute() / kind
