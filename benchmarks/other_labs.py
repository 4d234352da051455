"""Does a detector that was trained on mitos14 hold in other labs, and does it say when it does not?

scanners: recall on ami-br's crops, which have a mitosis at the centre, beside the false positives on mitos14's
validation cases, so that a lower threshold cannot pass for progress. Every other patient of each site is for tuning,
and the rest are for reporting.
shifts: recall on changed copies of the surroundings of mitos14's mitoses, beside the warning on the changed frames.
views: the scores with the second stage and its views round the likely candidates only, and round every local maximum
above 0.05. Without a second stage, the latter is every view everywhere.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import histobench
from histobench.detect.inference import as_detections, in_picture
from histobench.detect.pictures import Picture
from histobench.detect.predict import quickest_network
from histobench.detect.run import DetectorRun
from histobench.detect.storage import load_detector
from histobench.images.shifts import blur, brighten, restain, zoom
from histobench.runs.detector import scored
from histobench.stats.intervals import share

RADIUS_UM, AMI_BR_MPP, AROUND_PX = 7.5, 0.25, 254
MOST_F1_LOST = 0.01
NO_SCORES = {"above": 0, "near": 0}
SHIFTS = {
    "none": lambda pixels: pixels,
    "stains x 0.5": lambda pixels: (255 * (pixels / 255) ** 0.5).astype(np.uint8),
    "stains x 0.25": lambda pixels: (255 * (pixels / 255) ** 0.25).astype(np.uint8),
    "haematoxylin x 0.5, eosin x 2": lambda pixels: restain(pixels, 0.5),
    "haematoxylin x 2, eosin x 0.5": lambda pixels: restain(pixels, 2),
    "brightness x 0.5": lambda pixels: brighten(pixels, 0.5),
    "blur of 2 px": lambda pixels: blur(pixels, 2),
    "blur of 4 px": lambda pixels: blur(pixels, 4),
    "scale x 0.5": lambda pixels: zoom(pixels, 0.5),
    "scale x 2": lambda pixels: zoom(pixels, 2),
}


def score_at_centre(run: DetectorRun, crops: list, mpp: float) -> np.ndarray:
    """The highest score within the radius of each crop's centre. Each crop is run as an image of its own."""
    found, centre = run.predict(crops, mpp=mpp, threshold=0.01), np.array(np.shape(crops[0])[1::-1]) / 2
    near = found[np.linalg.norm(found[["x", "y"]] - centre, axis=1) * mpp <= RADIUS_UM]
    return near.groupby("image")["score"].max().reindex(map(str, range(len(crops))), fill_value=0).to_numpy()


def scanners(run: DetectorRun, options: argparse.Namespace) -> None:
    rows = pd.read_csv(options.data / "ami-br/patches.csv")
    for_tuning = rows.groupby("site")["patient"].rank(method="dense") % 2 == 1
    rows = rows[for_tuning == options.tuning].sample(frac=1, random_state=0).groupby("scanner").head(options.crops)
    crops = [Image.open(options.data / "ami-br" / path).convert("RGB") for path in rows["path"]]
    rows = rows.assign(found=score_at_centre(run, crops, AMI_BR_MPP) > run.threshold)
    print(f"Threshold {run.threshold}. Validation: {run.val.tp} hits, {run.val.fp} false, {run.val.fn} missed.")
    for name, own in [*rows.groupby("scanner"), ("All", rows)]:
        by_patient = own.groupby("patient")["found"].agg(["sum", "size"]).to_numpy().T
        print(f"  {name}: recall {share(*by_patient).estimate()} of {len(own)}, {by_patient.shape[1]} patients")


def shifts(run: DetectorRun, options: argparse.Namespace) -> None:
    split, trained = "val" if options.tuning else "test", load_detector(run.path)
    cells, changed = run.cells(split), options.out / "changed.bmp"
    mpp, half = cells.images["mpp"].iloc[0], AROUND_PX // 2
    frames = {name: np.asarray(Image.open(options.data / "mitos14" / name)) for name in cells.images.index}
    padded = {name: np.pad(frame, ((half, half), (half, half), (0, 0)), "symmetric") for name, frame in frames.items()}
    places = cells.points[["image", "x", "y"]].astype({"x": int, "y": int}).itertuples(index=False)
    around = [padded[name][y : y + AROUND_PX, x : x + AROUND_PX] for name, x, y in places]
    network = quickest_network(trained, "auto", "auto")
    options.out.mkdir(parents=True, exist_ok=True)
    for shift, apply in SHIFTS.items():
        recall = np.mean(score_at_centre(run, [apply(crop) for crop in around], mpp) > run.threshold)
        signs = {}
        for name, frame in frames.items():
            Image.fromarray(apply(frame)).save(changed)
            picture = Picture(changed, mpp, trained.model.config)
            signs[name] = trained.familiar.signs(picture, in_picture(trained.model, picture, network=network)["score"])
        unlike = sum(bool(trained.familiar.warnings({name: one | NO_SCORES})) for name, one in signs.items())
        low = trained.familiar.warnings({name: {key: one[key] for key in NO_SCORES} for name, one in signs.items()})
        warned = f"{unlike} of {len(frames)} frames look unfamiliar; {'a' if low else 'no'} warning of low scores"
        print(f"  {shift}: recall {recall:.2f} of {len(around)}; {warned}", flush=True)


def views(run: DetectorRun, options: argparse.Namespace) -> None:
    split = "val" if options.tuning else "test"
    cells, lowest = run.cells(split), 0.05 if load_detector(run.path).model.config.second_stage else 0
    model = load_detector(run.path, views_above=lowest).model
    tables = {
        name: in_picture(model, Picture(options.data / "mitos14" / name, mpp, model.config))
        for name, mpp in cells.images["mpp"].items()
    }
    everywhere = scored(as_detections(tables, cells.images, "mitosis"), cells, run.distance, threshold=run.threshold)
    for name, scores in {"round candidates": run.scores[split], "everywhere": everywhere}.items():
        print(f"  Views {name}: F1 {scores.f1}, {scores.tp} hits, {scores.fp} false, AP {scores.table[0].ap}")
    if run.scores[split].f1.value < everywhere.f1.value - MOST_F1_LOST:
        sys.exit(f"Looking again only at likely candidates loses more than {MOST_F1_LOST} of F1.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scanners, shifts, views)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, help="A detector that was trained on mitos14.")
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. By default, all.")
    parser.add_argument("--data", type=Path, required=True, help="The folder with mitos14 and ami-br.")
    parser.add_argument("--out", type=Path, default=Path("build/other-labs"), help="A folder for changed frames.")
    parser.add_argument("--crops", type=int, default=100, help="How many crops of each scanner.")
    parser.add_argument("--tuning", action="store_true", help="Use the patients and cases that are for tuning.")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](histobench.open_run(options.run), options)
