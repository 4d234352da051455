"""How far readers agree in their votes on the same cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import fisher_exact

from histobench.cohort.strata import lowest
from histobench.errors import InputError, counted, listing
from histobench.files.frames import Values, as_names
from histobench.labels.alignment import Distance, follow, positions
from histobench.labels.arrays import HoldsLabels, Labels, votes_table
from histobench.labels.cases import cases_of
from histobench.labels.model import NO_IMAGE, LabelSet, filters_of, left_out
from histobench.labels.readers import spelled
from histobench.labels.reading import as_labels, holds_table, read_labels
from histobench.labels.strata import cell_strata
from histobench.notes import Alert, Caveat, Remark
from histobench.results import Divisible, Result
from histobench.stats.agreement import confusion, pair_figures, panel_figures
from histobench.stats.assignment import Indices
from histobench.stats.intervals import Estimate, Figure, few_groups_note, merged, unused_option_notes
from histobench.stats.matching import match_points

MAX_CLASSES = 100
MAX_READERS = 100
_ONE_CLASS = "every vote is for one class"


class MaybeMisspelt(str):
    """A note on a class that only one reader uses."""


@dataclass(frozen=True)
class PairAgreement(Result):
    """Two readers on the `n` cells that both voted on. `confusion` has the first one's classes as rows.

    For each class, `agreed_share` is the share that both gave it of the cells that either gave it.
    """

    readers: tuple[str, str]
    n: int
    confusion: list[list[int]]
    observed_agreement: Estimate
    cohen_kappa: Estimate
    positive_agreement: dict[str, Estimate]
    agreed_share: dict[str, Estimate]


@dataclass(frozen=True)
class ReaderAgreement(Divisible, keys="* -unit -sources -filters resampled=unit", rows="_figures"):
    """How far readers agree.

    Fleiss' kappa is of the `fleiss_n` cells with every reader's vote, and Krippendorff's alpha of the `n` cells with at
    least two votes. With `by`, `worst` is the value with the lowest alpha.
    """

    name: str
    readers: list[str]
    classes: list[str]
    n: int
    pairs: list[PairAgreement]
    fleiss_n: int
    fleiss_kappa: Estimate
    krippendorff_alpha: Estimate
    unit: str
    sources: tuple[Path, ...]
    notes: list[str]
    filters: list[str] = field(default_factory=list, kw_only=True)

    @property
    def _figures(self) -> list[dict[str, Any]]:
        of_all = [(", ".join(self.readers), "fleiss_kappa", self.fleiss_n, self.fleiss_kappa)]
        of_all.append((", ".join(self.readers), "krippendorff_alpha", self.n, self.krippendorff_alpha))
        of_pairs = [(", ".join(pair.readers), "cohen_kappa", pair.n, pair.cohen_kappa) for pair in self.pairs]
        return [{"readers": who, "metric": key, "n": n} | found.to_dict() for who, key, n, found in of_all + of_pairs]

    @property
    def stratum_row(self) -> dict[str, Any]:
        return {"n": self.n, "fleiss_kappa": self.fleiss_kappa, "krippendorff_alpha": self.krippendorff_alpha}


@dataclass(frozen=True, eq=False)
class Panel:
    """Readers' first votes on the same items, which are cells or patches.

    Attributes:
        labels: The set that they come from.
        votes: A row for each of its points and a column for each of `readers`: an index of `classes`, or -1.
        group: Each item's case, or whatever else `unit` names, numbered from 0 without gaps.
    """

    labels: LabelSet
    readers: list[str]
    classes: list[str]
    votes: Indices
    group: Indices
    unit: str
    notes: list[str]

    @cached_property
    def has_tie_breaker(self) -> bool:
        """Whether a reader seems to have been called in only to break ties.

        The sign is that the first two votes differ far more often on the items with every vote than on the others.
        """
        votes = self.votes[(self.votes >= 0).sum(axis=1) >= 2]
        two = np.take_along_axis(votes, np.argsort(votes < 0, axis=1, kind="stable")[:, :2], axis=1)
        disputed, complete = two[:, 0] != two[:, 1], (votes >= 0).all(axis=1)
        if complete.all() or not complete.any() or disputed[complete].mean() <= 5 * disputed[~complete].mean():
            return False
        return fisher_exact(confusion(np.column_stack([disputed, complete]).astype(np.intp), 2)).pvalue < 0.001


def independent_readers(labels: LabelSet) -> list[str]:
    """Return the readers other than a joint consensus and those who only settled disputes."""
    return [name for name in labels.readers if name.casefold() != "consensus" and name not in labels.arbiters]


def _choose_readers(labels: LabelSet, asked: Sequence[str]) -> tuple[list[str], list[str]]:
    chosen = spelled(labels, asked)
    notes: list[str] = []
    if not asked:
        chosen = independent_readers(labels)
        arbiters = [name for name in labels.readers if name not in chosen]
        notes += [
            Remark(f"{name} is no independent reader, and is left out unless --readers names it.") for name in arbiters
        ]
    voters = set(labels.votes["reader"])
    notes += [f"{name} gave no vote and is left out." for name in chosen if name not in voters]
    chosen = [name for name in dict.fromkeys(chosen) if name in voters]
    if not 2 <= len(chosen) <= MAX_READERS:
        raise InputError(
            f"This takes the votes of 2 to {MAX_READERS} readers, and {labels.name} gives those of "
            f"{listing(chosen) or 'none'}. Two separate sets of points are compared with `labels compare`."
        )
    return chosen, notes


def _first_votes(labels: LabelSet, readers: list[str]) -> tuple[Indices, list[str], list[str]]:
    """Class indices with a row per point and a column per reader, the classes, and notes."""
    cast = labels.votes[labels.votes["reader"].isin(readers)]
    first = cast.drop_duplicates(["point", "reader"])
    classes, index = np.unique(first["label"].to_numpy(dtype=str), return_inverse=True)
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{labels.name} has votes for {len(classes):,} classes, and the limit is {MAX_CLASSES}. "
            "Name the columns that hold votes with --readers."
        )
    votes = np.full((len(labels.points), len(readers)), -1)
    votes[first["point"], first["reader"].map({name: n for n, name in enumerate(readers)})] = index
    notes: list[str] = [
        *map(Remark, left_out(len(cast) - len(first), "vote", "after a reader's first on the same cell"))
    ]
    for name, voters in first.groupby("label")["reader"]:
        if voters.nunique() == 1:
            notes.append(
                MaybeMisspelt(
                    f"Only {voters.iloc[0]} uses the class {name} ({counted(len(voters), 'vote')}). "
                    "If it is another spelling of a class, rename it with --map."
                )
            )
    return votes, classes.tolist(), notes


def _groups(labels: LabelSet, by_cell: bool) -> tuple[Indices, str, list[str]]:
    if not by_cell and NO_IMAGE not in labels.images.index:
        cases = cases_of(labels.images)
        return cases.of_image[labels.image_index], cases.unit, cases.notes
    note = "Intervals take single cells as independent, so they are too narrow if cells are of the same patients."
    remedy = "name its column with --column case=NAME" if labels.sources else "give the votes a column named case"
    hint = "" if by_cell else f" No case is known: {remedy}."
    few = few_groups_note(len(labels.points), "cell")
    return np.arange(len(labels.points)), "cell", [Caveat(note + hint), *filter(None, [few])]


def _as_votes(source: Labels, readers: Sequence[str], groups: Values | None = None) -> LabelSet:
    if groups is not None and isinstance(source, LabelSet | HoldsLabels | str | PathLike):
        raise InputError("`groups` goes with an array or a DataFrame of votes. Other sources name their own cases.")
    if isinstance(source, LabelSet | HoldsLabels):
        return as_labels(source)
    table = Path(source) if isinstance(source, str | PathLike) else votes_table(source, groups)
    labels = read_labels(table, format="votes" if holds_table(table) else None, readers=readers)
    if not labels.sources and (labels.votes["label"] == "-1").any():
        labels = labels.noting("The vote -1 counts as a class. Mark a missing vote with NaN or None.")
    return labels


def panel_of(source: Labels, readers: Sequence[str], *, by_cell: bool) -> Panel:
    """Gather the first votes of these readers, or of all the independent ones. Some item must have two."""
    readers = as_names(readers)
    labels = _as_votes(source, readers)
    chosen, notes = _choose_readers(labels, readers)
    votes, classes, later = _first_votes(labels, chosen)
    if not ((votes >= 0).sum(axis=1) >= 2).any():
        raise InputError(
            f"No cell of {labels.name} has votes from two of {listing(chosen, 20)}. If each reader placed their own "
            "points, give each a file (`labels convert --where`), and match those with `labels compare`."
        )
    group, unit, about_groups = _groups(labels, by_cell)
    group = np.unique(group, return_inverse=True)[1]
    return Panel(labels, chosen, classes, votes, group, unit, [*notes, *later, *labels.notes, *about_groups])


def _not_in(labels: LabelSet, earlier: LabelSet, radius: Distance) -> LabelSet:
    """The cells that an earlier set lacks, whatever their class: those that a later search added."""
    labels.require_positions()
    (followed,) = follow([earlier], labels)
    kept = np.ones(len(labels.points), dtype=bool)
    kept[match_points(positions(labels, radius.unit), positions(followed, radius.unit), radius.value).a] = False
    if not kept.any():
        raise InputError(f"Every cell of {labels.name} is in {earlier.name} too.")
    note = f"Only the {counted(int(kept.sum()), 'cell')} that {earlier.name} lacks, matched within {radius}."
    if absent := len(followed.points) - int((~kept).sum()):
        note += f" It has {counted(absent, 'cell')} with no match: if cells were moved, pass --radius-px."
    filters = (*labels.filters, f"--not-in {earlier.name}")
    return replace(labels.select(kept), sources=labels.sources + earlier.sources, filters=filters).noting(note)


def _estimates(
    figures: Callable[[Indices, Indices, int], dict[str, Figure]],
    votes: Indices,
    group: Indices,
    n_classes: int,
    needed: int,
) -> tuple[Indices, dict[str, Estimate]]:
    """Return the votes of the cells that have at least `needed`, and their figures. Only their groups count."""
    usable = (votes >= 0).sum(axis=1) >= needed
    if not usable.any():
        return votes[usable], {}
    renumbered = np.cumsum(np.bincount(group[usable]) > 0) - 1
    found = figures(votes[usable], merged(renumbered[group[usable]]), n_classes)
    return votes[usable], {name: figure.estimate(_ONE_CLASS) for name, figure in found.items()}


def _no_cells() -> Estimate:
    return Estimate(None, reason="no cell has the votes of all these readers")


def _pair(readers: tuple[str, str], votes: Indices, classes: list[str], group: Indices) -> PairAgreement:
    shared, found = _estimates(pair_figures, votes, group, len(classes), 2)
    return PairAgreement(
        readers=readers,
        n=len(shared),
        confusion=confusion(shared, len(classes)).tolist(),
        observed_agreement=found.get("observed", _no_cells()),
        cohen_kappa=found.get("cohen_kappa", _no_cells()),
        positive_agreement={name: found.get(f"positive_{n}", _no_cells()) for n, name in enumerate(classes)},
        agreed_share={name: found.get(f"agreed_share_{n}", _no_cells()) for n, name in enumerate(classes)},
    )


def reader_agreement(
    source: Labels,
    *,
    groups: Values | None = None,
    readers: Sequence[str] = (),
    by_cell: bool = False,
    not_in: Labels | None = None,
    radius_px: float | None = None,
    radius_um: float | None = None,
    by: str | None = None,
    patches: Path | str | None = None,
    resamples: int | None = None,
    seed: int | None = None,
) -> ReaderAgreement:
    """Cohen's kappa of each pair of readers, Fleiss' kappa and Krippendorff's alpha, on first votes.

    Args:
        source: Votes: a file, a label set, a DataFrame, or an array with a row for each cell and a column for each
            reader, in which NaN or None is no vote. To choose rows, read them with `read_labels(..., where=...)`.
        groups: With an array or a DataFrame, each row's case.
        readers: The readers to compare. By default, all the independent ones.
        by_cell: Take single cells as the independent units of the intervals, not cases.
        not_in: An earlier set. Only the cells that it lacks are used, such as the candidates that a search added.
        radius_px: How near a cell of `not_in` must be to count as the same, in pixels. By default 0.
        radius_um: The same in micrometres.
        by: A column of the votes or of the image table, such as "site". The result's `by` then has the agreement on
            the cells of each of its values.
        patches: For votes on patches, a patch table that has the column `by`.
        resamples: Has no effect, and a note says so if it is given.
        seed: Likewise.

    Example:
        >>> votes = [[1, 1], [1, 0], [0, 0], [0, 0]]
        >>> f"{reader_agreement(votes).pairs[0].cohen_kappa:.2f}"
        '0.50'
    """
    source = _as_votes(source, readers, groups)
    in_place = radius_px is None and radius_um is None
    if not_in is not None:
        source = _not_in(source, as_labels(not_in), Distance.of("radius", 0 if in_place else radius_px, radius_um))
    elif not in_place:
        raise InputError("A radius is for matching the cells of --not-in, and there is none.")
    if patches is not None and by is None:
        raise InputError("--patches gives the column of --by, and there is none.")
    panel = panel_of(source, readers, by_cell=by_cell)
    whole = _agreement(panel, panel.has_tie_breaker)
    whole = replace(whole, notes=whole.notes + unused_option_notes(resamples, seed))
    if by is None:
        return whole
    strata, notes = cell_strata(by, panel.labels, panel.group, panel.unit, Path(patches) if patches else None)
    found = {}
    for value, rows in strata.items():
        few = [*filter(None, [few_groups_note(len(np.unique(panel.group[rows])), panel.unit)])]
        own = replace(panel, votes=panel.votes[rows], group=panel.group[rows], notes=few)
        found[value] = _agreement(own, panel.has_tie_breaker or own.has_tie_breaker)
    alphas = {value: one.krippendorff_alpha for value, one in found.items()}
    worst, about_worst = lowest(by, alphas, "Krippendorff's alpha")
    return replace(whole, by_column=by, by=found, worst=worst, notes=about_worst + notes + whole.notes)


def _agreement(panel: Panel, has_tie_breaker: bool) -> ReaderAgreement:
    chosen, classes, votes, group = panel.readers, panel.classes, panel.votes, panel.group
    notes: list[str] = []
    pairable, overall = _estimates(panel_figures, votes, group, len(classes), 2)
    complete, of_complete = pairable, overall
    if (pairable < 0).any():
        complete, of_complete = _estimates(panel_figures, votes, group, len(classes), len(chosen))
        share = f"{len(complete):,} of {len(pairable):,} cells that every reader voted on"
        if has_tie_breaker:
            of_complete = {"fleiss_kappa": Estimate(None, reason="a reader was called in for disputes")}
            notes.append(
                Alert(
                    f"The {share} are far more often disputed than the rest, as when a third reader breaks ties. "
                    "Fleiss' kappa of them would mislead, and alpha and that reader's pairs are biased. "
                    "Name the readers who saw every cell with --readers."
                )
            )
        else:
            notes.append(f"Fleiss' kappa is of the {share}. Alpha uses all of them.")
    notes += left_out(len(votes) - len(pairable), "cell", "with fewer than two votes")
    return ReaderAgreement(
        name=panel.labels.name,
        readers=chosen,
        classes=classes,
        n=len(pairable),
        pairs=[
            _pair((chosen[one], chosen[other]), votes[:, [one, other]], classes, group)
            for one, other in combinations(range(len(chosen)), 2)
        ],
        fleiss_n=len(complete),
        fleiss_kappa=of_complete.get("fleiss_kappa", _no_cells()),
        krippendorff_alpha=overall.get("krippendorff_alpha", Estimate(None, reason="no cell has two votes")),
        unit=panel.unit,
        filters=filters_of([panel.labels]),
        sources=panel.labels.sources,
        notes=[*notes, *panel.notes],
    )
