"""Several sets at once, what is exported of them, and single readers, on the labels of Bertram et al. 2020."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from histobench import compare_label_sets, compare_labels, read_labels, reader_agreement, write_labels

FIRST_VOTES = """
SELECT filename image, coordinateX x, coordinateY y FROM Annotations_label v
JOIN Annotations a ON a.uid = v.annoId JOIN Slides s ON s.uid = a.slide JOIN Annotations_coordinates USING (annoId)
WHERE class = 1 AND v.uid IN (SELECT min(uid) FROM Annotations_label WHERE person = ? GROUP BY annoId)"""


@pytest.fixture(scope="module")
def files(real_data):
    names = {"original": "stitched", "manual": "alternativeLabels_training"}
    names["augmented"] = "alternativeLabels_augmented_training"
    return {key: real_data / "tupac16" / f"TUPAC_{name}.sqlite" for key, name in names.items()}


@pytest.fixture(scope="module")
def sets(files):
    return {name: read_labels(file) for name, file in files.items()}


@pytest.mark.parametrize(
    ("database", "person", "mitoses", "f1"),
    [
        ("manual", 1, 2229, 0.677),
        ("manual", 2, 2275, 0.630),
        ("augmented", 1, 2324, 0.670),
        ("augmented", 2, 2388, 0.622),
    ],
)
def test_one_readers_own_mitoses_equal_plain_sql(files, sets, database, person, mitoses, f1):
    with closing(sqlite3.connect(f"{files[database].as_uri()}?mode=ro", uri=True)) as connection:
        own = pd.read_sql(FIRST_VOTES, connection, params=[person])
    original, agreed = sets["original"].by_image(), 0
    for image, cells in own.groupby("image"):
        near = csr_array(cdist(cells[["x", "y"]], original[image][["x", "y"]]) <= 25)
        agreed += (maximum_bipartite_matching(near) >= 0).sum()
    labels = read_labels(files[database], readers=[sets[database].readers[person - 1]])
    result = compare_labels(sets["original"], labels, radius_px=25)
    assert (labels.counts["mitosis"], len(own), result.agreed) == (mitoses, mitoses, agreed)
    assert round(result.f1.value, 3) == f1


def test_the_readers_first_agreement_on_mitoses(sets):
    assert reader_agreement(sets["manual"]).pairs[0].agreed_share["mitosis"].value == 1717 / (1717 + 1064)


def test_the_agreement_on_the_searchs_candidates_alone(files, cli):
    (pair,) = cli("labels", "agreement", files["augmented"], "--not-in", files["manual"], "--json").json["pairs"]
    assert (pair["n"], pair["confusion"]) == (5244, [[5083, 71], [47, 43]])


def test_three_sets_at_once(sets):
    result = compare_label_sets(list(sets.values()), radius_px=25)
    in_each = [sum(n for group, n in result.groups.items() if letter in group) for letter in "ABC"]
    assert in_each == [1552, 1898, 1999]
    assert (result.pairs["A+B"].agreed, result.pairs["A+C"].agreed) == (1216, 1239)
    assert result.in_all + result.groups["A+C"] == 1239
    assert (len(result.union), len(result.intersection)) == (sum(result.groups.values()), result.in_all)


def test_the_exported_pairs_intersection_union_and_scores(write, cli, tmp_path, rows):
    a = write("a.csv", "image,x,y,label\ni,0,0,mitosis\ni,100,0,mitosis\ni,300,0,hard-negative\n")
    b = write("b.csv", "image,x,y,label\ni,200,0,mitosis\ni,6,8,mitosis\n")
    model, out = write("m.csv", "image,x,y,score\ni,12,16,0.9\ni,201,0,0.4\ni,300,1,0.2\n"), tmp_path / "out"
    assert cli("labels", "compare", a, b, "--radius-px", 10, "--detections", model, "--out", out).status == 0
    assert pd.read_csv(out / "pairs.csv").to_numpy().tolist() == [["i", 0, 0, 6, 8, 10]]
    assert rows(read_labels(out / "intersection.csv")) == [("i", 3, 4, "mitosis")]
    assert [row[1] for row in rows(read_labels(out / "union.csv"))] == [3, 100, 200]
    scores = pd.read_csv(out / "cell-scores.csv").set_index("group")["score_m.csv"].to_dict()
    assert scores == {"agreed": 0.9, "only A": 0, "only B": 0.4, "hard-negative in A": 0.2}
    assert cli("labels", "compare", a, b, b, "--radius-px", 10, "--out", out, "--overwrite").status == 0
    assert pd.read_csv(out / "union.csv")["sets"].tolist() == ["A", "B+C", "A+B+C"]
    assert not (out / "pairs.csv").exists()


def test_a_conversion_names_the_columns_that_it_drops(real_data, write, tmp_path):
    sources = {
        real_data / "formats" / "MIDOG++.json": "column tumor_type",
        write("a.csv", "image,x,y,label,case,slide,tumor_type\ni,0,0,a,P,s,b\n"): "columns slide, tumor_type",
        write("b.csv", "image,x,y,reader_1,reader_2,tumor_type\ni,0,0,a,a,b\n"): "column tumor_type",
    }
    for source, columns in sources.items():
        notes = write_labels(source, tmp_path / "out.csv", format="csv", overwrite=True)
        assert f"Dropped: the source's {columns}." in notes
