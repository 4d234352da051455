import numpy as np
import tifffile
from PIL import Image

from histobench import detect_cells
from histobench.stats.matching import match_points


def test_cells_are_found_where_they_are_in_pixels_that_are_not_square(detector, cells, tmp_path):
    image = Image.open(cells / "case-11.png")
    oblong = np.asarray(image.resize((image.width * 2, image.height), Image.Resampling.BICUBIC))
    tifffile.imwrite(tmp_path / "a.tif", oblong, resolution=(40_000, 20_000), resolutionunit="centimeter")
    plain = detect_cells(detector.path, cells / "case-11.png", tmp_path / "plain", mpp=0.5, engine="torch")
    found = detect_cells(detector.path, tmp_path / "a.tif", tmp_path / "oblong", engine="torch")
    assert len(match_points(found.cells.xy / (2, 1), plain.cells.xy, 2)) >= 0.8 * len(plain.cells.xy) > 0
    assert any("0.25 by 0.5 um" in note for note in found.notes)
