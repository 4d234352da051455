import numpy as np
import pytest
from PIL import Image

import histobench
from histobench.inference.inputs import images_in
from histobench.labels.image_table import labelled_images
from histobench.review.images import read_image_table


def test_every_command_takes_the_file_that_the_file_column_names(tmp_path, write_pyramid):
    for name, side, mpp in [("a.tif", 256, 0.25), ("b.tif", 512, 0.5)]:
        write_pyramid(tmp_path / name, np.full((side, side, 3), 120, np.uint8), mpp)
    (table := tmp_path / "images.csv").write_text("image,file\na.tif,b.tif\n")
    (points := tmp_path / "points.csv").write_text("image,x,y\na.tif,1,1\n")
    readers = [
        histobench.read_labels(points, images=table).images,
        labelled_images(table, points).images,
        images_in([table], None),
        read_image_table(table).images,
    ]
    for images in readers:
        assert images["file"].iloc[0].endswith("b.tif")
        assert images[["width", "mpp"]].iloc[0].tolist() == pytest.approx([512, 0.5])


def test_a_split_has_the_same_spellings_in_every_table(tmp_path):
    spellings = ["test", "TEST", "test.", " Testing", "Valid"]
    for n in range(5):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(tmp_path / f"{n}.png")
    rows = "".join(f"{n}.png,{split},x,0.5\n" for n, split in enumerate(spellings))
    for name, header in [("images", "image,split,other,b"), ("patches", "path,split,label,b")]:
        (tmp_path / f"{name}.csv").write_text(f"{header}\n{rows}")
    (tmp_path / "scores.csv").write_text(f"id,split,label,prob_y\n{rows}")
    assert len(images_in([tmp_path / "images.csv"], "Test")) == 4
    assert histobench.audit_data(tmp_path / "patches.csv").splits["test"]["n"] == 4
    assert histobench.score(tmp_path / "scores.csv", split="Test").n == 4
