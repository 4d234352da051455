"""A project's cells and standing votes, as tables and as a label set."""

from dataclasses import dataclass, replace

import pandas as pd

from histobench.labels.model import LabelSet
from histobench.review.settings import CONSENSUS
from histobench.review.store import JOINT, Store


@dataclass(frozen=True)
class Records:
    """`cells` is indexed by id. A joint decision is a vote of the reader Consensus, `entered_by` somebody."""

    cells: pd.DataFrame
    votes: pd.DataFrame

    @classmethod
    def read(cls, store: Store) -> "Records":
        votes = store.frame(
            "SELECT cell, CASE seat WHEN ? THEN ? ELSE name END AS reader, label, stage, name AS entered_by, time "
            "FROM standing_votes AS v JOIN readers ON readers.id = reader JOIN steps ON steps.id = step "
            "ORDER BY cell, step, seat",
            *(JOINT, CONSENSUS),
        )
        return cls(store.frame("SELECT * FROM cells ORDER BY id").set_index("id"), votes)

    def where(self, keep: pd.Series) -> "Records":
        return Records(self.cells[keep], self.votes[self.votes["cell"].isin(self.cells.index[keep])])

    @property
    def settled(self) -> pd.Series:
        return self.cells["label"].notna()

    @property
    def unsettled(self) -> pd.Series:
        """A candidate that nobody has judged is the model's guess, and not a cell."""
        return ~self.settled & ((self.cells["round"] == 0) | self.cells.index.isin(self.votes["cell"]))

    def label_set(self, images: pd.DataFrame, name: str, readers: list[str]) -> LabelSet:
        """An unsettled cell is unclassified."""
        points = self.cells[["x", "y", "label"]].assign(image=images.index[self.cells["image"].to_numpy(dtype=int)])
        votes = self.votes.assign(point=self.cells.index.get_indexer(self.votes["cell"]))
        return replace(LabelSet.build(points, images.reset_index(), votes, name=name, readers=readers), images=images)
