import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("given", "spins"), [({}, 2000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)]
)
def test_pytorchs_threads_spin_briefly_unless_the_user_says_otherwise(given, spins):
    """OpenMP itself says how long, when it is loaded."""
    if not (library := next(Path(find_spec("torch").origin).parent.glob("lib/libgomp*"), None)):
        pytest.skip("needs a PyTorch with GNU OpenMP")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command = [sys.executable, "-c", "import ctypes, sys, histobench.cli; ctypes.CDLL(sys.argv[1])", library]
    said = subprocess.run(command, env=clean | given | {"OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True, text=True)
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", said.stderr) == [str(spins)]
