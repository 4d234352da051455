"""One label for each patch or cell from several readers' votes, and how well each reader does."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.cohort.image_table import known
from histobench.errors import InputError, counted, listing
from histobench.files.conventions import are_numbers, in_natural_order
from histobench.files.tables import column_key, write_table
from histobench.labels.agreement import Panel, panel_of
from histobench.labels.arrays import Labels
from histobench.labels.classes import class_among
from histobench.labels.model import MITOSIS, NO_IMAGE, UNCLASSIFIED, LabelSet
from histobench.labels.output import check_table_path
from histobench.labels.patch_tables import rows_of_patches
from histobench.notes import Alert, Remark
from histobench.results import Result
from histobench.stats.assignment import Indices
from histobench.stats.consensus import NO_CALL, call_figures, dawid_skene, leading, majority_of_others, tally
from histobench.stats.intervals import Estimate, Figure, Floats, merged

METHODS = ("majority", "dawid-skene")
_NO_ITEMS = "no item has such a reference"


@dataclass(frozen=True)
class CallScores(Result, keys="* -figures"):
    """A reader's or a model's calls on `n` items, scored against a reference.

    `sensitivity`, `specificity` and `f1` are of the positive class.
    """

    n: int
    agreement: Estimate
    cohen_kappa: Estimate
    sensitivity: Estimate
    specificity: Estimate
    f1: Estimate
    figures: dict[str, Figure] = field(repr=False)

    @classmethod
    def of(cls, calls: Indices, reference: Indices, group: Indices, n_classes: int, positive: int) -> "CallScores":
        figures = call_figures(calls, reference, merged(group), n_classes)
        names = ["agreement", "cohen_kappa", *(f"{name}_{positive}" for name in ("sensitivity", "specificity", "f1"))]
        agreement, kappa, sensitivity, specificity, f1 = (figures[name].estimate(_NO_ITEMS) for name in names)
        return cls(
            int(((calls >= 0) & (reference >= 0)).sum()), agreement, kappa, sensitivity, specificity, f1, figures
        )


@dataclass(frozen=True)
class ReaderScores(Result):
    """How well one reader does.

    Attributes:
        votes: The items that the reader voted on.
        departures: Those on which the vote differs from the consensus.
        sensitivity: For the positive class: Dawid-Skene's estimate, or else against the other readers' majority.
        specificity: Likewise.
        per_class: The `sensitivity` and `specificity` of every class.
        agreement: The share of items on which the reader agrees with the other readers' majority.
        against_others: All figures against that majority. The reader's own vote has no part in it.
    """

    votes: int
    departures: int
    sensitivity: Estimate
    specificity: Estimate
    per_class: dict[str, dict[str, Estimate]]
    agreement: Estimate
    against_others: CallScores


@dataclass(frozen=True, eq=False)
class Consensus(
    Result,
    keys="name=panel.labels.name n classes=panel.classes resampled=panel.unit * -table -panel -calls",
    rows="table",
):
    """The labels that readers' votes give, and each reader's scores.

    Attributes:
        table: A row for each item, with its `label` (`unclassified` if undecided), `confidence` and `agreement`.
        counts: The items of each label.
        unanimous: The items with two or more votes, all alike. `disputed` have votes that differ.
        ties: The items on which classes shared the lead, whether or not `ties` then settled them.
        undecided: The names of the items that got no label, for a tie or for too few votes.
        missing_votes: The pairs of a reader and an item that have no vote.
        readers: Each reader's scores, by name.
        calls: Each item's label as an index of `panel.classes`, or -1.
    """

    method: str
    positive: str
    table: pd.DataFrame
    counts: dict[str, int]
    unanimous: int
    disputed: int
    ties: int
    undecided: list[str]
    missing_votes: int
    readers: dict[str, ReaderScores]
    notes: list[str]
    panel: Panel = field(repr=False)
    calls: Indices = field(repr=False)

    @property
    def noun(self) -> str:
        return "patch" if "path" in self.table else "cell"

    @property
    def n(self) -> int:
        return len(self.table)

    def to_labels(self, *, every_score: bool = False) -> LabelSet:
        """Return the cells with their consensus labels and their votes, for the functions that take labels."""
        labels = self.panel.labels
        return replace(labels, points=labels.points.assign(label=self.table["label"].to_numpy()))


def find_consensus(
    source: Labels,
    *,
    method: str = "majority",
    readers: Sequence[str] = (),
    ties: str | None = None,
    min_votes: int = 1,
    positive: str | None = None,
    by_cell: bool = False,
) -> Consensus:
    """Give each patch or cell one label from its readers' first votes, and score each reader, with 95% intervals.

    Args:
        source: Votes, or a file that holds them. A vote table with a `path` column is of patches.
        method: "majority", or "dawid-skene", which weighs each reader by their estimated error rates.
        readers: The readers whose votes count. By default, all the independent ones.
        ties: The class that wins a tie in which it has a part. By default a tied item is undecided.
        min_votes: An item with fewer votes is undecided.
        positive: The class of `sensitivity`. By default mitosis, or the highest number, or else the rarest class.
        by_cell: Take single items as the independent units of the intervals, not cases.

    Example:
        >>> from histobench import LabelSet
        >>> cells = {"image": ["a.png"] * 2, "x": [10, 90], "y": [10, 90]}
        >>> votes = {"point": [0, 0, 0, 1, 1, 1], "reader": ["Ann", "Bo", "Cy"] * 2, "label": list("aabbbb")}
        >>> found = find_consensus(LabelSet.build(cells, votes=votes))
        >>> found.counts, found.readers["Cy"].departures
        ({'a': 1, 'b': 1}, 1)
    """
    if method not in METHODS:
        raise InputError(f"There is no method {method}. The methods are: {', '.join(METHODS)}.")
    panel = panel_of(source, readers, by_cell=by_cell)
    votes, classes = panel.votes, panel.classes
    if not 1 <= min_votes <= len(panel.readers):
        raise InputError(f"--min-votes must be from 1 to the number of readers, {len(panel.readers)}.")
    tallies = tally(votes, len(classes))
    cast = tallies.sum(axis=1)
    support, rates, notes = _support(panel, tallies, method)
    calls, leads = leading(support)
    tied = (calls == NO_CALL) & (cast >= min_votes)
    if ties is not None:
        winner = classes.index(class_among(classes, ties, "--ties"))
        calls = np.where(tied & leads[:, winner], winner, calls)
    calls = np.where(cast >= min_votes, calls, NO_CALL)
    positive = _positive(classes, tallies) if positive is None else class_among(classes, positive, "--positive")

    table = _items(panel.labels)
    noun, names = "patch" if "path" in table else "cell", _names(table)
    own = np.arange(len(calls)), np.where(calls == NO_CALL, support.argmax(axis=1), calls)
    table = table.assign(
        label=np.array([*classes, UNCLASSIFIED])[calls],
        confidence=np.where(calls == NO_CALL, np.nan, support[own]),
        agreement=[f"{n} of {of}" for n, of in zip(tallies[own], cast, strict=True)],
    )
    notes += _about_undecided(noun, names, tied, calls, cast < min_votes, ties)
    notes += _about_votes(panel, noun, cast, calls, min_votes)
    if isinstance(source, pd.DataFrame) and len(source) == len(table):
        table = table.set_axis(source.index)  # so that its columns can be assigned to the caller's table
    return Consensus(
        method=method,
        positive=positive,
        table=table,
        counts={name: int((calls == index).sum()) for index, name in enumerate(classes)},
        unanimous=int(((tallies > 0).sum(axis=1) == 1)[cast > 1].sum()),
        disputed=int(((tallies > 0).sum(axis=1) > 1).sum()),
        ties=int(tied.sum()),
        undecided=names[calls == NO_CALL].tolist(),
        missing_votes=int((votes < 0).sum()),
        readers={
            name: _reader_scores(panel, reader, calls, classes.index(positive), rates)
            for reader, name in enumerate(panel.readers)
        },
        notes=notes + panel.notes,
        panel=panel,
        calls=calls,
    )


def write_consensus(
    consensus: Consensus, out: Path | str, *, patches: Path | str | None = None, overwrite: bool = False
) -> list[str]:
    """Write the labels with their confidence, as a table of cells or a patch table that `train` takes. Returns notes.

    Args:
        consensus: The result of `find_consensus`. Undecided cells are `unclassified`, and undecided patches left out.
        out: The CSV file. Patches' paths are written relative to it.
        patches: A patch table whose paths and further columns, such as `split` and `site`, the labels are to have.
        overwrite: Replace `out` if it exists.

    Example:
        >>> import pathlib, tempfile
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "votes.csv").write_text("path,Ann,Bo\\n1.png,a,a\\n2.png,b,b")
        >>> notes = write_consensus(find_consensus(folder / "votes.csv"), folder / "labels.csv")
        >>> (folder / "labels.csv").read_text().splitlines()[:2]
        ['path,label,confidence,agreement', '1.png,a,1.0,2 of 2']
    """
    out, labels, table = Path(out), consensus.panel.labels, consensus.table.reset_index(drop=True)
    check_table_path(out, [*labels.sources, *([Path(patches)] if patches else [])], overwrite)
    if consensus.noun == "cell":
        if patches is not None:
            raise InputError(f"--patches is for votes on patches, and {labels.name} has no column of their paths.")
        write_table(out, table)
        return []
    folder = labels.sources[0].parent if labels.sources else Path()
    notes: list[str] = []
    if patches is not None:
        (table, notes), folder = _joined(table, labels.name, Path(patches)), Path(patches).parent
    start, folder = out.parent.resolve(), folder.resolve()
    paths = [Path(os.path.relpath(folder / name.replace("\\", "/"), start)).as_posix() for name in table["path"]]
    write_table(out, table.assign(path=paths)[consensus.calls != NO_CALL])
    if "split" not in map(column_key, table):
        notes.append(f"{out.name} has no split. Before `train`, draw one with `data split`, or pass --patches.")
    return notes


Rates = dict[str, list[list[Figure]]]


def _support(panel: Panel, tallies: Indices, method: str) -> tuple[Floats, Rates | None, list[str]]:
    """Each item's vote shares or posterior, Dawid-Skene's rates by reader and class, and notes."""
    cast = tallies.sum(axis=1)
    support = tallies / np.maximum(cast, 1)[:, None]
    if method == "majority":
        return support, None, []
    if not (cast >= 3).any():
        raise InputError(
            f"Dawid-Skene takes three votes on the same items, and {panel.labels.name} has at most two: nothing says "
            "which of two readers errs. Use --method majority."
        )
    group = np.unique(panel.group[cast > 0], return_inverse=True)[1]
    fit = dawid_skene(panel.votes[cast > 0], group, len(panel.classes))
    support[cast > 0] = fit.posterior
    notes: list[str] = []
    if not fit.converged:
        notes.append(Alert("The Dawid-Skene fit did not settle: these votes say too little of the readers' errors."))
    if panel.has_tie_breaker:
        notes.append(
            Alert(
                "A reader was called in mostly for disputes, so these votes do not determine Dawid-Skene's error "
                "rates. Use --method majority."
            )
        )
    by_majority = leading(tallies.astype(float))[0]
    changed = int(((leading(support)[0] != by_majority) & (by_majority != NO_CALL)).sum())
    notes.append(Remark(f"Dawid-Skene overrules the majority on {counted(changed, 'item')}."))
    return support, {"sensitivity": fit.sensitivity, "specificity": fit.specificity}, notes


def _positive(classes: list[str], tallies: Indices) -> str:
    if MITOSIS in classes:
        return MITOSIS
    return in_natural_order(classes)[-1] if are_numbers(classes) else classes[int(tallies.sum(axis=0).argmin())]


def _reader_scores(panel: Panel, reader: int, calls: Indices, positive: int, rates: Rates | None) -> ReaderScores:
    own, n_classes = panel.votes[:, reader], len(panel.classes)
    others = CallScores.of(own, majority_of_others(panel.votes, reader, n_classes), panel.group, n_classes, positive)
    per_class = {
        name: {
            rate: (rates[rate][reader][k] if rates else others.figures[f"{rate}_{k}"]).estimate(_NO_ITEMS)
            for rate in ("sensitivity", "specificity")
        }
        for k, name in enumerate(panel.classes)
    }
    return ReaderScores(
        votes=int((own >= 0).sum()),
        departures=int(((own >= 0) & (calls >= 0) & (own != calls)).sum()),
        per_class=per_class,
        agreement=others.agreement,
        against_others=others,
        **per_class[panel.classes[positive]],
    )


def _about_undecided(
    noun: str, names: pd.Series, tied: np.ndarray, calls: Indices, too_few: np.ndarray, ties: str | None
) -> list[str]:
    fate = "Left out of the labels" if noun == "patch" else f"Labelled {UNCLASSIFIED}"
    still_tied = tied & (calls == NO_CALL)
    notes: list[str] = []
    if still_tied.any():
        remedy = " --ties CLASS settles them." * (ties is None)
        notes.append(
            Alert(
                f"{fate}: {counted(int(still_tied.sum()), noun)} with tied votes ({listing(names[still_tied], 3)}). "
                f"They are the hard ones, so scores on the rest flatter.{remedy}"
            )
        )
    if ties is not None:
        settled = int((tied & ~still_tied).sum())
        no_effect = Alert(f"--ties has no effect: {ties} has a part in no tie.")
        notes.append(f"By --ties, {ties} is the label of {counted(settled, 'tie')}." if settled else no_effect)
    if too_few.any():
        notes.append(f"{fate}: {counted(int(too_few.sum()), noun)} with too few votes ({listing(names[too_few], 3)}).")
    return notes


def _about_votes(panel: Panel, noun: str, cast: Indices, calls: Indices, min_votes: int) -> list[str]:
    notes: list[str] = []
    if min_votes > 1 and cast.min() >= min_votes:
        notes.append(Alert(f"--min-votes has no effect: every {noun} has at least {counted(min_votes, 'vote')}."))
    if alone := int(((cast == 1) & (calls != NO_CALL)).sum()):
        notes.append(
            f"The label of {counted(alone, noun)} rests on one vote. --min-votes 2 leaves such items undecided."
        )
    if panel.has_tie_breaker:
        notes.append(
            Alert(
                "A reader was called in mostly for disputes. The others' majority then exists only on easy items, "
                "which flatters the first readers. Name those alone with --readers to score them."
            )
        )
    if gaps := {name: n for name, n in zip(panel.readers, (panel.votes < 0).sum(axis=0), strict=True) if n}:
        missing = listing((f"{n:,} of {name}" for name, n in gaps.items()), 10)
        notes.append(f"Missing votes, which count for no class: {missing}.")
    return notes


def _items(labels: LabelSet) -> pd.DataFrame:
    """What the source says of each item, besides its votes and its class."""
    others = pd.DataFrame(index=labels.points.index) if labels.other_columns is None else labels.other_columns
    others = others.loc[:, [column_key(name) not in ("confidence", "agreement") for name in others]]
    images = labels.images.iloc[labels.image_index].reset_index()
    placed = labels.points["x"].notna().all() and NO_IMAGE not in labels.images.index
    if "source_path" in others and not placed:
        twice = others["source_path"][others["source_path"].duplicated()]
        raise InputError(f"{labels.name} has several rows for {listing(twice.unique(), 3)}. Keep one, or see --where.")
    facts = images[["case", "mpp"]].loc[:, lambda frame: frame.apply(known).any()]
    if "case" in facts and any(others[name].tolist() == facts["case"].tolist() for name in others):
        facts = facts.drop(columns="case")  # it is there under its own name, such as patient
    table = pd.concat([labels.points[["image", "x", "y"] if placed else []], facts, others], axis=1)
    table = table.loc[:, ~table.columns.map(column_key).duplicated()].convert_dtypes()
    return table[["path", *table.columns.drop("path")]] if "path" in table else table


def _joined(table: pd.DataFrame, name: str, patches: Path) -> tuple[pd.DataFrame, list[str]]:
    """Join a patch table's paths and columns to the consensus, in place of the vote table's own.

    Its classes are not taken.
    """
    rows, unvoted = rows_of_patches(table["path"], name, patches)
    of_classes = ("label", "class_index", "votes", "confidence", "agreement")
    rows = rows.loc[:, [column_key(column) not in of_classes for column in rows]]
    joined = pd.concat([rows, table], axis=1)
    return joined.loc[:, ~joined.columns.map(column_key).duplicated()], unvoted


def _names(table: pd.DataFrame) -> pd.Series:
    """What to call each item in a message."""
    if "path" in table:
        return table["path"].astype(str)
    if "image" in table and "x" in table:
        return pd.Series([f"{image} at ({x}, {y})" for image, x, y in table[["image", "x", "y"]].itertuples(False)])
    ids = next((table[name] for name in table if column_key(name) in ("cell", "cell_id", "id")), None)
    return pd.Series([f"cell {n}" for n in (range(1, len(table) + 1) if ids is None else ids)])
