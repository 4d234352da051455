"""The recorded votes of Bertram et al. 2020, replayed through the workflow."""

import itertools

import numpy as np
import pytest
import tifffile

from histobench import LabelSet, export_review, init_review, read_labels, review_status
from histobench.review.access import Reader
from histobench.review.actions import Finish, Vote, perform
from histobench.review.seats import cell_at, seat_of
from histobench.review.store import Project

MF, HN = "mitosis", "hard-negative"


def blank_images(labels, folder):
    """The databases come without images. Sparse TIFFs of the same sizes stand in."""
    for name, image in labels.images.iterrows():
        shape = int(image["height"]), int(image["width"]), 3
        tiles = itertools.chain([np.zeros((512, 512, 3), np.uint8)], itertools.repeat(None))
        tifffile.imwrite(folder / name, tiles, shape=shape, dtype="uint8", tile=(512, 512), compression="zlib")
    (folder / "images.csv").write_text("\n".join(["image", *labels.images.index]))
    return folder / "images.csv"


def replay(path, reader, opinions):
    """As the server does, but in one transaction, to spare thousands of writes to the disk."""
    with Project(path).writing() as store:
        step, names = store.open_step(), store.column("SELECT name FROM images ORDER BY id")
        seat = seat_of(store, reader, step)
        for position in range(seat.total):
            cell = cell_at(store, seat, position)
            vote = {"position": position, "label": opinions[names[cell["image"]], cell["x"], cell["y"]]}
            perform(store, reader, Vote(action="vote", request=f"{step['id']}-{position}", step=step["id"], **vote))
        perform(store, reader, Finish(action="finish", request=f"{step['id']}-end", step=step["id"]))


def test_the_first_votes_give_1064_disputes_and_settling_them_gives_the_databases_labels(real_data, tmp_path):
    recorded = read_labels(real_data / "tupac16" / "TUPAC_alternativeLabels_training.sqlite")
    first_votes = recorded.votes.drop_duplicates(["point", "reader"]).pivot(index="point", columns="reader")["label"]
    first, second, joint = (first_votes[name] for name in recorded.readers)
    cells = recorded.points.assign(first=first, second=second, joint=joint).dropna(subset=["first", "second"])
    by_place = cells.set_index(["image", "x", "y"])
    marks = LabelSet.build(cells.assign(label=cells["first"]))
    path = tmp_path / "tupac16.review"
    init_review(blank_images(recorded, tmp_path), path, readers=["reader-a", "reader-b"], labels=marks)

    replay(path, Reader(2, "reader-b", "reader"), by_place["second"].to_dict())
    status = review_status(path)
    manual = status.rounds[0]
    assert (status.stage, status.progress[0]["total"], status.unsettled) == ("consensus", 1064, 1064)
    assert (manual["cells"], manual["disputed"], manual["agreed"]) == (7226, 1064, {MF: 1717, HN: 4445})
    assert manual["agreement"].pairs[0].cohen_kappa.value == pytest.approx(0.65657, abs=5e-6)

    replay(path, Reader(1, "reader-a", "reader"), by_place["joint"].to_dict())
    export_review(path, tmp_path / "labels.sqlite", to="sliderunner")
    exported = read_labels(tmp_path / "labels.sqlite")
    assert exported.points.set_index(["image", "x", "y"])["label"].to_dict() == by_place["label"].to_dict()
    assert (len(exported.points), len(exported.votes)) == (7226, 2 * 7226 + 1064)
