"""`--readers` and `--where`: the answer is about the readers and rows that were asked for."""

import pytest

import histobench
from histobench import read_labels

VOTES = """image,x,y,label,reader,vote
a,10,10,mitosis,Ann,mitosis
a,10,10,mitosis,Bo,hard-negative
a,10,10,mitosis,Cy,mitosis
a,50,50,hard-negative,Ann,mitosis
a,50,50,hard-negative,Bo,hard-negative
a,50,50,hard-negative,Cy,hard-negative
a,90,90,mitosis,Bo,mitosis
"""
ANN, BO = ["mitosis", "mitosis"], ["hard-negative", "hard-negative", "mitosis"]


def classes(labels):
    return labels.points["label"].tolist()


def test_one_readers_labels_are_that_readers_own_in_every_format(write, tmp_path):
    votes = write("votes.csv", VOTES)
    histobench.write_labels(votes, tmp_path / "v.sqlite", format="sliderunner")
    histobench.write_labels(votes, tmp_path / "v.json", format="midog")
    wide = write("wide.csv", "image,x,y,label,Ann,Bo\na,10,10,mitosis,mitosis,hard-negative\na,9,9,mitosis,,mitosis\n")
    for source in (votes, tmp_path / "v.sqlite"):
        assert classes(read_labels(source, readers=["ann"])) == ANN
        assert classes(read_labels(source, readers=["Bo"])) == BO
        assert classes(read_labels(source, readers=["Bo", "Cy"])) == ["unclassified", "hard-negative", "mitosis"]
    assert classes(read_labels(tmp_path / "v.json", readers=["reader 2"])) == BO[:2]
    assert classes(read_labels(wide, readers=["Bo"])) == ["hard-negative", "mitosis"]
    assert classes(read_labels(wide, readers=["Ann", "Bo"])) == ["mitosis", "mitosis"]
    assert classes(read_labels(votes, where={"reader": "Ann"})) == ANN


def test_readers_that_no_source_has_are_refused(write):
    for source in (write("votes.csv", VOTES), write("points.csv", "image,x,y\na,1,1\n")):
        with pytest.raises(histobench.InputError, match="has no reader Di"):
            read_labels(source, readers=["Di"])


def test_one_reader_of_tupac16_against_the_original_labels(real_data, cli):
    """The readers both call 1,717 cells mitoses, and the first 512 more."""
    sources = [
        real_data / "tupac16" / name for name in ("TUPAC_stitched.sqlite", "TUPAC_alternativeLabels_training.sqlite")
    ]
    found = cli("labels", "compare", *sources, "--readers", "Christof", "--radius-px", 25, "--json").json
    assert (found["agreed"] + found["only_a"], found["agreed"] + found["only_b"]) == (1552, 1717 + 512)


@pytest.mark.parametrize(
    "options",
    [
        "labels.csv --where scanner=A",
        "plain.csv --images images.csv --where scanner=A",
        "labels.csv --images names.csv --where scanner=A",
    ],
)
def test_where_leaves_out_the_detections_on_the_other_images(write, cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    write("labels.csv", "image,x,y,scanner\na.png,10,10,A\nb.png,10,10,B\nb.png,50,50,B\n")
    write("plain.csv", "image,x,y\na.png,10,10\nb.png,10,10\nb.png,50,50\n")
    write("images.csv", "image,scanner\na.png,A\nb.png,B\n")
    write("names.csv", "image\na.png\nb.png\n")
    write("found.csv", "image,x,y\nscans/a.png,10,10\nscans/a.png,90,90\nscans/b.png,10,10\nscans/b.png,50,50\n")
    scores = cli(*f"detect score found.csv {options} --radius-px 5 --json".split()).json
    assert (scores["tp"], scores["fp"], scores["fn"], scores["images"]) == (1, 1, 0, 1)


def test_where_on_single_points_keeps_every_detection(write, cli):
    labels = write("labels.csv", "image,x,y,label,confidence\na,10,10,mitosis,1\nb,10,10,mitosis,0.5\n")
    found = write("found.csv", "image,x,y,confidence\na,10,10,0.9\nb,10,10,1\n")
    scores = cli("detect", "score", found, labels, "--where", "confidence=1", "--radius-px", 5, "--json").json
    assert (scores["tp"], scores["fp"], scores["fn"]) == (1, 1, 0)


def test_a_set_read_with_a_split_takes_the_detections_with_it(write):
    labels = write("labels.csv", "image,x,y\na,10,10\nb,10,10\n")
    test = read_labels(labels, images=write("images.csv", "image,split\na,test\nb,train\n"), split="test")
    assert histobench.score_detections(labels, test, radius_px=5).f1.value == 1


def test_a_vote_after_the_blind_read_is_nobodys_first(write):
    rows = ["1,Ann,?,blind", "1,Bo,a,blind", "1,Ann,a,reopened", "2,Ann,a,blind", "2,Bo,b,blind", "2,Ann,b,reopened"]
    pair = histobench.reader_agreement(write("votes.csv", "\n".join(["cell,reader,vote,stage", *rows]))).pairs[0]
    assert (pair.n, pair.observed_agreement.value) == (1, 0)


@pytest.mark.parametrize(("points", "false"), [(1, 3), (4, 0)])
def test_a_column_describes_the_images_only_if_that_is_no_chance(write, points, false):
    rows = [f"i{n},{50 * k},0,{'sure' if n < 3 else 'unsure'}" for n in range(6) for k in range(points)]
    table = write("labels.csv", "\n".join(["image,x,y,quality", *rows]))
    scores = histobench.score_detections(table, read_labels(table, where={"quality": "sure"}), radius_px=5)
    assert (scores.tp, scores.fp) == (3 * points, false)
