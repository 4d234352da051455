import shutil
from itertools import combinations

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from histobench import stitch_tiles
from histobench.images.slide import Slide
from histobench.images.stitching import stitch as run
from histobench.images.stitching.layout import GAP_PX


def tissue(width, height, seed=0):
    """Synthetic texture, with detail at the scales of chromatin and of nuclei."""
    noise = np.random.default_rng(seed).normal(size=(2, height, width)).astype(np.float32)
    shade = 90 * ndimage.gaussian_filter(noise[0], 1.5) + 300 * ndimage.gaussian_filter(noise[1], 6)
    return np.clip(shade[..., None] + (170, 110, 160), 0, 254).astype(np.uint8)


def cut(folder, pixels, corners, size, suffix=".png", seed=0):
    """Save tiles under shuffled names, and return each name's corner."""
    folder.mkdir(exist_ok=True)
    names = [f"t{seed}-{n}{suffix}" for n in np.random.default_rng(seed).permutation(len(corners))]
    for name, (x, y) in zip(names, corners, strict=True):
        Image.fromarray(pixels[y : y + size[1], x : x + size[0]]).save(folder / name, quality=85, compress_level=1)
    return dict(zip(names, corners, strict=True))


def relative(corners, names=None):
    at = np.array([corners[name] for name in sorted(names or corners)])
    return (at - at.min(axis=0)).tolist()


def assert_placed(result, *truths):
    assert sorted(result.groups) == sorted(sorted(truth) for truth in truths)
    for truth in truths:
        assert relative(result.tiles, truth) == relative(truth)


def frame(real_data, name):
    return np.array(Image.open(real_data / "mitos14" / "images" / f"{name}.jpg"))


def test_real_flanking_tiles_under_shuffled_names_with_strangers(real_data, tmp_path, cli):
    (folder := tmp_path / "tiles").mkdir()
    frames = [f"{name}{part}" for name in ("H14_02A", "H05_00C") for part in "abcd"] + ["H14_04Ab", "H05_01Bb"]
    names = [f"{n}.jpg" for n in np.random.default_rng(0).permutation(10)]
    for source, name in zip(frames, names, strict=True):
        shutil.copy(real_data / "mitos14" / "images" / f"{source}.jpg", folder / name)
    result = cli("data", "stitch", folder, "--out", tmp_path / "case.tif", "--json").json
    for four in (names[:4], names[4:8]):
        width, height = Image.open(folder / four[0]).size
        truth = dict(zip(four, [(0, 0), (width, 0), (0, height), (width, height)], strict=True))
        assert relative(result["tiles"], four) == relative(truth)
        assert sorted(four) in result["groups"]
    assert result["set_apart"] == sorted(names[8:])
    for one, other in combinations(names, 2):
        if not any(one in group and other in group for group in result["groups"]):
            between = np.abs(np.subtract(result["tiles"][one], result["tiles"][other])) - (1662, 1485)
            assert between.max() >= GAP_PX


def test_real_overlapping_tiles_with_a_stranger(real_data, tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for source, name in [("P0_00", "c"), ("P0_01", "a"), ("P0_02", "d")]:
        shutil.copy(real_data / "overlapping-tiles" / f"{source}.png", folder / f"{name}.png")
    cut(folder, frame(real_data, "H03_00Ad"), [(0, 0)], (1024, 1024))
    result = stitch_tiles(folder, tmp_path / "out.tif")
    assert_placed(result, {"c.png": (0, 0), "a.png": (863, 183), "d.png": (-376, -301)})
    assert result.set_apart == ["t0-0.png"]


def test_a_real_grid_with_holes_falls_into_its_groups(real_data, tmp_path):
    cells = [(x, y) for x in range(5) for y in range(4) if x != 2 and (x, y) not in [(0, 1), (4, 2), (3, 3)]]
    corners = [(330 * x, 370 * y) for x, y in cells]
    truth = cut(tmp_path / "tiles", frame(real_data, "H04_01Aa"), corners, (330, 370), ".jpg")
    result = stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif")
    alone = [name for name, corner in truth.items() if corner == (1320, 1110)]
    left = {name: corner for name, corner in truth.items() if corner[0] < 660}
    assert_placed(result, left, {name: truth[name] for name in truth.keys() - {*left, *alone}})
    assert result.set_apart == alone


def test_white_borders_link_tiles_only_through_their_tissue(real_data, tmp_path):
    """Every tile has the same outline of tissue and the same camera pattern, so only texture can tell."""
    pattern = np.random.default_rng(0).normal(243, 1.5, (700, 800, 1)).astype(np.uint8)
    truths = []
    for seed, name in enumerate(["H03_00Ad", "H04_01Aa", "H10_02Ba"]):
        pixels = np.tile(pattern, (1, 2, 3))
        pixels[250:450, 500:1100] = frame(real_data, name)[250:450, 500:1100]
        truths.append(cut(tmp_path / "tiles", pixels, [(0, 0), (800, 0)], (800, 700), seed=seed))
    glass = cut(tmp_path / "tiles", np.tile(pattern, (1, 2, 3)), [(0, 0), (800, 0)], (800, 700), seed=9)
    result = stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif")
    assert_placed(result, *truths)
    assert result.set_apart == sorted(glass)


def test_tips_of_tissue_at_the_same_height_link_no_strangers(real_data, tmp_path):
    source = frame(real_data, "H04_01Aa")
    for seed in range(16):
        pixels = np.full((300, 200, 3), 243, np.uint8)
        pixels[130:160] = source[90 * seed : 90 * seed + 30, :200]
        cut(tmp_path / "tiles", pixels, [(0, 0)], (200, 300), seed=seed)
    assert stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif").groups == []


@pytest.mark.parametrize(
    "corner",
    [(400, 0), (0, 400), (400, 130), (-90, 400), (399, 0), (398, 0), (7, 390), (360, -20), (330, 0), (150, 211)],
)
def test_any_overlap_from_none_up_is_exact(tmp_path, corner):
    corners = [(100, 100), (100 + corner[0], 100 + corner[1])]
    truth = cut(tmp_path / "tiles", tissue(900, 900), corners, (400, 400))
    assert_placed(stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif"), truth)


def test_a_real_jittered_grid_of_overlapping_tiles_in_uneven_light(real_data, tmp_path):
    rng = np.random.default_rng(1)
    corners = [(440 * x + int(rng.integers(30)), 440 * y + int(rng.integers(30))) for x, y in np.ndindex(3, 3)]
    truth = cut(tmp_path / "tiles", frame(real_data, "H10_02Ba"), corners, (512, 512), ".jpg")
    shade = 1 - 0.25 * (np.square(np.indices((512, 512)) / 256 - 1).sum(axis=0) / 2)
    for file in (tmp_path / "tiles").iterdir():
        lit = np.array(Image.open(file)) * shade[..., None] * rng.uniform(0.8, 1) + rng.normal(0, 2, (512, 512, 1))
        Image.fromarray(lit.clip(0, 255).astype(np.uint8)).save(file, quality=85)
    assert_placed(stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif"), truth)


def test_a_scale_bar_on_every_tile_links_none(tmp_path):
    for seed in range(3):
        pixels = tissue(400, 400, seed)
        pixels[350:380, 250:380], pixels[360:370, 260:370] = 255, 0
        cut(tmp_path / "tiles", pixels, [(0, 0)], (400, 400), seed=seed)
    assert stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif").groups == []


def test_two_tiles_never_take_one_place(tmp_path):
    pixels = tissue(800, 400)
    truth = cut(tmp_path / "tiles", pixels, [(0, 0), (400, 0)], (400, 400))
    pixels[:, 400:403] += np.random.default_rng(0).integers(0, 2, (400, 3, 1), dtype=np.uint8) * np.uint8(12)
    pixels[:, 403:] = tissue(397, 400, seed=1)
    rival = cut(tmp_path / "tiles", pixels, [(400, 0)], (400, 400), seed=1)
    result = stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif")
    assert_placed(result, truth)
    assert result.set_apart == list(rival)


def test_a_tile_that_is_a_pixel_short_hides_nothing(tmp_path):
    pixels = tissue(800, 800)
    truth = cut(tmp_path / "tiles", pixels, [(400, 0), (0, 400), (400, 400)], (400, 400))
    truth |= cut(tmp_path / "tiles", pixels, [(0, 0)], (399, 400), seed=1)
    assert_placed(stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif"), truth)


@pytest.mark.parametrize("mpp", [0.227, None])
def test_the_image_is_a_lossless_pyramid_that_openslide_reads(tmp_path, mpp):
    pixels = tissue(2202, 610)
    cut(tmp_path / "tiles", pixels, [(0, 0), (734, 0), (1468, 0)], (734, 610))
    result = stitch_tiles(tmp_path / "tiles", tmp_path / "out.tif", mpp=mpp)
    with openslide.OpenSlide(result.image) as slide:
        assert slide.level_dimensions == ((2202, 610), (551, 153))
    with Slide(result.image) as slide:
        assert slide.mpp == pytest.approx(mpp)
        assert np.array_equal(slide.region(0, 0, 2202, 610), pixels)
    assert np.array_equal(tifffile.imread(result.image, key=1), Image.fromarray(pixels).reduce(4))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.offsets.csv", "out.tif", "tiles"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "07").mkdir()
    for n in (1, 2, 3):
        Image.new("RGB", (40, 30), (n, n, n)).save(tmp_path / "07" / f"0{n}.png")
    return tmp_path / "07"


def test_a_table_places_the_tiles_of_the_folders_case(folder, tmp_path):
    (table := tmp_path / "at.csv").write_text("case;tile;x;y\n6;1;0;0\n7;2;35;100\n7;1;5;100\n")
    result = stitch_tiles(folder, tmp_path / "out.tif", offsets=table)
    assert (result.tiles["01.png"], result.tiles["02.png"], result.set_apart) == ((5, 100), (35, 100), ["03.png"])
    pixels = tifffile.imread(result.image)
    assert pixels[100, [4, 5, 44, 45, 74], 0].tolist() == [255, 1, 1, 2, 2]
    again = stitch_tiles(folder, tmp_path / "again.tif", offsets=result.offsets)
    assert np.array_equal(tifffile.imread(again.image), pixels)


def test_negative_offsets_move_into_the_image(folder, tmp_path):
    (table := tmp_path / "at.csv").write_text("tile,x,y\n01.png,0,0\n02.png,-40,10\n03.png,0,30.2\n")
    result = stitch_tiles(folder, tmp_path / "out.tif", offsets=table)
    assert result.tiles == {"01.png": (40, 0), "02.png": (0, 10), "03.png": (40, 30)}
    assert "Use the new table" in result.notes[0]


def test_an_earlier_result_in_the_folder_is_no_tile(folder):
    first = stitch_tiles(folder, folder / "first.tif")
    assert stitch_tiles(folder, folder / "second.tif").tiles == first.tiles


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"out.tif": "mine"}, [], "out.tif exists"),
        ({"out.offsets.csv": "mine"}, [], "out.offsets.csv exists"),
        ({"07/04.png": "no image"}, [], "04.png: damaged"),
        ({"07/1.jpg": ""}, [], "could not tell 01.png from 1.jpg"),
        ({}, ["--mpp", "nan"], "--mpp"),
        ({}, ["--mpp", "250"], "--mpp"),
        ({}, ["--out", "out.png"], "must end in .tif"),
        ({}, ["--out", "02.tif"], "from the tile 02.png"),
        ({"file": ""}, ["--out", "file/out.tif"], "cannot be written"),
        ({"at.csv": "tile,x,y\n9,0,0"}, ["--offsets", "at.csv"], "lacks: 9"),
        ({"at.csv": "tile,x,y\n1,0,0\n01.png,5,5"}, ["--offsets", "at.csv"], "line 3: this tile is listed twice"),
        ({"at.csv": "tile,x,y\n1,0,1e9"}, ["--offsets", "at.csv"], "200,000 px"),
        ({"at.csv": "case,tile,x,y\n1,1,0,0\n2,1,0,0"}, ["--offsets", "at.csv"], "folder is named 07"),
        ({"at.csv": "tile,x,y,width,height\n1,0,0,80,60"}, ["--offsets", "at.csv"], "not 40 x 30"),
    ],
)
def test_bad_input_gets_one_error_and_changes_nothing(folder, tmp_path, monkeypatch, cli, files, options, message):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    outcome = cli("data", "stitch", "07", "--out", "out.tif", *options)
    assert outcome.status == 2 and message in outcome.err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_too_few_and_too_many_images(folder, tmp_path, monkeypatch, cli):
    assert "holds no images" in cli("data", "stitch", tmp_path, "--out", tmp_path / "out.tif").err
    monkeypatch.setattr(run, "MAX_SEARCHED_TILES", 2)
    assert "give --offsets" in cli("data", "stitch", folder, "--out", tmp_path / "out.tif").err
