import os
import platform
import subprocess
import sys

import pytest

from histobench.training.memory import memory_limit

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")

KEPT_MIB = """
import contextlib, os, sys
from histobench.training import memory

def held():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

memory.memory_limit = lambda: int(sys.argv[1])
before = held()
with memory.owning_the_process() if sys.argv[2] == "command" else contextlib.nullcontext(), memory.reusing_memory():
    bytearray(200 << 20)
    print(held() - before)
bytearray(200 << 20)
print(held() - before)
"""


@pytest.mark.parametrize(
    ("limit", "environment", "caller", "kept"),
    [
        (2**50, {}, "command", 200),
        (2**50, {}, "library", 0),
        (2**20, {}, "command", 0),
        (2**50, {"MALLOC_TRIM_THRESHOLD_": "0"}, "command", 0),
    ],
)
def test_large_blocks_are_kept_only_where_there_is_room_and_only_meanwhile(limit, environment, caller, kept):
    printed = subprocess.check_output(
        [sys.executable, "-c", KEPT_MIB, str(limit), caller], env=os.environ | environment
    )
    assert [int(mib) for mib in printed.split()] == pytest.approx([kept, 0], abs=10)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": "4096"}),
        ("3:cpu:/\n2:memory:/job", {"memory/job/memory.limit_in_bytes": "4096"}),
    ],
)
def test_a_containers_or_a_jobs_memory_limit_is_found(tmp_path, groups, files):
    assert memory_limit(tmp_path) > 2**28
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_limit(tmp_path) == 4096
