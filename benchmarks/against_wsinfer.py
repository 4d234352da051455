"""`predict` against the real `wsinfer run` on our export: do they agree, and which is faster?

WSInfer lives in an environment of its own, which docs/guides/export.md sets up.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
import synthetic_slides
from comparisons.harness import Row, hardware, in_turn, show, without_our_variables

from histobench import export_model
from histobench.images.slide import Slide

GOAL, SMALL_SLIDE_GOAL, TOLERANCE = 1.5, 1.0, 1e-4
PLACE = ["minx", "miny", "width", "height"]


def offline(home: Path) -> dict[str, str]:
    """WSInfer fetches its list of models whenever it starts. It gets an empty one, and no network."""
    (home / ".wsinfer-zoo").mkdir(parents=True)
    (home / ".wsinfer-zoo/wsinfer-zoo-registry.json").write_text('{"models": {}}')
    return without_our_variables() | {"HOME": str(home), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def rate(command: list[object], out: Path, environment: dict[str, str] | None) -> float:
    """Patches a second, from the start of the process to its end."""
    shutil.rmtree(out, ignore_errors=True)
    began = time.perf_counter()
    done = subprocess.run([*map(str, command), out], env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    return len(table_in(out)) / seconds


def table_in(out: Path) -> pd.DataFrame:
    return pd.read_csv(next(out.glob("*/*.csv"))).set_index(PLACE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wsinfer", type=Path, help="its program, such as wsinfer-env/bin/wsinfer")
    parser.add_argument("--run", type=Path, help="default: ResNet18 at 96 px with the default recipe's four views")
    parser.add_argument("--slide", type=Path, help="default: a synthetic one with about 2,300 patches")
    parser.add_argument("--model-mpp", type=float, help="for a run that does not know its patches' resolution")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--variants", action="store_true", help="also our --engine torch, and their --speedup")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["HISTOBENCH_CACHE"] = Path(scratch), str(Path(scratch, "cache"))
        (folder / "in").mkdir()
        if options.slide:
            (folder / "in" / options.slide.name).symlink_to(options.slide.resolve())
        else:
            synthetic_slides.write_slide(folder / "in/synthetic.tif", 20_000, islands=1, island_tiles=18)
        run = options.run or synthetic_slides.classifier(folder)
        config, model = export_model(run, folder / "export", to="wsinfer", model_mpp=options.model_mpp).files
        ours = [sys.executable, "-m", "histobench", "predict", run, folder / "in"]
        ours += ["--model-mpp", options.model_mpp] if options.model_mpp else []
        theirs = [options.wsinfer, "--backend", "openslide", "run", "--wsi-dir", folder / "in"]
        theirs, environment = [*theirs, "--config", config, "--model-path", model], offline(folder / "home")
        commands = {"ours": ([*ours, "--out"], None), "wsinfer": ([*theirs, "--results-dir"], environment)}
        if options.variants:
            commands["torch"] = [*ours, "--engine", "torch", "--out"], None
            commands["speedup"] = [*theirs, "--speedup", "--results-dir"], environment
        sides = {name: partial(rate, command, folder / name, env) for name, (command, env) in commands.items()}
        rates = in_turn(sides, options.rounds)
        a, b = table_in(folder / "ours"), table_in(folder / "wsinfer")
        with Slide(next((folder / "in").iterdir())) as slide:
            size = slide.width, slide.height
    gaps = (a - b).dropna().abs().max(axis=1)
    boxes = gaps.index.to_frame().to_numpy()
    inside = (boxes[:, :2] + boxes[:, 2:] <= size).all(axis=1)
    gap = gaps[inside].max()
    print(f"{hardware()}\n{len(a):,} patches of ours and {len(b):,} of theirs; {len(gaps):,} are the same.")
    print(f"The {inside.sum():,} inside the slide differ by at most {gap:.1e} in probability (limit {TOLERANCE:g}).")
    if not inside.all():
        print(f"The others, which WSInfer fills with black past the edge, differ by up to {gaps[~inside].max():.1e}.")
    rows = [Row("predict", "patches/s", rates["ours"], rates["wsinfer"], SMALL_SLIDE_GOAL if options.slide else GOAL)]
    if options.variants:
        rows.append(Row("with --engine torch", "patches/s", rates["torch"], rates["wsinfer"]))
        rows.append(Row("against --speedup", "patches/s", rates["ours"], rates["speedup"]))
    sys.exit(not (show(rows) and gap <= TOLERANCE))


if __name__ == "__main__":
    main()
