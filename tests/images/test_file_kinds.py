"""Images and slides as cameras, scanners and converters write them."""

import struct
import zlib

import imagecodecs
import numpy as np
import openslide
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageOps
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from histobench import InputError, predict, read_labels
from histobench.images.rgb import read_rgb, size_of
from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue
from histobench.inference.inputs import images_in

PIXELS = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
PLANES = np.moveaxis(PIXELS, 2, 0)
TWELVE_BIT = np.full((40, 48, 3), (3200, 1600, 2400), np.uint16)


def png_with_depth(path, values, bits):
    data, chunk = imagecodecs.png_encode(values), b"sBIT" + bytes([bits] * 3)
    path.write_bytes(data[:33] + struct.pack(">I", 3) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.png", lambda path: png_with_depth(path, TWELVE_BIT, 12)),
        ("shifted.png", lambda path: png_with_depth(path, TWELVE_BIT * 16, 12)),
        ("a.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT, extratags=[(281, "H", 3, (4095,) * 3, False)])),
        ("signed.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT, extratags=[(341, "H", 1, 4095, False)])),
        ("packed.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT, bitspersample=12)),
        ("a.ome.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT, metadata={"SignificantBits": 12})),
        ("b.ome.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT, tile=(16, 16), metadata={"SignificantBits": 12})),
        ("full.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT * 16, byteorder=">")),
        ("tiled.tif", lambda path: tifffile.imwrite(path, TWELVE_BIT * 16, tile=(16, 16))),
    ],
)
def test_values_are_scaled_by_the_bit_depth_that_the_file_states(tmp_path, caplog, name, save):
    save(tmp_path / name)
    for pixels in (np.asarray(read_rgb(tmp_path / name)), Slide(tmp_path / name).region(0, 0, 48, 40)):
        assert np.abs(pixels - np.array([200, 100, 150])).max() <= 1
    assert not caplog.text


def test_low_16_bit_values_of_no_stated_depth_get_one_warning_for_their_folder(cli, tmp_path):
    for name in ("train/a/1", "train/a/2", "train/b/3"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / f"{name}.tif", TWELVE_BIT + 300 * int(name[-1]))
    assert cli("data", "audit", tmp_path).err.count("how many of its 16 bits") == 2


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_a_viewer_shows_it(tmp_path, suffix, orientation):
    exif, file = Image.Exif(), tmp_path / f"a{suffix}"
    exif[274] = orientation
    Image.fromarray(PIXELS[:30, :40]).save(file, exif=exif)
    with file.open("rb") as stream:
        shown = ImageOps.exif_transpose(Image.open(stream))
    slide = Slide(file)
    assert size_of(file) == (slide.width, slide.height) == shown.size
    assert np.array_equal(slide.region(0, 0, *shown.size), shown)


def test_labels_on_a_turned_image_have_its_turned_size_and_a_warning(tmp_path, caplog):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "labels.csv").write_text("image,x,y\na.jpg,10,390\n")
    labels = read_labels(tmp_path / "labels.csv", images=tmp_path)
    assert (labels.images.loc["a.jpg", ["width", "height"]].tolist(), labels.notes) == ([300, 400], ())
    assert "EXIF orientation" in caplog.text


def test_marks_that_were_made_on_the_unturned_image_keep_their_place(tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    Image.fromarray(PIXELS).save(tmp_path / "half.png", exif=exif)
    assert np.array_equal(Slide(tmp_path / "half.png", turned=False).region(0, 0, 400, 300), PIXELS)
    exif[274] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(Slide(tmp_path / "a.png", turned=False).region(0, 0, 400, 300), PIXELS)
    assert np.array_equal(Slide(tmp_path / "a.png").region(0, 0, 300, 400), np.rot90(PIXELS, -1))


def ome(path, values, axes, metadata=None, **options):
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(path, values, photometric=photometric, metadata={"axes": axes} | (metadata or {}), **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "rowsperstrip": 7},
        {"tile": (128, 128), "compression": "zlib"},
        {"tile": (128, 128), "compression": "jpeg2000", "compressionargs": {"reversible": True}},
    ],
    ids=["raw", "strips", "tiles", "jpeg2000"],
)
@pytest.mark.parametrize(
    ("values", "axes", "metadata"),
    [
        (PIXELS, "YXS", None),
        (PLANES, "SYX", None),
        (PLANES, "CYX", None),
        (PLANES[::-1], "CYX", {"Channel": {"Name": ["Blue", "Green", "Red"]}}),
        (np.stack([PLANES, PLANES * 0], axis=1), "CZYX", None),
    ],
    ids=["interleaved", "planar", "pages", "blue first", "stack"],
)
def test_an_ome_tiff_gives_its_colours(tmp_path, values, axes, metadata, options):
    ome(tmp_path / "a.ome.tif", values, axes, metadata, **options)
    padded = np.pad(PIXELS, ((20, 20), (20, 20), (0, 0)), constant_values=255)
    with Slide(tmp_path / "a.ome.tif") as slide:
        assert np.array_equal(slide.region(-20, -20, 440, 340), padded)
        assert np.array_equal(slide.region(130, 141, 200, 150), PIXELS[141:291, 130:330])
    assert np.array_equal(read_rgb(tmp_path / "a.ome.tif"), PIXELS)


@pytest.mark.parametrize("axes", ["YXS", "CYX"])
@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
def test_the_levels_in_subifds_are_used(tmp_path, axes, compression):
    """Each level has a colour of its own, and a dark square at the same place."""
    options = {"tile": (128, 128), "compression": compression, "photometric": "rgb" if axes == "YXS" else "minisblack"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(PIXELS[:50, :50], photometric="rgb", metadata={"Name": "label"})
        for step, colour in {1: (200, 100, 150), 4: (100, 200, 150)}.items():
            level = np.full((1001 // step, 1203 // step, 3), colour, np.uint8)
            level[640 // step : 704 // step, 832 // step : 896 // step] = 0
            own = {"subifds": 1, "metadata": {"axes": axes, "PhysicalSizeX": 0.25}} if step == 1 else {"subfiletype": 1}
            writer.write(level if axes == "YXS" else np.moveaxis(level, 2, 0), **options, **own)
    with Slide(tmp_path / "a.ome.tif") as slide:
        assert (slide.width, slide.height, slide.mpp, slide.is_whole_slide) == (1203, 1001, 0.25, True)
        assert slide.region(40, 40, 1, 1, 2)[0, 0] == pytest.approx((200, 100, 150), abs=2)
        coarse = slide.region(600, 500, 100, 100, 4)
    assert coarse[0, 0] == pytest.approx((100, 200, 150), abs=2)
    assert ((np.argwhere(coarse[..., 1] < 100).mean(axis=0) + 0.5) * 4 + (500, 600)).tolist() == [672, 864]


def test_what_is_no_brightfield_image_is_refused_or_noted(tmp_path, caplog):
    ome(tmp_path / "five.ome.tif", np.zeros((5, 20, 20), np.uint8), "CYX")
    with pytest.raises(InputError, match="5 channels"):
        Slide(tmp_path / "five.ome.tif")
    ome(tmp_path / "three.ome.tif", PLANES, "CYX", {"Channel": {"Name": ["DAPI", "CD3", "CK"]}})
    ome(tmp_path / "stack.ome.tif", PLANES, "ZYX")
    Slide(tmp_path / "three.ome.tif"), Slide(tmp_path / "stack.ome.tif")
    assert "DAPI, CD3, CK are read as red" in caplog.text and "stack of 3 planes" in caplog.text


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tiff_with_any_byte_of_its_header_damaged_is_read_or_refused(tmp_path):
    ome(tmp_path / "a.ome.tif", PLANES[:, :20, :20], "CYX", tile=(16, 16), compression="zlib")
    whole, refused = (tmp_path / "a.ome.tif").read_bytes(), 0
    for place in range(4, 200):
        (tmp_path / "b.tif").write_bytes(whole[:place] + bytes([whole[place] ^ 0x43]) + whole[place + 1 :])
        try:
            assert Slide(tmp_path / "b.tif").region(0, 0, 8, 8).shape == (8, 8, 3)
        except InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}}),
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "µm"}, "tile": (128, 128)}),
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}, "resolution": (3000, 3000)}),
        ("a.tif", {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}),
        ("a.tif", {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "\\u00B5m"}}),
        ("a.tif", {"resolution": (101_600, 101_600), "resolutionunit": "inch"}),
        ("a.tif", {"resolution": (40_000, 39_990), "resolutionunit": "centimeter", "tile": (128, 128)}),
    ],
)
def test_the_resolution_is_found_wherever_a_tiff_states_it(tmp_path, name, options):
    tifffile.imwrite(tmp_path / name, PIXELS, **options)
    slide = Slide(tmp_path / name)
    assert (slide.mpp, slide.by_axis(2), slide.notes) == (pytest.approx(0.25), (2, 2), [])


def test_a_resolution_that_no_scanner_has_gets_a_warning_unless_another_is_given(tmp_path, write_pyramid, caplog):
    file = write_pyramid(tmp_path / "a.tif", PIXELS, 0.05)
    assert Slide(file, 0.5).notes == [] and not caplog.text
    assert Slide(file).mpp == pytest.approx(0.05)
    assert "0.05 um/px, which is not plausible" in caplog.text


def oblong(path, pixels, across_um, down_um):
    resolution = (1e4 / across_um, 1e4 / down_um)
    tifffile.imwrite(path, pixels, tile=(128, 128), resolution=resolution, resolutionunit="centimeter")
    return path


def test_each_axis_of_oblong_pixels_is_scaled_by_its_own(classifier, tmp_path):
    pixels = np.full((620, 640, 3), 243, np.uint8)
    pixels[124:496, 128:512] = (180, 100, 160)
    file = oblong(tmp_path / "s.tif", pixels, 0.25, 0.26)
    found = predict(classifier.path, file, tmp_path / "out", treat_as="slides", engine="torch").slides["s.tif"]
    table = pd.read_csv(tmp_path / "out/slides/s.tif.csv")
    assert set(zip(table["width"], table["height"], strict=True)) == {(64, 62)}  # 16 um each way
    assert sorted(set(table["miny"])) == list(range(124, 496, 62)) and len(table) == 36
    assert found["tissue_mm2"] == pytest.approx(find_tissue(Slide(file)).area_px * 0.25 * 0.26 / 1e6)
    assert Slide(file, 0.25).by_axis(2) == (2, 2)


def test_a_mirax_file_without_its_folder_is_not_its_preview(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "case 7.mrxs", "JPEG")
    for read in (Slide, read_rgb):
        with pytest.raises(InputError, match=f"the folder {tmp_path / 'case 7'},"):
            read(tmp_path / "case 7.mrxs")


@pytest.mark.parametrize("name", ["a.vsi", "a.czi"])
def test_for_vsi_and_czi_the_conversion_is_named(tmp_path, name):
    tifffile.imwrite(tmp_path / name, PIXELS, tile=(128, 128))  # a VSI file is a TIFF that holds an overview
    with pytest.raises(InputError, match=f"bioformats2raw {name}.*raw2ometiff"):
        Slide(images_in([tmp_path], None)["file"][name])


def test_an_avs_file_in_a_folder_is_a_slide(tmp_path, write_pyramid):
    write_pyramid(tmp_path / "a.avs", PIXELS, 0.25)
    assert Slide(images_in([tmp_path], None)["file"]["a.avs"]).mpp == pytest.approx(0.25)


def test_tiles_left_out_of_a_plain_tiff_give_it_no_bounds(tmp_path):
    tiles = iter([b"", b"", b"", zlib.compress(PIXELS[:128, :128].tobytes())])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(256, 256, 3), dtype="u1", tile=(128, 128), compression="zlib")
    assert openslide.OpenSlide(tmp_path / "a.tif").properties["openslide.bounds-x"] == "128"
    assert Slide(tmp_path / "a.tif").bounds == (0, 0)


def write_dicom_level(path, pixels, mpp, series, origin):
    level, measures, shared = Dataset(), Dataset(), Dataset()
    level.file_meta = FileMetaDataset()
    level.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    level.SOPClassUID, level.SOPInstanceUID = uid.VLWholeSlideMicroscopyImageStorage, uid.generate_uid()
    level.SeriesInstanceUID, level.DimensionOrganizationType = series, "TILED_FULL"
    level.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"] if origin else ["DERIVED", "PRIMARY", "VOLUME", "NONE"]
    level.TotalPixelMatrixRows, level.TotalPixelMatrixColumns = height, width = pixels.shape[:2]
    tiles = pixels.reshape(height // 64, 64, width // 64, 64, 3).swapaxes(1, 2).reshape(-1, 64, 64, 3)
    level.Rows, level.Columns, level.NumberOfFrames, level.PixelData = 64, 64, len(tiles), tiles.tobytes()
    level.SamplesPerPixel, level.PhotometricInterpretation, level.PlanarConfiguration = 3, "RGB", 0
    level.BitsAllocated, level.BitsStored, level.HighBit, level.PixelRepresentation = 8, 8, 7, 0
    measures.PixelSpacing = [mpp / 1000] * 2
    shared.PixelMeasuresSequence, level.SharedFunctionalGroupsSequence = [measures], [shared]
    level.save_as(path, enforce_file_format=True)


def test_a_folder_of_dicom_files_gives_each_slide_once(tmp_path):
    for name, pixels in {"a": PIXELS[:256, :256], "b": PIXELS[-256:, -256:]}.items():
        series = uid.generate_uid()
        for step in (1, 4):
            write_dicom_level(tmp_path / f"{name}{5 - step}.dcm", pixels[::step, ::step], step / 4, series, step == 1)
    files = images_in([tmp_path], None)["file"]
    assert files.index.tolist() == ["a4.dcm", "b4.dcm"]
    with Slide(files["b4.dcm"]) as slide:
        assert (slide.mpp, slide.is_whole_slide) == (0.25, True)
        assert np.array_equal(slide.region(0, 0, 256, 256), PIXELS[-256:, -256:])
    (tmp_path / "ct.dcm").write_bytes(b"\0" * 128 + b"DICM")
    with pytest.raises(InputError, match="only whole-slide images"):
        Slide(tmp_path / "ct.dcm")
