"""Training steps of `fast` on two cores, alone and beside one busy process. This needs Linux.

Exits with 1 if they take over 2.3 times as long beside it. The same is timed with OpenMP's own way of waiting.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from comparisons import our_side
from comparisons.harness import Row, Side, hardware, in_turn, show
from comparisons.processes import running

from histobench.demo import synthetic

MOST_SLOWED, TURN_S = 2.3, 3
OPENMP_SPINS = 300_000  # what GNU OpenMP does if nothing is set


def beside(busy: subprocess.Popen[bytes], side: Side) -> float:
    busy.send_signal(signal.SIGCONT)
    try:
        return side()
    finally:
        busy.send_signal(signal.SIGSTOP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of patches. Default: synthetic ones, as in the demo")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--spins", type=int, nargs="*", default=[OPENMP_SPINS], help="values of GOMP_SPINCOUNT to try")
    options = parser.parse_args()
    if given := {"OMP_WAIT_POLICY", "OMP_NUM_THREADS", "MKL_NUM_THREADS"} & set(os.environ):
        sys.exit(f"This measures histobench's own choice. Unset {' and '.join(given)}.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ["OMP_NUM_THREADS"] = "2"
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        os.environ["HISTOBENCH_CACHE"], data = str(Path(scratch, "cache")), options.data or Path(scratch, "patches")
        if not options.data:
            synthetic.write_task(synthetic.TASKS["synthetic-tumour"], data, seed=0)
        busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(busy.kill)
        busy.send_signal(signal.SIGSTOP)
        job, sides = partial(our_side.train, data=data, scratch=Path(scratch), weights="none"), {}
        variants = {"histobench": os.environ["GOMP_SPINCOUNT"]} | {f"{n:,} spins": str(n) for n in options.spins}
        for name, spins in variants.items():
            os.environ["GOMP_SPINCOUNT"] = spins
            alone = stack.enter_context(running(job, TURN_S))
            alone(0)
            sides |= {name: alone, f"{name}, shared": partial(beside, busy, alone)}
        rates = in_turn(sides, options.rounds)
    print(hardware())
    rows = [
        Row(f"{name}: alone, against shared", "patches/s", rates[name], rates[f"{name}, shared"]) for name in variants
    ]
    show(rows)
    slowed = median(rows[0].ratios)
    print(f"Beside a busy process, training takes {slowed:.2f} times as long (limit {MOST_SLOWED}).")
    sys.exit(slowed > MOST_SLOWED)


if __name__ == "__main__":
    main()
