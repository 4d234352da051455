"""A project that reads existing labels again keeps their whole table, and gives it back corrected."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.review import stages
from histobench.review.images import file_of, paths_of, store_images
from histobench.review.lists import Listed
from histobench.review.records import Records
from histobench.review.settings import PATCH
from histobench.review.store import Project, Store
from histobench.runs.patch_lists import CHANGED, CONFIRMED, UNDECIDED


def begin_read(store: Store, listed: Listed, project: Path) -> None:
    """Store the rows to be read again, and open the blinded read.

    The given labels and the reasons for reading go only into `source_rows`, which the web app never reads.
    """
    store_images(store, listed.images, project)
    store.add("rounds", id=0, origin="{}")
    chosen = listed.chosen.assign(id=range(1, len(listed.chosen) + 1))
    images = listed.images.index.get_indexer(chosen["image"])
    store.insert_frame("cells", chosen[["id", "x", "y"]].assign(round=0, image=images))
    read = {row: facts for row, *facts in chosen[["id", "given", "read_as"]].itertuples()}

    def relative(content: Any) -> str | None:
        return paths_of(content["path"], project)[0] if listed.unit == PATCH else None

    store.insert(
        "source_rows",
        ["content", "relative_path", "cell", "given", "read_as"],
        (
            [json.dumps(content), relative(content), *read.get(row, [None] * 3)]
            for row, content in zip(listed.rows.index, listed.rows.to_dict("records"), strict=True)
        ),
    )
    stages.open_queue(store, 0, "read")


def is_relabelling(store: Store) -> bool:
    return bool(store.value("SELECT EXISTS (SELECT 1 FROM source_rows)"))


def corrected_rows(project: Project, source: pd.DataFrame, records: Records) -> pd.DataFrame:
    """Every row of `source_rows` with its settled label, its `given_label`, `read_as` and `read_outcome`, by cell."""
    rows = pd.DataFrame([json.loads(content) for content in source["content"]])
    if project.settings.unit == PATCH:
        places = zip(source["relative_path"], rows["path"], strict=True)
        rows["path"] = [str(file_of(project, {"relative_path": near, "absolute_path": far})) for near, far in places]
    verdict, was_read = source["cell"].map(records.cells["label"]), source["cell"].notna()
    changed = verdict.notna() & (verdict != source["given"])
    outcome = pd.Series(CONFIRMED, rows.index).mask(changed, CHANGED).mask(verdict.isna(), UNDECIDED)
    rows = rows.assign(
        label=rows["label"].mask(changed | (verdict.notna() & (rows["label"] == "")), verdict),
        given_label=rows["label"],
        read_as=source["read_as"].where(was_read, ""),
        read_outcome=outcome.where(was_read, ""),
    )
    if "class_index" in rows:
        rows["class_index"] = pd.Index(project.settings.classes).get_indexer(rows["label"])
    return rows.set_axis(source["cell"])
