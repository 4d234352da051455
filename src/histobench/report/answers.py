"""The sentences that open a page, and the one rule for when a difference may be called a difference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from histobench.datasets.load import SYNTHETIC_MARKER
from histobench.notes import Alert, Caveat, Remark, by_weight
from histobench.stats.intervals import MIN_GROUPS, Estimate, p_text

LEVEL = 0.05
SYNTHETIC = "The data is synthetic. These figures say nothing about real tissue."


@dataclass(frozen=True)
class Answer:
    """What a page says first.

    Attributes:
        subject: One sentence on what was measured or compared, and on whom.
        finding: One sentence on the result, or two short ones.
        notes: All the page's notes. The first `Alert`, or else the first `Caveat`, is the page's caveat. The other
            warnings follow the headline figures, and each `Remark` is folded away.
        synthetic: Whether the data is synthetic, which the page then says above all else.
        limit: What a page of this kind can never show. It is the caveat if no note is, before other warnings.
    """

    subject: str
    finding: str
    notes: Sequence[str] = ()
    synthetic: bool = False
    limit: str | None = None

    @property
    def caveat(self) -> str | None:
        warnings = [note for note in by_weight(self.notes) if not isinstance(note, Remark)]
        weighty = [note for note in warnings if isinstance(note, Alert | Caveat)]
        return next(filter(None, [*weighty, self.limit, *warnings]), None)

    @property
    def other_warnings(self) -> list[str]:
        caveat = self.caveat
        return [note for note in by_weight(self.notes) if not isinstance(note, Remark) and note != caveat]

    @property
    def remarks(self) -> list[str]:
        limit = [self.limit] if self.limit and self.limit != self.caveat else []
        return limit + [note for note in by_weight(self.notes) if isinstance(note, Remark)]


def is_synthetic(files: Iterable[Path]) -> bool:
    """Whether any of these files lies in a folder that the demo marked as synthetic."""
    return any((folder / SYNTHETIC_MARKER).exists() for folder in {file.parent for file in files})


class Outcome(Enum):
    """What a test allows one to say of a difference."""

    HIGHER = auto()
    LOWER = auto()
    NOT_TOLD_APART = auto()
    UNTESTED = auto()


def outcome(estimate: Estimate | None, p: float | None = None, *, against: float = 0.0) -> Outcome:
    """Return HIGHER or LOWER only if the interval excludes `against`, and `p`, where one is given, is below 0.05."""
    if estimate is None or estimate.low is None or estimate.high is None:
        return Outcome.UNTESTED
    if estimate.low <= against <= estimate.high or (p is not None and p >= LEVEL):
        return Outcome.NOT_TOLD_APART
    return Outcome.HIGHER if estimate.low > against else Outcome.LOWER


def joined(names: Iterable[object], limit: int = 4) -> str:
    """Give "a", "a and b", "a, b and c" or "a, b, c, d and 5 more"."""
    words = [str(name) for name in names]
    if len(words) > limit + 1:
        words = [*words[:limit], f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(name: object) -> str:
    """Set a user's name apart in a sentence, since it may hold commas or ordinary words."""
    return f"“{name}”"


def _three_places(value: float) -> str:
    """Give three decimals, or for a tiny value as many as show that it is not zero."""
    return f"{value:.3f}" if abs(value) >= 0.0005 or abs(value) < 1e-6 else f"{value:.6f}".rstrip("0")


def p_words(p: float, name: str = "p") -> str:
    return f"{name} {'' if p_text(p).startswith('<') else '= '}{p_text(p)}"


def negated(difference: Estimate) -> Estimate:
    """Return b minus a, given a minus b."""
    value, low, high = (None if end is None else 0 - end for end in (difference.value, difference.high, difference.low))
    return Estimate(value, low, high, difference.reason)


def in_words(estimate: Estimate, p: float | None = None, *, p_name: str = "p") -> str:
    """Give "0.812 (95% interval 0.700 to 0.900)", with the p-value inside the brackets if there is one."""
    if estimate.value is None:
        return "undefined"
    if estimate.low is None or estimate.high is None:
        return _three_places(estimate.value)
    test = "" if p is None else f"; {p_words(p, p_name)}"
    value, low, high = map(_three_places, (estimate.value, estimate.low, estimate.high))
    return f"{value} (95% interval {low} to {high}{test})"


def difference_sentence(
    first: str,
    second: str,
    metric: str,
    difference: Estimate | None,
    p: float | None = None,
    *,
    unit: str = "patient",
    p_name: str = "p",
) -> str:
    """Say how `first` compares with `second`, and no more than the test allows.

    Args:
        first: A name, as it is to be shown.
        second: The other name.
        metric: Such as "AUROC".
        difference: The first's figure minus the second's.
        p: The p-value, if there is one. It may be corrected for several tests, and then decides.
        unit: What the intervals are over.
        p_name: What to call the p-value, such as "Holm-corrected p".
    """
    if difference is None or difference.value is None:
        return f"{first} and {second} cannot be compared, because the difference in {metric} is undefined."
    size = in_words(difference, p, p_name=p_name)
    match outcome(difference, p):
        case Outcome.HIGHER:
            return f"{first} has a higher {metric} than {second}, by {size}."
        case Outcome.LOWER:
            gap = negated(difference)
            return f"{first} has a lower {metric} than {second}, by {in_words(gap, p, p_name=p_name)}."
        case Outcome.NOT_TOLD_APART:
            return f"{first} and {second} were not told apart: the difference in {metric} is {size}."
    return (
        f"{first} and {second} differ in {metric} by {size.lstrip('-')}, "
        f"which cannot be tested with fewer than {MIN_GROUPS} {unit}s."
    )


def against_chance(figure: Estimate, chance: float = 0.5) -> str:
    """Return the words that follow an AUROC or a kappa, as in ", which is better than chance"."""
    return {
        Outcome.HIGHER: ", which is better than chance",
        Outcome.LOWER: ", which is worse than chance",
        Outcome.NOT_TOLD_APART: ", which was not told apart from chance",
        Outcome.UNTESTED: ", with no interval, so it cannot be told from chance" * (figure.value is not None),
    }[outcome(figure, against=chance)]
