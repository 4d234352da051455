"""histobench beside the tools that it replaces. Exits with 1 if a ratio misses its goal."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from comparisons import NAMES
from comparisons.harness import Options, hardware, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all")
    usual = os.environ.get("HISTOBENCH_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--data", type=Path, default=usual, help="the folder that holds pcam/; default: the tests'")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    if unknown := set(asked.names) - set(NAMES):
        parser.error(f"there is no comparison {', '.join(sorted(unknown))}")
    if asked.rounds < 1:
        parser.error("--rounds must be 1 or more")
    print(f"{hardware()}\nMedians of {asked.rounds} rounds, with the lowest and highest ratio.")
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HISTOBENCH_CACHE"] = str(Path(scratch, "cache"))
        options = Options(asked.data.resolve(), asked.rounds, Path(scratch))
        for name in asked.names or NAMES:
            print(name, flush=True)
            met &= show(importlib.import_module(f"comparisons.{name}").compare(options))
    sys.exit(not met)


if __name__ == "__main__":
    main()
