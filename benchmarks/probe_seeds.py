"""Five seeds or five folds of a probe against one, each as a whole `histobench sweep` from an empty cache.

Each seed draws its own half of the labels. A seed or a fold thus fits heads and writes a report of its own.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import timm
import yaml

from histobench.demo import synthetic

LIMIT = 1.3


def sweep_seconds(data: Path, model: str, settings: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        spec = {"datasets": [str(data)], "model": model, "recipe": "probe"}
        Path(folder, "spec.yaml").write_text(yaml.safe_dump(spec | settings))
        command = [sys.executable, "-m", "histobench", "sweep", "spec.yaml", "--out", "out"]
        environment = os.environ | {"HISTOBENCH_CACHE": str(Path(folder, "cache"))}
        began = time.monotonic()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="default: 4,800 synthetic patches")
    parser.add_argument("--model", default="resnet18", help="a timm name")
    parser.add_argument("--folds", action="store_true", help="five folds, in place of five seeds")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    timm.create_model(options.model, pretrained=True)  # neither side pays for the download
    with tempfile.TemporaryDirectory() as folder:
        data = options.data.resolve() if options.data else Path(folder)
        if not options.data:
            synthetic.write_task(replace(synthetic.TASKS["synthetic-tumour"], patients=(300, 40, 60)), data, seed=0)
        seeds = [{"label_fraction": 0.5, "seeds": list(range(n))} for n in (1, 5)]
        sides, ratios = [{}, {"folds": 5}] if options.folds else seeds, []
        for _ in range(options.rounds):
            one, five = (sweep_seconds(data, options.model, settings) for settings in sides)
            ratios.append(five / one)
            print(f"one {one:.1f} s, five {five:.1f} s")
    print(f"ratio {statistics.median(ratios):.2f} (limit {LIMIT})")
    sys.exit(statistics.median(ratios) > LIMIT)


if __name__ == "__main__":
    main()
