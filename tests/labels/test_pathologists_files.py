"""Files as pathologists and their viewers save them, which could give a wrong number in silence."""

import pytest
from PIL import Image

from histobench import InputError, compare_labels, read_labels, reader_agreement, score_detections


@pytest.mark.parametrize("column", ["Centroid X \N{MICRO SIGN}m", "X (\N{GREEK SMALL LETTER MU}m)", "x_um", "X [mm]"])
def test_micrometres_are_not_taken_for_pixels(write, column):
    path = write("measured.tsv", f"Image\t{column}\tcolumn_px\ty\na.svs\t25.5\t102\t50\n")
    with pytest.raises(InputError, match="not in pixels"):
        read_labels(path, columns={"x": column})
    assert read_labels(path, columns={"x": "column_px"}).xy.tolist() == [[102, 50]]


def test_a_viewers_table_of_one_image(write, rows):
    path = write("points.tsv", "x\ty\tclass\tname\tcolor\n102\t200\tMitosis\t\t-65536\n")
    assert rows(read_labels(path, image_name="a.svs")) == [("a.svs", 102, 200, "mitosis")]
    with pytest.raises(InputError, match="`image_name`"):
        read_labels(path)
    with pytest.raises(InputError, match=r'columns={"image"'):
        read_labels(write("several.csv", "file,x,y\na,1,2\nb,1,2\n"), image_name="a.svs")


def test_a_class_column_of_an_unknown_name_is_pointed_out(write):
    path = write("cells.csv", "image,x,y,case,Diagnosis\na,1,1,P1,mitosis\na,90,90,P1,hard negative\n")
    assert read_labels(path).notes == (
        'Columns not read: Diagnosis. If one holds the class, pass `columns={"label": "NAME"}`.',
    )
    assert read_labels(path, columns={"label": "Diagnosis"}).notes == ()


def test_plain_images_give_their_size_and_so_show_swapped_axes(write, tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    labels = read_labels(write("swapped.csv", "image,x,y\na.jpg,50,150\n"), images=tmp_path)
    assert labels.images.loc["a.jpg", ["width", "height"]].tolist() == [200, 100]
    assert "Kept: 1 point outside the image." in labels.notes


def test_no_advice_to_drop_the_images_where_a_model_found_nothing(write):
    found, truth = write("found.csv", "image,x,y,score\na,1,1,0.9\n"), write("truth.csv", "image,x,y\na,1,1\nb,1,1\n")
    notes = " ".join(score_detections(found, truth, radius_px=5).notes)
    assert "found.csv does not name 1 image" in notes
    assert "common_images" not in notes and "must come first" not in notes


def test_swapped_arguments_are_pointed_out(made):
    found, truth = made(("a", 1, 1, "mitosis", 0.9), name="found"), made(("a", 1, 1, "mitosis"), name="truth")
    assert "The detections must come first" in score_detections(truth, found, radius_px=5).notes[0]


def test_one_model_needs_no_list(made, write):
    labels, found = made(("a", 1, 1)), write("found.csv", "image,x,y,score\na,1,1,0.9\n")
    assert compare_labels(labels, labels, radius_px=5, detections=str(found)).model_scores[0].scores.tolist() == [0.9]


def test_a_cells_truth_may_be_in_any_of_its_rows_but_not_differ(write):
    text = "cell,reader,vote,truth\n1,Ann,a,\n1,Bo,b,b\n2,Ann,a,a\n2,Bo,a,A\n3,Ann,a,\n"
    assert read_labels(write("votes.csv", text)).points["label"].tolist() == ["b", "a", "unclassified"]
    with pytest.raises(InputError, match="line 7: this cell has another truth"):
        read_labels(write("votes.csv", text + "1,Cy,a,a\n"))


def test_cells_read_on_two_scanners_are_pointed_out(write):
    path = write("votes.csv", "cell,scanner,Ann,Bo\n1,A,y,y\n2,A,n,y\n3,A,n,n\n1,B,y,y\n2,B,n,n\n")
    assert "2 rows with an earlier row's cell" in " ".join(reader_agreement(path, readers=["Ann", "Bo"]).notes)
    assert read_labels(path, readers=["Ann", "Bo"], where={"scanner": "A"}).notes == ()


def test_readers_own_clicks_are_not_pooled_in_silence(write):
    path = write("clicks.csv", "image,x,y,label,annotator\na,100,100,mitosis,Ann\na,103,101,mitosis,Bo\n")
    assert 'where={"annotator": "NAME"}' in read_labels(path).notes[-1]
    assert read_labels(path, where={"annotator": "Bo"}).xy.tolist() == [[103, 101]]
    with pytest.raises(InputError, match="labels compare"):
        reader_agreement(path)


def test_summary_reads_the_manuals_vote_table(write, cli):
    path = write("votes.csv", "cell,case,Ann,Bo\n1,P1,mitosis,mitosis\n2,P1,mitosis,hard-negative\n")
    assert cli("labels", "summary", path, "--json").json["votes"] == {"Ann": 2, "Bo": 2}
