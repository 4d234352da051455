"""Peak memory of `histobench data prepare` on ten times the data, with synthetic archives in the real layouts."""

import argparse
import gzip
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from histobench.datasets.tasks import get_task

LIMIT = 1.3
SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024 ** (2 if sys.platform == "darwin" else 1))
"""


def png() -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(100, 100, 3), dtype=np.uint8)).save(file, "PNG")
    return file.getvalue()


def write_pcam(folder: Path, n: int) -> None:
    for split, share in zip(("train", "valid", "test"), SHARES.values(), strict=True):
        size = int(n * share)
        for key, shape in (("x", (size, 96, 96, 3)), ("y", (size, 1, 1, 1))):
            with h5py.File(folder / "plain.h5", "w") as stored:
                stored[key] = np.resize(np.arange(2, dtype=np.uint8).repeat(np.prod(shape[1:])), shape)
            packed = gzip.open(folder / f"camelyonpatch_level_2_split_{split}_{key}.h5.gz", "wb", compresslevel=1)  # noqa: SIM115
            with (folder / "plain.h5").open("rb") as plain, packed:
                shutil.copyfileobj(plain, packed)


def write_msi(folder: Path, n: int) -> None:
    content = png()
    for site, name in enumerate(get_task("msi-stad").files):
        label = name.removesuffix(".zip").rpartition("_")[2]
        with zipfile.ZipFile(folder / name, "w") as archive:
            for i in range(n // 4):
                archive.writestr(f"{label}/blk-{i:012}-TCGA-A{site}-{i % 80:04}-01Z-00-DX1.png", content)


def write_tils(folder: Path, n: int) -> None:
    content, classes = png(), get_task("tils").classes
    with tarfile.open(folder / "TCGA-TILs.tar.gz", "w:gz", compresslevel=0) as archive:
        for site, (split, share) in enumerate(SHARES.items()):
            for i in range(int(n * share)):
                name = f"{split}/{classes[i % 2]}/TCGA-A{site}-{i % 500:04}_{i:032}.png"
                member = tarfile.TarInfo(f"TCGA-TILs/images-tcga-tils/brca/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


WRITERS = {"pcam": write_pcam, "msi-stad": write_msi, "tils": write_tils}


def peak_mib(task: str, n: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[task](Path(folder), n)
        command = [sys.executable, "-m", "histobench", "data", "prepare", task, "--from", folder, "--no-verify"]
        environment = os.environ | {"HISTOBENCH_DATA": str(Path(folder, "tasks"))}
        return float(subprocess.check_output([sys.executable, "-c", MEASURE, *command], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=4000, help="of the smaller side")
    n, ratios = parser.parse_args().patches, []
    for task in WRITERS:
        small, large = peak_mib(task, n), peak_mib(task, 10 * n)
        ratios.append(large / small)
        print(f"{task}: {small:.0f} MiB for {n:,} patches, {large:.0f} MiB for {10 * n:,}: ratio {ratios[-1]:.2f}")
    print(f"limit {LIMIT}")
    sys.exit(max(ratios) > LIMIT)


if __name__ == "__main__":
    main()
