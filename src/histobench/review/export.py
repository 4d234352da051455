"""Write a project's labels, and beside them every vote."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.datasets.table import write_rows
from histobench.errors import InputError, counted
from histobench.files.tables import write_table
from histobench.labels.classes import mitosis_classes_only
from histobench.labels.formats.options import BOX_PX
from histobench.labels.formats.registry import format_named
from histobench.labels.model import LabelSet, left_out
from histobench.labels.output import check_free, check_table_path
from histobench.labels.writing import OnlyVotesDropped, write_labels
from histobench.progress import log
from histobench.results import Result
from histobench.review.doubles import doubles_note
from histobench.review.images import stored_images
from histobench.review.merging import merge_marks
from histobench.review.records import Records
from histobench.review.relabelling import corrected_rows
from histobench.review.settings import PATCH, check_choice
from histobench.review.stages import BLIND_STAGES
from histobench.review.store import Project, Store
from histobench.runs.correction import FAVOURS, Changes, changes_by_reason
from histobench.runs.patch_lists import SUSPECT, UNDECIDED

NO_VOTE = "?"  # "cannot judge", as readers of vote tables know it
UNSETTLED = ("refuse", "omit", "unclassified")
_NOT_TABLES = (".sqlite", ".sqlite3", ".db", ".json", ".geojson")


@dataclass(frozen=True)
class Exported(Result):
    """What an export wrote.

    `counts` has the cells of each class in `out`, and `unsettled` counts the cells that are not settled, written or
    not.

    If existing labels were read again, `reads` says how often the suspects and the controls were changed.
    """

    out: Path
    votes_out: Path
    counts: dict[str, int]
    votes: int
    unsettled: int
    notes: list[str]
    reads: dict[str, Changes] = field(default_factory=dict)


def _marks_so_far(store: Store) -> Records:
    """Merge the marks of an unfinished screening into cells and votes, so that they can already be exported."""
    cells, votes = merge_marks(store)
    names = votes["reader"].map(dict(store.run("SELECT id, name FROM readers").fetchall()))
    return Records(
        cells.set_index("id").assign(round=0, state="open", label=None, score=None, corrected=False),
        votes.assign(reader=names, entered_by=names, stage="screening").sort_values("cell", kind="stable"),
    )


def _vote_table(records: Records, labels: LabelSet) -> pd.DataFrame:
    """Return a row per vote, in the `votes` format. `label` is the cell's, and only a settled cell shows its score.

    The column is `model_score`, because with one named `score` the table would be read as detections, and each vote
    counted as a cell.
    """
    cells = labels.points[["image", "x", "y", "label"]].join(labels.images["case"], on="image")
    state = records.cells["state"].mask(records.cells["corrected"], "corrected").mask(records.excluded, "excluded")
    facts = records.cells[["round"]].assign(state=state, model_score=records.cells["score"].where(records.settled))
    votes = records.votes.drop(columns="label").assign(vote=records.votes["label"].astype(object).fillna(NO_VOTE))
    rows = votes.join(cells.set_axis(facts.index).join(facts), on="cell")
    order = ["cell", "image", "case", "x", "y", "reader", "vote", "stage", "entered_by", "time"]
    return rows[[*order, "label", "state", "round", "model_score"]].convert_dtypes()


def _without_blind_votes(records: Records, step: Any) -> Records:
    """Drop the votes of a round that is still read blind, or of a panel whose members have not all handed in."""
    if step is None or step["stage"] not in (*BLIND_STAGES, "panel"):
        return records
    blind = records.votes["cell"].map(records.cells["round"]) == step["round"]
    if step["stage"] == "panel":
        blind &= records.votes["stage"] == "panel"
    return Records(records.cells, records.votes[~blind])


def _table_beside(out: Path, overwrite: bool) -> Path:
    """Name the vote table: labels.votes.csv for labels.csv, or labels.sqlite.votes.csv if another export has that."""
    out = out.resolve()
    usual, own = out.with_suffix(".votes.csv"), out.with_name(f"{out.name}.votes.csv")
    if own.exists():
        return own
    is_anothers = usual.exists() and any(other.stem == out.stem and other != out for other in out.parent.iterdir())
    return own if is_anothers and not overwrite else usual


def _check_settled(records: Records, stage: str | None, waiting: int, unsettled: str, format: str) -> None:
    if unsettled == "refuse" and (waiting or stage == "screening"):
        count = "" if stage == "screening" else f", with {counted(waiting, 'unsettled cell')}"
        omit = "--unsettled omit or " if format != "votes" and records.settled.any() else ""
        raise InputError(
            f"The stage {stage} is still open{count}: `review status` shows who has work left. "
            f"To export all the same, pass {omit}--unsettled unclassified."
        )
    # Points that all lack a class, with no votes beside them, are read as a detector's finds.
    keeps_votes = format == "votes" or "votes" in format_named(format).holds
    if not records.settled.any() and not (unsettled == "unclassified" and keeps_votes and len(records.votes)):
        raise InputError(
            "No cell is settled. Any votes so far can be had with --unsettled unclassified "
            "and --to votes, sliderunner or midog. Those that are still blind also need --unblind."
        )
    if format == "votes" and records.votes.empty:
        raise InputError("There are no votes to write. Choose another --to for the labels.")


def _export_corrected(
    project: Project, source: pd.DataFrame, records: Records, out: Path, table: Path, overwrite: bool
) -> Exported:
    if not records.settled.any():
        raise InputError("No label is settled yet, so there is nothing to correct.")
    for path in (out, table):
        check_table_path(path, [project.path], overwrite)
    rows, of_patches = corrected_rows(project, source, records), project.settings.unit == PATCH
    patients = rows[next(name for name in ("group", "case", "path") if name in rows)].to_numpy()
    reads = changes_by_reason(rows["read_as"], rows["read_outcome"], patients)
    names = [name for name in (("path", "group") if of_patches else ("image", "case", "x", "y")) if name in rows]
    votes = records.votes.assign(vote=records.votes["label"].astype(object).fillna(NO_VOTE)).drop(columns="label")
    votes = votes.join(rows.loc[rows.index.notna(), [*names, "label"]].rename(index=int), on="cell")
    undecided, rows = int((rows["read_outcome"] == UNDECIDED).sum()), rows[rows["label"] != ""]
    write = write_rows if of_patches else write_table
    write(out, rows.reset_index(drop=True))
    write(table, votes[["cell", *names, "reader", "vote", "stage", "entered_by", "time", "label"]])
    notes: list[str] = [FAVOURS] if SUSPECT in reads else []
    notes += [f"Left as given, since the read did not decide: {counted(undecided, 'label')}."] * bool(undecided)
    counts = {name: int(n) for name, n in rows["label"].value_counts().items()}
    return Exported(out, table, counts, len(votes), int(records.unsettled.sum()), notes, reads)


def export_review(
    project: str | Path,
    out: str | Path,
    *,
    to: str | None = None,
    manual_only: bool = False,
    unsettled: str = "refuse",
    unblind: bool = False,
    votes_out: str | Path | None = None,
    images_out: str | Path | None = None,
    offsets: str | Path | None = None,
    box_px: float | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a project's labels in a format, and every vote beside them.

    A project that read existing labels again gives their whole table, corrected, which training takes.

    Args:
        project: The project file.
        out: The file to write, or a new folder for a format of a file per image.
        to: The label format, or "votes" for the vote table alone. The default is "csv".
        manual_only: Leave out what the searches added.
        unsettled: With cells that are not settled: "refuse", "omit" them, or write them as "unclassified".
        unblind: Also write the votes that are still blind.
        votes_out: The vote table. By default it is `out` ending in .votes.csv.
        images_out: Also write the image table to this file.
        offsets: A table of tile positions, by which stitched images are taken apart.
        box_px: For coco and midog, the side of each point's square. The default is 50.
        overwrite: Replace earlier output.

    Example:
        >>> labels = {"labels": "cells/labels.csv", "labels_as": "settled"}
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"], **labels)
        >>> export_review("study.review", "settled.csv").counts["mitosis"]
        13
    """
    check_choice("--unsettled", unsettled, UNSETTLED)
    opened, out = Project(project), Path(out)
    if to is None and out.suffix.lower() in _NOT_TABLES:
        raise InputError(f"{out} is not named like a CSV file, the default format. Name its format with --to.")
    to = to or "csv"
    if to == "votes" and (votes_out or images_out or offsets or unsettled == "omit"):
        raise InputError("--to votes writes the whole vote table to --out, and nothing else.")
    if box_px is not None and to not in ("coco", "coco-results", "midog"):
        log.warning(f"--box-px has no effect: the format {to} has no boxes.")
    table = out if to == "votes" else Path(votes_out or _table_beside(out, overwrite))
    if to != "votes" and any(table.resolve().is_relative_to(Path(p).resolve()) for p in (out, images_out) if p):
        raise InputError("--votes-out must lie apart from --out and --images-out.")
    with opened.reading() as store:
        stage = step["stage"] if (step := store.open_step()) else None
        records = _marks_so_far(store) if stage == "screening" else Records.read(store)
        readers = store.column("SELECT name FROM readers ORDER BY id")
        in_hot_spots = bool(store.value("SELECT count(*) FROM hot_spots"))
        source = store.frame("SELECT * FROM source_rows ORDER BY id")
    if len(source):
        if to != "csv" or manual_only or images_out or offsets or unsettled == "unclassified":
            raise InputError(
                "Labels that were read again are written as a corrected CSV table. Leave out --to, --manual-only, "
                "--images-out, --offsets and --unsettled unclassified."
            )
        if stage and unsettled == "refuse":
            raise InputError(
                f"The stage {stage} is still open: `review status` shows who has work left. "
                "With --unsettled omit, what is not settled keeps its given label."
            )
        shown = records if unblind else _without_blind_votes(records, step)
        return _export_corrected(opened, source, shown, out, table, overwrite)
    if manual_only:
        records = records.where(records.cells["round"] == 0)
    waiting, given = int(records.unsettled.sum()), len(records.votes)
    is_cell = records.settled | records.unsettled | records.excluded
    notes = left_out((~is_cell).sum(), "candidate", "that nobody has judged")
    if unsettled == "omit":
        notes += left_out(waiting, "unsettled cell", "that scoring will take for background")
    elif waiting:
        notes.append(f"Given no class: {counted(waiting, 'unsettled cell')}.")
    if to != "votes" and unsettled != "unclassified":
        notes += left_out(records.excluded.sum(), "excluded cell", "that scoring will take for background")
    elif records.excluded.any():
        notes.append(f"Given no class: {counted(int(records.excluded.sum()), 'excluded cell')}.")
    if in_hot_spots:
        notes.append("Only the hot spots were reviewed. Scoring will take the rest of each image for background.")
    records = records.where(is_cell)
    records = records if unblind else _without_blind_votes(records, step)
    notes += left_out(given - len(records.votes), "vote", "still blind (--unblind)")
    _check_settled(records, stage, waiting, unsettled, to)
    labels = replace(records.label_set(stored_images(opened), opened.path.name, readers), sources=(opened.path,))
    rows = _vote_table(records, labels)  # whole in any case: without its disputes it would show perfect agreement
    if table.is_dir():
        raise InputError(f"The vote table is one file, and {table} is a folder.")
    check_free(table, labels.sources, overwrite=overwrite)
    if to == "votes":
        voted = records.cells.index.isin(records.votes["cell"])
        labels, notes = labels.select(voted), notes + left_out((~voted).sum(), "cell", "with no vote")
    else:
        labels = labels if unsettled == "unclassified" else labels.select(records.settled)
        box_px = BOX_PX if box_px is None else box_px
        dropped = write_labels(
            labels, out, format=to, images_out=images_out, offsets=offsets, box_px=box_px, overwrite=overwrite
        )
        notes += [note for note in dropped if not isinstance(note, OnlyVotesDropped)]  # they get a table of their own
    write_table(table, rows)
    written = mitosis_classes_only(labels, to)[0] if to in ("tupac", "midog-submission") else labels
    return Exported(out, table, written.counts, len(rows), waiting, notes + doubles_note(labels, opened.settings))
