"""Let a training step on the CPU reuse the memory of the step before.

glibc hands large freed blocks back to the system, so each step pays again for every page of its activations. Changing
that affects the whole process, so it is done only in a process that is ours, and never in a caller's program.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # see mallopt(3)
_MIB = 1024**2
_AFTERWARDS = {_MMAP_THRESHOLD: 32 * _MIB, _TRIM_THRESHOLD: 64 * _MIB, _MMAP_MAX: 65536}  # glibc's usual values
_SMALL_BLOCKS = _AFTERWARDS | {_TRIM_THRESHOLD: 1024 * _MIB}
_ALL_BLOCKS = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
_HEADROOM = 4  # gaps between large blocks that are kept can nearly double the peak


_PROCESS_IS_OURS = ContextVar("process_is_ours", default=False)


@contextmanager
def owning_the_process() -> Iterator[None]:
    """Allow training to change the memory allocator's settings, which affect the whole process.

    This is for the command line, and for a process that runs one job of a sweep.
    """
    token = _PROCESS_IS_OURS.set(True)
    try:
        yield
    finally:
        _PROCESS_IS_OURS.reset(token)


def memory_limit(root: Path = Path("/")) -> int:
    """Return the bytes of memory in the machine, or the lower limit of a container or a Slurm job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        group = Path(line.split(":", 2)[-1].lstrip("/"))
        for level in (group, *group.parents):
            for name in (f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes"):
                file = root / "sys/fs/cgroup" / name
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)


def _peak_bytes() -> int:
    import resource  # Windows has none

    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Make glibc keep freed memory for reuse, inside `owning_the_process` and unless the user has tuned it.

    Enter this after the first step, whose peak shows whether there is room to keep the largest blocks too.
    """
    tuned = any(name.startswith("MALLOC_") and name != "MALLOC_ARENA_MAX" for name in os.environ)
    tuned |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if not _PROCESS_IS_OURS.get() or tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in (_ALL_BLOCKS if _HEADROOM * _peak_bytes() <= memory_limit() else _SMALL_BLOCKS).items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _AFTERWARDS.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


def reusing_memory_of(network: object) -> AbstractContextManager[None]:
    """Reuse memory while a trained network runs, if PyTorch runs it on the CPU. ONNX Runtime keeps its own."""
    weights = next(getattr(network, "parameters", lambda: iter(()))(), None)
    return reusing_memory() if weights is not None and weights.device.type == "cpu" else nullcontext()
