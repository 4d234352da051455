"""What a run records about the software that made it."""

import platform
from importlib.metadata import version

from histobench._version import __version__

_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "pillow", "scipy", "scikit-learn")


def library_versions() -> dict[str, str]:
    own = {"histobench": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}
