"""A status in words and tables, the same for the terminal and the page."""

from dataclasses import dataclass
from typing import Any

from histobench.review.status import ReviewStatus

_STAGES = {
    "screening": "Screening is under way.",
    "read": "The blinded read is under way.",
    "search": "The search for missed cells is under way.",
    "panel": "The panel is judging the disputed cells.",
    "consensus": "The disputed cells are being settled jointly.",
    "done": "Every cell is settled.",
}
_YIELD_ROWS = 20


@dataclass(frozen=True)
class Table:
    """A table of the status. `of_progress` marks the one that changes with every vote."""

    title: str
    header: list[str]
    rows: list[list[object]]
    of_progress: bool = False


def headline(status: ReviewStatus) -> str:
    if status.stage == "done" and not sum(status.counts.values()):
        return "The study has ended with no labelled cell."
    if status.stage == "done" and any(round["excluded"] for round in status.rounds):
        return "Every cell is settled or excluded."
    return _STAGES[status.stage]


def _counts(round: dict[str, Any], classes: list[str], screening: bool) -> list[list[object]]:
    def by_class(name: str, counts: dict[str, int]) -> list[object]:
        return [name, *counts.values(), sum(counts.values())]

    def in_all(name: str, number: int) -> list[object]:
        return [name, *[""] * len(classes), number]

    rows = [in_all("Candidates", round["cells"])] if round["round"] and round["cells"] else []
    rows += [in_all("Not reached", round["unjudged"])] if round["unjudged"] else []
    latest = {marks["reader"]: marks for marks in round["passes"] or []}
    for marks in round["passes"] or []:
        when = f"after pass {marks['pass']}" if marks["pass"] else "as imported"
        when = f"so far, in pass {marks['pass']}" if screening and marks is latest[marks["reader"]] else when
        rows.append(by_class(f"Marks of {marks['reader']} {when}", marks["counts"]))
    rows += [by_class(f"Votes of {name}", counts) for name, counts in (round["votes"] or {}).items()]
    rows += [in_all(f"{name} cannot judge", number) for name, number in (round["cannot_judge"] or {}).items()]
    if round["single"] and sum(round["single"].values()):
        rows.append(by_class("By one reader alone", round["single"]))
    if round["votes"] and round["agreed"] and len(round["votes"]) > 1:
        rows += [by_class("Agreed by all", round["agreed"]), in_all("Disputed", round["disputed"])]
    rows += [in_all(key.capitalize(), round[key]) for key in ("excluded", "corrected") if round[key]]
    return rows + ([by_class("Settled", round["settled"])] if round["settled"] else [])


def _hot_spots(status: ReviewStatus) -> Table:
    rows: list[list[object]] = [
        [spot["image"], f"{spot['area_mm2']:g}", spot["detected"]]
        + (["not yet", ""] if spot["count"] is None else [spot["count"], spot["excluded"]])
        for spot in status.hot_spots
    ]
    return Table(f"Hot spots: {status.classes[0]}", ["Image", "mm²", "Detected", "Corrected count", "Excluded"], rows)


def _agreement(agreement: Any) -> list[list[object]]:
    rows: list[list[object]] = [
        [" and ".join(pair.readers), pair.n, str(pair.observed_agreement), str(pair.cohen_kappa)]
        for pair in (agreement.pairs if agreement else [])
    ]
    if len(rows) > 1:
        rows.append(["All (Fleiss' kappa)", agreement.fleiss_n, "", str(agreement.fleiss_kappa)])
    return rows


def _yield(batches: list[dict[str, int]]) -> list[list[object]]:
    size = max(1, -(-len(batches) // _YIELD_ROWS))
    groups = [batches[start : start + size] for start in range(0, len(batches), size)]
    return [
        [
            " to ".join(dict.fromkeys(str(batch["batch"]) for batch in (group[0], group[-1]))),
            *(sum(batch[key] for batch in group) for key in ("judged", "found", "unsettled")),
        ]
        for group in groups
    ]


def tables(status: ReviewStatus) -> list[Table]:
    classes, unit = status.classes, "Fields" if status.stage == "screening" else "Cells"
    progress = [[p["reader"], p["done"], p["total"], "yes" if p["finished"] else "no"] for p in status.progress]
    found = [Table("Progress", ["Reader", f"{unit} done", "Of", "Handed in"], progress, of_progress=True)]
    found.append(_hot_spots(status))
    for round in status.rounds:
        title = f"Search {round['round']}" if round["round"] else "Manual labels"
        found += [
            Table(title, ["", *classes, "All"], _counts(round, classes, status.stage == "screening")),
            Table(
                f"{title}: agreement of the blind votes, with 95% intervals",
                ["Readers", "Cells", "Agreement", "Kappa"],
                _agreement(round["agreement"]),
            ),
            Table(f"{title}: yield", ["Batch", "Judged", classes[0], "Unsettled"], _yield(round["yield"] or [])),
        ]
    if len(status.rounds) > 1:
        total: list[object] = ["Settled", *status.counts.values(), sum(status.counts.values())]
        found.append(Table("Augmented labels", ["", *classes, "All"], [total]))
    changes: list[list[object]] = [[each["text"], each["time"][:16].replace("T", " ")] for each in status.history]
    found.append(Table("History", ["Change", "Time (UTC)"], changes))
    return [table for table in found if table.rows]
