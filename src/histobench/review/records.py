"""A project's cells and the votes that count, as tables and as a label set."""

from dataclasses import dataclass, replace

import pandas as pd

from histobench.labels.model import LabelSet
from histobench.review.settings import CONSENSUS
from histobench.review.stages import BLIND_STAGES
from histobench.review.store import JOINT, Store

REOPENED = "reopened"
_COLUMNS = ["cell", "reader", "label", "stage", "entered_by", "time"]


def _votes(store: Store) -> pd.DataFrame:
    """Return the votes that count. One that was changed after others' could be seen follows its blind original."""
    rows = store.frame(
        "SELECT cell, CASE seat WHEN ? THEN ? ELSE name END AS reader, label, stage, name AS entered_by, time, "
        "withdrawn FROM answers JOIN readers ON readers.id = reader JOIN steps ON steps.id = step "
        "WHERE withdrawn IS NULL OR (revealed AND stage IN (?, ?, ?)) ORDER BY cell, step, seat",
        *(JOINT, CONSENSUS, *BLIND_STAGES),
    )
    later = rows["stage"].isin(BLIND_STAGES) & rows.duplicated(["cell", "reader"])
    said = rows["label"].astype(object).fillna("")
    changed = rows["withdrawn"].isna() & (said != said.groupby([rows["cell"], rows["reader"]]).transform("first"))
    return rows.assign(stage=rows["stage"].mask(later, REOPENED))[~later | changed][_COLUMNS]


@dataclass(frozen=True)
class Records:
    """A project's cells and votes.

    `cells` is indexed by id: its `label` includes corrections, and `uncorrected` does not.

    A joint decision or a correction is a vote of the reader Consensus, `entered_by` somebody. A vote with no label is
    "cannot judge".
    """

    cells: pd.DataFrame
    votes: pd.DataFrame

    @classmethod
    def read(cls, store: Store) -> "Records":
        cells = store.frame("SELECT * FROM cells WHERE state != 'removed' ORDER BY id").set_index("id")
        label = cells["label"].astype(object)
        corrections = store.frame(
            "SELECT cell, ? AS reader, corrections.label, 'correction' AS stage, entered_by, time FROM corrections "
            "JOIN cells ON cells.id = cell WHERE cells.label IS NOT NULL OR state = 'excluded' ORDER BY corrections.id",
            CONSENSUS,
        ).drop_duplicates("cell", keep="last")
        corrected = cells.index.isin(corrections["cell"])
        newest = corrections.set_index("cell")["label"].reindex(cells.index)
        cells = cells.assign(label=label.mask(corrected, newest), uncorrected=label, corrected=corrected)
        votes = _votes(store)
        if len(corrections):
            votes = pd.concat([votes, corrections]).astype({"cell": int}).sort_values("cell", kind="stable")
        return cls(cells, votes[votes["cell"].isin(cells.index)].reset_index(drop=True))

    def where(self, keep: pd.Series) -> "Records":
        return Records(self.cells[keep], self.votes[self.votes["cell"].isin(self.cells.index[keep])])

    @property
    def settled(self) -> pd.Series:
        return self.cells["label"].notna()

    @property
    def excluded(self) -> pd.Series:
        """Which cells could not be judged, or were taken out by a correction. They need no further votes."""
        return ~self.settled & ((self.cells["state"] == "excluded") | self.cells["corrected"])

    @property
    def unsettled(self) -> pd.Series:
        """Which cells still await a label. A candidate that nobody has judged is only a guess, and does not count."""
        is_cell = (self.cells["round"] == 0) | self.cells.index.isin(self.votes["cell"])
        return ~self.settled & ~self.excluded & is_cell

    def label_set(self, images: pd.DataFrame, name: str, readers: list[str]) -> LabelSet:
        """Return the cells and votes as a `LabelSet`. A cell that is not settled is unclassified."""
        points = self.cells[["x", "y", "label"]].assign(image=images.index[self.cells["image"].to_numpy(dtype=int)])
        votes = self.votes.dropna(subset="label")
        votes = votes.assign(point=self.cells.index.get_indexer(votes["cell"]))
        return replace(LabelSet.build(points, images.reset_index(), votes, name=name, readers=readers), images=images)
