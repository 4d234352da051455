"""What the runs of one model recorded, as words. They are its seeds and their folds."""

from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath
from typing import Any

from histobench._version import __version__
from histobench.errors import counted
from histobench.files.documents import read_yaml
from histobench.report.answers import joined, quoted
from histobench.report.methods.citations import cite
from histobench.runs.folder import RunFolder
from histobench.stats.intervals import MIN_GROUPS

_LIBRARIES = {"histobench": "histobench", "python": "Python", "torch": "PyTorch", "timm": "timm"}


def every(names: Iterable[object]) -> str:
    """Give "a, b and c", and leave none out."""
    return joined(words := list(names), len(words))


def file_name(place: object) -> str:
    """Quote the end of a path or a URL, since the rest means nothing to a reader, and may be private."""
    return quoted(PureWindowsPath(str(place).partition("?")[0]).name)


def in_words(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(in_words, value))
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.4g}"
    return f"{value:,g}" if isinstance(value, int | float) else str(value)


def span(values: Iterable[Any]) -> str:
    """Give the one value that all have, or else the range of numbers, or the alternatives."""
    found = list(values)
    if all(isinstance(value, int | float) for value in found):
        return " to ".join(dict.fromkeys(map(in_words, (min(found), max(found)))))
    return " or ".join(dict.fromkeys(map(in_words, found)))


class Records:
    """The settings and records of runs that were asked for alike, but for the seed.

    `records[key]` is a setting as it was used, or None if the release that made the runs did not have it. What `auto`
    stood for can differ between folds, so `setting` and `fact` give a range.
    """

    def __init__(self, runs: Sequence[RunFolder]) -> None:
        self.parts = [part for run in runs for part in run.folds().values() or [run]]
        self.configs = [read_yaml(part.config_file) for part in self.parts]
        self.records = [part.record() for part in self.parts]

    def __getitem__(self, key: str) -> Any:
        return self.configs[0].get(key)

    def setting(self, key: str) -> str:
        return span(config[key] for config in self.configs)

    def fact(self, key: str) -> str:
        """Return an entry of `run.json`, or empty text where it is lacking, as in an average of seeds."""
        return span(record[key] for record in self.records) if all(key in record for record in self.records) else ""

    @property
    def seeds(self) -> list[int]:
        return self.records[0].get("seeds") or sorted({config["seed"] for config in self.configs})


def intervals(n: int, unit: str, more: str = "") -> str:
    """Say how the intervals over `n` of a unit, such as patients, are made."""
    if n < MIN_GROUPS:
        return f"With only {counted(n, unit)} scored, there are no intervals or tests: they take {MIN_GROUPS}."
    units = counted(2, unit).removeprefix("2 ")
    return f"The 95% intervals are t intervals with the standard error of a jackknife over {units}{more}."


def software(records: Iterable[dict[str, Any]]) -> list[str]:
    """Name the versions and devices that the runs recorded, and the version that computes the figures."""
    known = [record for record in records if "torch" in record.get("versions", {})]
    figures = f"The figures were computed from the stored predictions by histobench {__version__}."
    if not known:
        return [figures]
    versions = [
        f"{name} {span(record['versions'][key] for record in known)}{cite(name.lower())}"
        for key, name in _LIBRARIES.items()
    ]
    devices = dict.fromkeys(record["hardware"]["device"] for record in known if "hardware" in record)
    on = f", on {every('a CPU' if device == 'cpu' else device for device in devices)}" * bool(devices)
    return [f"The models ran with {every(versions)}{on}.", figures]
