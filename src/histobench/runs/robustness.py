"""The folder that `robustness` writes, and the figures and the closing sentence that follow from its tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.documents import read_record, write_json
from histobench.files.tables import read_own_table, write_table
from histobench.images.shifts import SHIFTS
from histobench.notes import Alert, Caveat, Remark
from histobench.results import Result
from histobench.stats.classification import Indices, balanced_accuracy, mean_auroc
from histobench.stats.intervals import Estimate, Figure, few_groups_note, holm
from histobench.stats.power import LEVEL
from histobench.stats.site_features import robustness_index, site_from_label
from histobench.stats.sites import MIN_FALL, auroc_within, shortcut_notes

FORMAT_VERSION = 1
UNSHIFTED = "none"
METRICS = {"auroc": "AUROC", "balanced_accuracy": "balanced accuracy"}
_NOTE_KINDS = {"alert": Alert, "caveat": Caveat, "remark": Remark, "str": str}


@dataclass(frozen=True)
class BesideChance(Estimate, keys="value low high chance"):
    """An estimate, and in `chance` what it would be if the features said nothing."""

    chance: float | None = None


@dataclass(frozen=True)
class Change(Result):
    """A metric under a shift: its `value`, that of the same patches `unshifted`, and the paired `change`.

    `p_value` is corrected by Holm's method for all the shifts and both metrics.
    """

    value: float | None
    unshifted: float | None
    change: Estimate
    p_value: float | None

    @property
    def is_fall(self) -> bool:
        """Whether the test shows a fall, and it is large enough to matter."""
        return self.p_value is not None and self.p_value < LEVEL and float(self.change) <= -MIN_FALL


@dataclass(frozen=True)
class Shifted(Result):
    """The scores under one `amount` of one `shift`, which `description` puts in words."""

    shift: str
    amount: float
    description: str
    auroc: Change
    balanced_accuracy: Change


@dataclass(frozen=True)
class Robustness(Result, keys="* -facts sentence", rows="shifts"):
    """How far a classifier depends on the site, and how its scores change under shifts.

    The four figures on sites are None where they cannot be measured, and a note says why.

    Attributes:
        report: The page. Its folder holds the tables that these figures come from.
        n: The patches that were shifted.
        groups: Their patients, if those are known.
        unshifted: The `auroc` and `balanced_accuracy` of those patches as they are.
        shifts: A row for each amount of each shift.
        sites: The sites that the features were tested on.
        site_patches: The patches that they were tested on.
        site_accuracy: The balanced accuracy with which a linear model tells the site of other patients from them.
        site_accuracy_from_label: What the label alone would give, since sites differ in their mix of classes.
        robustness_index: Near 1 if patches lie beside their class, and near 0 if they lie beside their site.
        auroc_within_sites: The unshifted AUROC between patches of the same site.
        learnt_the_site: Whether the AUROC falls to chance within sites.
        facts: The run, model, data, split and folds, how many patches there were to draw from, and whether the data is
            synthetic.
    """

    report: Path
    n: int
    groups: int | None
    unshifted: dict[str, Estimate]
    shifts: list[Shifted]
    notes: list[str]
    facts: dict[str, Any]
    sites: tuple[str, ...] = ()
    site_patches: int = 0
    site_accuracy: BesideChance | None = None
    site_accuracy_from_label: float | None = None
    robustness_index: BesideChance | None = None
    auroc_within_sites: Estimate | None = None
    learnt_the_site: bool = False

    @property
    def sentence(self) -> str:
        """The conclusion, in one plain sentence."""
        return f"{self._on_sites()}, and {self._on_shifts()}."

    def _on_sites(self) -> str:
        if self.learnt_the_site:
            within = f"(AUROC {self.auroc_within_sites:.2f} within sites)"
            return f"The model may have learnt the site and not the class {within}"
        if (found := self.site_accuracy) is None or found.low is None:
            return "Whether the features give away the site could not be tested"
        figures = f"({found:.0%} right, against {found.chance:.0%} by chance)"
        if found.low > (self.site_accuracy_from_label or 0):
            return f"The model's features give away the site {figures}"
        if found.low > (found.chance or 0):
            return f"The features were not shown to give away the site any more than the label does {figures}"
        return f"The features were not shown to give away the site {figures}"

    def _on_shifts(self) -> str:
        every = [(row, key, getattr(row, key)) for row in self.shifts for key in METRICS]
        if falls := [one for one in every if one[2].is_fall]:
            row, key, worst = min(falls, key=lambda one: float(one[2].change))
            *others, last = dict.fromkeys(SHIFTS[one[0].shift].name for one in falls)
            kinds = f"{', '.join(others)} and {last}" if others else last
            return (
                f"its score falls under shifts of {kinds}, most with {row.description} "
                f"({METRICS[key]} from {worst.unshifted:.2f} to {worst.value:.2f})"
            )
        if not (lows := [one[2].change.low for one in every if one[2].change.low is not None]):
            return "the patients or classes are too few to test the effect of any shift"
        if min(lows) > -MIN_FALL:
            return f"no shift lowers its score by more than {MIN_FALL}"
        return f"no shift was shown to lower its score, though {_doubt(every, -min(lows))}"

    def _remarks(self) -> list[str]:
        return [self.sentence, *super()._remarks()]


def _doubt(every: list[tuple[Shifted, str, Change]], largest_possible: float) -> str:
    """Say what is left open where no fall was shown."""
    row, key, worst = min(every, key=lambda one: one[2].change.value or 0)
    if float(worst.change) > -MIN_FALL:
        return f"a fall of up to {largest_possible:.2f} is not ruled out"
    fall = f"from {worst.unshifted:.2f} to {worst.value:.2f}"
    return f"a fall like that seen with {row.description} ({METRICS[key]} {fall}) is not ruled out"


class RobustnessFolder:
    """The files of `robustness`. Its record is written first, and marked finished last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "robustness.json"
        self.shifts_file = path / "shifts.csv"
        self.sites_file = path / "sites.csv"
        self.metrics_file = path / "metrics.json"
        self.report_file = path / "report.html"

    def exists(self) -> bool:
        return self.record_file.exists()

    def refuse_others(self, identity: str) -> None:
        """Refuse a folder that holds anything but an earlier answer to the same question."""
        if self.exists() and read_record(self.record_file).get("identity") != identity:
            raise InputError(f"{self.path} holds the robustness of another model or other data. Choose another --out.")
        names = [] if self.exists() or not self.path.exists() else [file.name for file in self.path.iterdir()]
        if others := sorted(name for name in names if not name.startswith(".")):
            raise InputError(f"{self.path} holds other files ({listing(others, 3)}). Choose another --out.")

    def store(self, facts: dict[str, Any], notes: list[str], shifts: pd.DataFrame, sites: pd.DataFrame | None) -> None:
        kinds = [[type(note).__name__.lower(), note] for note in dict.fromkeys(notes)]
        record = {"format_version": FORMAT_VERSION, **facts, "notes": kinds, "has_sites": sites is not None}
        write_json(self.record_file, record | {"state": "running"})
        write_table(self.shifts_file, shifts)
        if sites is not None:
            write_table(self.sites_file, sites)
        write_json(self.record_file, record | {"state": "finished"})

    def result(self) -> Robustness:
        """Compute the figures from the stored tables."""
        record = read_record(self.record_file)
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later histobench. Upgrade to open it.")
        if record["state"] != "finished":
            raise InputError(f"{self.path} has not finished. Repeat its command.")
        required = ["shift", "id", "label", "call", *(f"prob_{name}" for name in record["classes"])]
        table = read_own_table(self.shifts_file, required, numbers="amount|(?s:prob_.*)")
        plain, classes = table[table["shift"] == UNSHIFTED], pd.Index(record["classes"])
        unshifted, n_units = _figures(plain, classes), int(_units(plain).max()) + 1
        notes = [_NOTE_KINDS.get(kind, str)(note) for kind, note in record["notes"]]
        notes += filter(None, [few_groups_note(n_units, "patient" if "group" in plain else "patch")])
        found = Robustness(
            report=self.report_file,
            n=len(plain),
            groups=n_units if "group" in plain else None,
            unshifted={key: figure.estimate("it takes two classes") for key, figure in unshifted.items()},
            shifts=_changes(table[table["shift"] != UNSHIFTED], unshifted, classes),
            notes=notes,
            facts={key: record[key] for key in ("run", "model", "data", "split", "synthetic")}
            | {key: record.get(key) for key in ("folds", "drawn_from")},
        )
        if "site" in plain and plain["site"][plain["site"] != ""].nunique() > 1:
            found = _with_scores_within_sites(found, plain[plain["site"] != ""], classes)
        if record["has_sites"]:
            sites = read_own_table(self.sites_file, ["id", "label", "site", "recovered_site"], numbers="same_.*")
            found = _with_site_features(found, sites)
        return found


def _units(rows: pd.DataFrame) -> Indices:
    return pd.factorize(rows["group" if "group" in rows else "id"], sort=True)[0]


def _arrays(rows: pd.DataFrame, classes: pd.Index) -> tuple[Indices, np.ndarray, Indices]:
    """Return the labels, probabilities and patients."""
    return classes.get_indexer(rows["label"]), rows[[f"prob_{name}" for name in classes]].to_numpy(), _units(rows)


def _figures(rows: pd.DataFrame, classes: pd.Index) -> dict[str, Figure]:
    labels, probabilities, units = _arrays(rows, classes)
    return {
        "auroc": mean_auroc(labels, probabilities, units),
        "balanced_accuracy": balanced_accuracy(labels, classes.get_indexer(rows["call"]), units),
    }


def _changes(table: pd.DataFrame, unshifted: dict[str, Figure], classes: pd.Index) -> list[Shifted]:
    scored = {step: _figures(rows, classes) for step, rows in table.groupby(["shift", "amount"], sort=False)}
    paired = {(step, key): figures[key] - unshifted[key] for step, figures in scored.items() for key in METRICS}
    tested = {where: p for where, difference in paired.items() if (p := difference.p_value()) is not None}
    corrected = dict(zip(tested, holm(list(tested.values())), strict=True)) if tested else {}

    def change(step: tuple[str, float], key: str) -> Change:
        value, before = scored[step][key].estimate().value, unshifted[key].estimate().value
        return Change(value, before, paired[step, key].estimate("it takes two classes"), corrected.get((step, key)))

    return [
        Shifted(kind, float(amount), SHIFTS[kind].words.format(amount), *(change((kind, amount), m) for m in METRICS))
        for kind, amount in scored
    ]


def _with_scores_within_sites(found: Robustness, rows: pd.DataFrame, classes: pd.Index) -> Robustness:
    scores = auroc_within(*_arrays(rows, classes), pd.factorize(rows["site"])[0])
    within, notes = shortcut_notes(scores, "site")
    notes += found.notes
    return replace(found, auroc_within_sites=within, learnt_the_site=scores.is_all_shortcut, notes=notes)


def _with_site_features(found: Robustness, rows: pd.DataFrame) -> Robustness:
    (sites, names), units = pd.factorize(rows["site"], sort=True), _units(rows)
    accuracy = balanced_accuracy(sites, names.get_indexer(rows["recovered_site"]), units).estimate()
    figure, chance = robustness_index(rows, units)
    index, notes = None, []
    if 0 < chance < 1 and not np.isnan(figure.value):
        index = BesideChance(**vars(figure.estimate()), chance=chance)
    else:
        notes.append("No robustness index: it takes a class at two sites, and a site with two classes.")
    if len(rows) != found.n:
        notes.append(Remark(f"The features are those of {counted(len(rows), 'patch')}."))
    return replace(
        found,
        sites=tuple(names),
        site_patches=len(rows),
        site_accuracy=BesideChance(**vars(accuracy), chance=1 / len(names)),
        site_accuracy_from_label=site_from_label(pd.factorize(rows["label"])[0], sites),
        robustness_index=index,
        notes=found.notes + notes,
    )
