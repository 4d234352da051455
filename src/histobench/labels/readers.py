"""The labels that some of a set's readers gave, in place of those that were settled."""

from collections.abc import Sequence
from dataclasses import replace

from histobench.errors import InputError, counted, listing
from histobench.labels.model import UNCLASSIFIED, LabelSet, left_out
from histobench.notes import Remark


def has_any(labels: LabelSet, readers: Sequence[str]) -> bool:
    return bool({name.casefold() for name in readers} & {name.casefold() for name in labels.readers})


def spelled(labels: LabelSet, readers: Sequence[str]) -> list[str]:
    """Return the readers' names as the set spells them, and refuse one that it does not have."""
    by_key = {name.casefold(): name for name in labels.readers}
    if absent := [name for name in readers if name.casefold() not in by_key]:
        raise InputError(f"{labels.name} has no reader {absent[0]}. It has: {listing(labels.readers, 20) or 'none'}.")
    return list(dict.fromkeys(name if name in labels.readers else by_key[name.casefold()] for name in readers))


def of_readers(labels: LabelSet, readers: Sequence[str], *, keep_settled: bool = True) -> LabelSet:
    """Relabel a set by some readers' first votes: one reader's own cells and classes, or what several agree on.

    With `keep_settled`, naming every one of several readers changes no class: in a vote table, it only says which
    columns hold votes.
    """
    chosen = spelled(labels, readers)
    votes = labels.votes[labels.votes["reader"].isin(chosen)].reset_index(drop=True)
    calls = votes.drop_duplicates(["point", "reader"]).groupby("point")["label"]
    agreed = calls.first().where(calls.nunique() == 1).reindex(labels.points.index).fillna(UNCLASSIFIED).astype(str)
    changed = int((agreed != labels.points["label"]).sum())
    if keep_settled and len(chosen) == len(labels.readers) > 1:
        return labels.noting(
            *["The cells keep their settled classes. Name one reader for that reader's own."] * bool(changed)
        )
    own = replace(labels, points=labels.points.assign(label=agreed), votes=votes, readers=tuple(chosen))
    own = replace(own, arbiters=tuple(name for name in labels.arbiters if name in chosen))
    if len(chosen) > 1:
        note = f"A cell's class is what {listing(chosen)} agree on. That changes {counted(changed, 'settled cell')}."
        return own.noting(*[note] * bool(changed))
    own = own.select(own.points.index.isin(votes["point"]))
    notes = left_out(len(labels.points) - len(own.points), "cell", f"with no vote of {chosen[0]}")
    return own.noting(Remark(f"The classes are the first votes of {chosen[0]}."), *notes)
