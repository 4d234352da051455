"""What is decided when a project is made, and never changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from histobench.errors import InputError, listing
from histobench.labels.alignment import Distance
from histobench.labels.model import UNCLASSIFIED

PROTOCOLS = ("blinded", "independent")
CELL, PATCH = "cell", "patch"
CONSENSUS = "Consensus"
MAX_CLASSES = 9  # a digit key each
MAX_READERS = 32
MAX_NAME = 80
MAX_CELLS = 1_000_000
_RANGES = {"passes": (0, 10), "field_px": (128, 4096), "crop_px": (32, 1024), "seed": (0, 2**32 - 1)}


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} is one of {listing(choices)}, not {value}.")


def check_range(option: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{option} must be from {low:,} to {high:,}, not {value:,}.")


def check_names(kind: str, names: Sequence[str], *, reserved: str) -> None:
    seen = set()
    for name in names:
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise InputError(f"The name of a {kind} takes 1 to {MAX_NAME} printable characters, unlike {name[:99]!r}.")
        if name.casefold() == reserved.casefold():
            raise InputError(f"A {kind} cannot be called {name}: exports give that name another meaning.")
        if name.casefold() in seen:
            raise InputError(f"The {kind} {name} is named twice.")
        seen.add(name.casefold())


@dataclass(frozen=True)
class Settings:
    """A project's settings.

    The first of `classes` is the one searched for. With the `unit` "patch", each image is judged whole.
    """

    id: str
    name: str
    protocol: str
    classes: list[str]
    passes: int
    field_px: int
    overlap_px: int
    crop_px: int
    radius: float
    radius_unit: str
    seed: int
    unit: str = CELL

    @property
    def distance(self) -> Distance:
        return Distance(self.radius, self.radius_unit)

    def radius_px(self, mpp: float | None) -> float:
        return self.radius / mpp if mpp and self.radius_unit == "um" else self.radius

    def check(self) -> None:
        check_choice("--protocol", self.protocol, PROTOCOLS)
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise InputError(f"--classes takes 2 to {MAX_CLASSES} names: first the class sought, then its look-alikes.")
        check_names("class", self.classes, reserved=UNCLASSIFIED)
        for name, (low, high) in _RANGES.items():
            check_range(f"--{name.replace('_', '-')}", getattr(self, name), low, high)
        check_range("--overlap-px", self.overlap_px, 0, self.field_px // 2)
        if not self.radius:
            raise InputError(f"--radius-{self.radius_unit} must be above 0.")
