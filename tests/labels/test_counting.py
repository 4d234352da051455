import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

from histobench import InputError, compare_labels, count_cells, read_labels, score_detections

M = "mitosis"


def image(name="i", width=4000, height=4000, mpp=1.0, **facts):
    return {"image": name, "width": width, "height": height, "mpp": mpp, **facts}


def cluster(n, name="i", x=100, score=None):
    return [(name, x + k, 100, M, score) for k in range(n)]


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def outline(*rings, label=None, **properties):
    properties |= {"classification": {"name": label}} if label else {}
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}, "properties": properties}


@pytest.mark.parametrize(("n", "score"), [(0, 1), (7, 1), (8, 2), (14, 2), (15, 3)])
def test_the_score_is_of_the_fullest_2_mm2(made, n, score):
    far = [("i", 3900, y, M) for y in (0, 2000, 4000)]
    result = count_cells(made(*cluster(n), *far, ("i", 99, 99, "hard-negative"), images=[image()]))
    found = result.images["i"]
    assert (found.count, found.area_mm2, found.density_per_mm2) == (n + 3, 16, (n + 3) / 16)
    assert (found.hot_spot.count, found.hot_spot.area_mm2, found.score) == (max(n, 1), pytest.approx(2), score)
    assert result.notes == []


def test_a_narrow_image_has_a_hot_spot_of_the_full_area(made):
    row = [("i", x, 250, M) for x in range(0, 8001, 500)]
    spot = count_cells(made(*row, images=[image(width=8000, height=500)])).images["i"].hot_spot
    assert (spot.count, spot.width_px, spot.height_px, spot.area_mm2) == (9, 4000, 500, pytest.approx(2))


@pytest.mark.parametrize(
    ("facts", "area", "note"),
    [
        ({"width": 2000, "height": 250}, 0.5, "less than 2 mm2, down to 0.5"),
        ({"width": None}, None, "unknown, with no size"),
        ({"mpp": None}, None, "unknown, with no mpp"),
    ],
)
def test_a_count_is_never_scaled_up(made, facts, area, note):
    result = count_cells(made(*cluster(7), images=[image(**facts)]))
    assert (result.images["i"].area_mm2, result.images["i"].score) == (area, 1)
    assert note in result.notes[0]


def test_own_cut_offs_a_threshold_and_cases(made, tmp_path):
    points = [*cluster(5, "a", score=0.9), *cluster(9, "a", 200, 0.5), *cluster(2, "b", score=0.9)]
    cells = made(*points, images=[image(name, case="P") for name in "abc"])
    result = count_cells(cells, tmp_path / "counts.csv", cut_offs=[2, 4, 6], area_mm2=1, threshold=0.5)
    assert pd.read_csv(tmp_path / "counts.csv")[["count", "score"]].to_numpy().tolist() == [[5, 3], [2, 2], [0, 1]]
    assert result.cases == {"P": {"count": 7, "score": 3}}
    assert "no `threshold`" in count_cells(cells).notes[0]


def test_other_cells_get_no_mitotic_score(made):
    found = count_cells(made(("i", 1, 1, "lymphocyte"), images=[image()])).images["i"]
    assert (found.count, found.score) == (1, None)


@pytest.mark.parametrize(
    "flags", ["--cut-offs 15,8", "--cut-offs 8.5", "--cut-offs 0", "--area-mm2 1", "--region-class a"]
)
def test_a_scale_that_makes_no_sense_is_refused(cli, write, flags):
    outcome = cli("labels", "count", write("a.csv", "image,x,y\ni,1,1\n"), *flags.split())
    assert outcome.status == 2 and ("--cut-offs" in outcome.err or "--regions" in outcome.err)


def test_a_detector_that_found_nothing_has_counts_of_0(cli, write):
    images = write("images.csv", "image,width,height,mpp\na,4000,4000,0.5\n")
    found = cli("labels", "count", write("a.csv", "image,x,y,score\n"), "--images", images, "--json").json["images"]
    assert [found["a"][key] for key in ("count", "area_mm2", "score")] == [0, 4, 1]


def test_a_magnification_is_no_mpp(cli, write):
    assert "micrometres per pixel" in cli("labels", "count", write("a.csv", "image,x,y\ni,1,1\n"), "--mpp", 40).err


def test_regions_with_holes_overlaps_and_classes(made, write):
    features = [
        outline(ring(0, 0, 1000, 1000), ring(400, 400, 600, 600), label="Tumor"),
        outline(ring(900, 0, 1500, 1000), label="Tumor"),
        outline(ring(0, 0, 100, 100), label="Ignore*"),
        outline(ring(3000, 3000, 3500, 3500), label="Stroma"),
        outline(ring(2000, 2000, 2020, 2020), objectType="detection"),
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [2010, 2010]}},
    ]
    regions = write("export.geojson", {"type": "FeatureCollection", "features": features})
    at = [(200, 200), (500, 500), (950, 500), (1500, 1000), (50, 50), (3200, 3200), (2010, 2010)]
    cells = made(*[("i", x, y, M) for x, y in at], images=[image(bounds_x=0, bounds_y=0)])
    tumour = count_cells(cells, regions=regions, region_classes=["tumor"]).images["i"]
    assert (tumour.count, tumour.area_mm2) == (3, pytest.approx(1.5 - 0.04 - 0.01))
    every = count_cells(cells, regions=regions)
    assert (every.images["i"].hot_spot.count, every.images["i"].area_mm2) == (4, pytest.approx(1.45 + 0.25))
    assert any("2 Tumor, 1 Stroma" in note for note in every.notes)


@given(st.integers(0, 10_000))
def test_the_count_inside_an_outline_is_that_of_matplotlib(tmp_path_factory, made, seed):
    rng = np.random.default_rng(seed)
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    corners = 2000 + rng.uniform(200, 1900, (12, 1)) * np.column_stack([np.cos(turns), np.sin(turns)])
    file = tmp_path_factory.getbasetemp() / "star.geojson"
    file.write_text(json.dumps([outline(corners.tolist())]))
    xy = rng.uniform(0, 4000, (60, 2))
    found = count_cells(made(*[("i", x, y, M) for x, y in xy], images=[image()]), regions=file).images["i"]
    assert found.count == Outline(corners).contains_points(xy).sum()
    assert found.hot_spot.area_mm2 <= found.area_mm2 + 1e-9


def test_outlines_start_at_the_bounds_of_a_slide(write, write_leica, cli, tmp_path):
    (tmp_path / "slides").mkdir()
    for name in "ab":
        write_leica(tmp_path / "slides" / f"{name}.scn", np.zeros((256, 256, 3), np.uint8), 0.5, (1000, 500))
    labels = write("cells.csv", "image,x,y\na.scn,1050,550\na.scn,1060,560\na.scn,50,50\nb.scn,1050,550\n")
    write("regions/a.geojson", outline(ring(0, 0, 100, 100)))
    flags = ["--images", tmp_path / "slides", "--regions", tmp_path / "regions", "--json"]
    found = cli("labels", "count", labels, *flags).json
    assert list(found["images"]) == ["a.scn"] and any("no outline (b.scn)" in note for note in found["notes"])
    assert (found["images"]["a.scn"]["count"], found["images"]["a.scn"]["area_mm2"]) == (2, pytest.approx(0.0025))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "holds no outlines"),
        ({"images": []}, "does not hold outlines"),
        ([outline([[0, 0], [1, "a"], [2, 2]])], "does not hold outlines"),
        ([outline(ring(5000, 0, 6000, 10))], "No part of the outlines"),
        ([outline(ring(0, 0, 9, 9), metadata={"image": "other"})], "has outlines of other"),
    ],
)
def test_outlines_that_cannot_be_used_are_refused(made, write, content, message):
    with pytest.raises(InputError, match=message):
        count_cells(made(*cluster(1), images=[image()]), regions=write("r.geojson", content))


def test_the_changes_of_score_and_the_cases_that_differ_most(made):
    images = [image(name) for name in "abcd"]
    a, b = (
        made(*(p for name, n in zip("abcd", counts, strict=True) for p in cluster(n, name, score=0.9)), images=images)
        for counts in ([7, 20, 3, 1], [8, 2, 7, 1])
    )
    for changes in (compare_labels(a, b, radius_px=1), score_detections(b, a, radius_px=1, threshold=0.5)):
        changes = changes.mitotic_score
        assert (changes.n, changes.changed, changes.higher, changes.lower) == (4, 2, 1, 1)
        assert changes.differ_most["case"].tolist() == ["b", "a", "c"]
        assert changes.confusion == [[2, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert score_detections(b, a, radius_px=1, threshold=0.9).mitotic_score.per_case["count_b"].sum() == 0


def test_scores_are_compared_only_where_they_mean_something(made):
    cells = made(*cluster(9))
    assert compare_labels(cells, cells, radius_px=1).mitotic_score is None
    assert "no mpp" in compare_labels(cells, cells, radius_px=1, cut_offs=[8]).mitotic_score.notes[0]


def test_the_augmented_labels_change_12_of_50_scores_in_tupac16(real_data):
    files = ("TUPAC_stitched.sqlite", "TUPAC_alternativeLabels_augmented_training.sqlite")
    sets = [read_labels(real_data / "tupac16" / file, mpp=0.25) for file in files]
    sets = [labels.on_images(f"{case}.tif" for case in range(24, 74)) for labels in sets]
    changes = compare_labels(*sets, radius_px=25).mitotic_score
    assert (changes.n, changes.changed, changes.higher, changes.lower, changes.notes) == (50, 12, 10, 2, [])
    assert count_cells(sets[0]).table["score"].tolist() == changes.per_case["score_a"].tolist()
