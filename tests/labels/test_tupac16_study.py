"""The figures of Bertram et al. 2020 (arXiv 2007.05351), from the labels and detections they released."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from histobench import compare_labels, read_labels, reader_agreement, score_detections, write_labels
from histobench.labels.tiles import read_offsets
from histobench.stats.agreement import count_figures

FILES = {
    "original": "TUPAC_stitched.sqlite",
    "manual": "TUPAC_alternativeLabels_training.sqlite",
    "augmented": "TUPAC_alternativeLabels_augmented_training.sqlite",
    "on alternative": "detections_trained_on_alternative.csv",
    "on original": "detections_trained_on_original.csv",
}
PROTOCOL = {"radius_px": 25, "nms_px": 25, "threshold_step": 0.01}


@pytest.fixture(scope="module")
def folder(real_data):
    return real_data / "tupac16"


@pytest.fixture(scope="module")
def sets(folder):
    return {name: read_labels(folder / file) for name, file in FILES.items()}


def test_the_counts_of_the_three_label_sets(sets):
    original, manual, augmented = (sets[name] for name in ("original", "manual", "augmented"))
    assert original.counts == {"mitosis": 1552}
    assert manual.counts == {"mitosis": 1898, "hard-negative": 5340}
    assert augmented.counts == {"mitosis": 1999, "hard-negative": 10_483}
    assert round(100 * (augmented.counts["mitosis"] / original.counts["mitosis"] - 1), 2) == 28.80
    assert (len(original.images), original.points["image"].nunique()) == (73, 73 - 7)
    assert original.notes == ("Left out: 1 vote with no annotation or no class.",)


@pytest.mark.parametrize(
    ("other", "agreed", "only_other", "hard_negative", "unlabelled"),
    [("augmented", 1239, 760, 246, 67), ("manual", 1216, 682, 219, 117)],
)
def test_the_original_against_an_alternative_set(sets, other, agreed, only_other, hard_negative, unlabelled):
    result = compare_labels(sets["original"], sets[other], radius_px=25)
    assert (result.agreed, result.only_a, result.only_b) == (agreed, hard_negative + unlabelled, only_other)
    assert result.only_a_in_b == {"hard-negative": hard_negative, "unlabelled": unlabelled}


def test_the_share_agreed_and_the_iccs(sets):
    result = compare_labels(sets["original"], sets["augmented"], radius_px=25)
    assert round(100 * result.agreed_share.value, 2) == 53.59
    assert len(result.disagreements) == 1073
    iccs = [round(result.count_agreement[f"icc_{kind}_1"].value, 5) for kind in (1, 2, 3)]
    assert iccs == [0.92908, 0.92933, 0.93593]


def test_the_icc_per_2_mm2(folder):
    sets = (read_labels(folder / FILES[name], mpp=0.25) for name in ("original", "augmented"))
    result = compare_labels(*sets, radius_px=25)
    assert round(result.per_2_mm2["icc_2_1"].value, 3) == 0.889
    # The 23 stitched images have blank gaps. Their tiles are of 0.25 mm² each.
    tiles = pd.read_csv(folder / "stitch_offsets.csv").groupby("case").size()
    areas = [*tiles * 0.25, *result.per_case["area_mm2"][23:]]
    per_area = (2 * result.per_case[side].to_numpy() / areas for side in "ab")
    assert round(count_figures(*per_area)["icc_2_1"].value, 3) == 0.878


def test_the_two_experts_first_votes(sets):
    result = reader_agreement(sets["manual"])
    (pair,) = result.pairs
    assert result.classes == ["hard-negative", "mitosis"]
    assert (pair.n, pair.confusion) == (7226, [[4445, 552], [512, 1717]])
    assert round(pair.cohen_kappa.value, 5) == 0.65657


def test_the_candidates_that_the_augmented_set_adds(sets):
    merged = sets["augmented"].points.merge(
        sets["manual"].points[["image", "x", "y"]].drop_duplicates(), how="left", indicator=True
    )
    added = merged[merged["_merge"] == "left_only"]
    assert (len(added), (added["label"] == "mitosis").sum()) == (5244, 102)


def test_the_tile_files_equal_the_augmented_database_point_for_point(folder, sets, rows):
    stitched = read_labels(folder / "TUPAC_AL", offsets=folder / "stitch_offsets.csv")
    assert rows(stitched) == rows(sets["augmented"])
    assert sorted(stitched.images.index) == sorted(sets["augmented"].images.index)


def test_the_tiles_and_those_without_a_neighbour(folder):
    cases = [tiles[["x", "y"]] for _, tiles in read_offsets(folder / "stitch_offsets.csv").groupby("case")]
    alone = np.concatenate([~(cdist(corners, corners) == 2000).any(axis=1) for corners in cases])
    assert (len(cases), len(alone), alone.sum()) == (23, 606, 109)


def test_the_database_taken_apart_equals_the_tile_files(folder, sets, rows, tmp_path):
    write_labels(sets["augmented"], tmp_path / "out", format="tupac", offsets=folder / "stitch_offsets.csv")
    ours, theirs = read_labels(tmp_path / "out"), read_labels(folder / "TUPAC_AL")
    assert rows(ours) == rows(theirs)
    assert sorted(ours.images.index) == sorted(theirs.images.index)
    assert len(ours.images) == 606 + 50


@pytest.mark.parametrize(
    ("model", "labels", "threshold", "rule", "counts", "f1"),
    [
        ("on alternative", "augmented", 0.64, "optimal", (1479, 512, 520), 0.741353),
        ("on alternative", "augmented", 0.64, "tupac-paper", (1480, 509, 519), 0.742227),
        ("on alternative", "manual", 0.64, "optimal", (1421, 570, 477), 0.730779),
        ("on alternative", "manual", 0.64, "tupac-paper", (1421, 567, 477), 0.731343),
        ("on alternative", "original", 0.67, "optimal", (1069, 736, 483), 0.636878),
        ("on alternative", "original", 0.67, "tupac-paper", (1069, 735, 483), 0.637068),
        ("on original", "augmented", 0.43, "optimal", (1342, 729, 657), 0.659459),
        ("on original", "augmented", 0.43, "tupac-paper", None, 0.659951),
        ("on original", "original", 0.52, "optimal", (1083, 521, 469), 0.686312),
        ("on original", "original", 0.52, "tupac-paper", None, 0.686529),
    ],
)
def test_the_studys_detections(sets, model, labels, threshold, rule, counts, f1):
    result = score_detections(sets[model], sets[labels], rule=rule, threshold=threshold, **PROTOCOL)
    assert round(result.f1.value, 6) == f1
    assert counts in (None, (result.tp, result.fp, result.fn))
    assert result.table[0].best["threshold"] == threshold


def test_the_notebooks_f1_leaves_out_the_images_without_detections(sets):
    result = score_detections(
        sets["on original"], sets["augmented"], rule="tupac-paper", threshold=0.43, common_images=True, **PROTOCOL
    )
    assert (result.images, round(result.f1.value, 6)) == (70, 0.660275)
    assert any("flatter F1" in note for note in result.notes)


def test_each_model_wins_under_the_labels_it_was_trained_on(sets):
    models, truths = [sets["on original"], sets["on alternative"]], [sets["original"], sets["augmented"]]
    result = score_detections(models, truths, threshold=[0.52, 0.64], **PROTOCOL)
    assert [(w.detections, w.clear) for w in result.winners] == [([model.name], True) for model in models]
    assert result.winner_changes


def test_the_scores_of_disputed_cells_equal_a_plain_search(sets):
    model = sets["on alternative"]
    result = compare_labels(sets["original"], sets["augmented"], radius_px=25, detections=[model])
    groups, found = {entry.group: entry.scores for entry in result.model_scores}, model.by_image()
    assert {group: len(scores) for group, scores in groups.items()} == {
        "agreed": 1239,
        "only A": 313,
        "only B": 760,
        "hard-negative in B": 10_483 - 246,
    }
    expected = []
    for image, cells in result.disagreements.query("only_in == 'B'").groupby("image"):
        near = cdist(cells[["x", "y"]], found[image][["x", "y"]]) <= 25
        expected += np.where(near, found[image]["score"], 0).max(axis=1, initial=0).tolist()
    assert sorted(groups["only B"]) == sorted(expected)
