"""Image names: which ones mean the same image, and the files that they may be written to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from histobench.errors import InputError, listing
from histobench.images.rgb import IMAGE_SUFFIXES

SLIDE_SUFFIXES = frozenset(
    {".svs", ".avs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".dcm", ".czi", ".vsi"}
)
SUFFIXES = IMAGE_SUFFIXES | SLIDE_SUFFIXES


def parts_of(name: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", name) if part not in ("", ".")) or (name,)


def split_suffix(name: str) -> tuple[str, str]:
    """Take an image's extension off. The other dots of a name such as `case.1` stay."""
    stem, dot, end = name.rpartition(".")
    return (stem, dot + end) if stem and (dot + end).lower() in SUFFIXES else (name, "")


class _Index:
    """A lookup of image names that also matches where one path is the end of the other."""

    def __init__(self, names: Iterable[str]) -> None:
        self.whole, self.ending = defaultdict(list), defaultdict(list)
        for name in names:
            parts = self._parts(name)
            self.whole[parts].append(name)
            for start in range(1, len(parts)):
                self.ending[parts[start:]].append(name)

    @staticmethod
    def _parts(name: str) -> tuple[str, ...]:
        return parts_of(unicodedata.normalize("NFKC", split_suffix(name)[0]).casefold())

    def find(self, name: str) -> list[str]:
        parts, suffix = self._parts(name), split_suffix(name)[1].lower()
        shorter = [self.whole.get(parts[start:], []) for start in range(1, len(parts))]
        for found in [self.whole.get(parts, []), self.ending.get(parts, []), *shorter]:
            if fitting := [n for n in found if not suffix or split_suffix(n)[1].lower() in ("", suffix)]:
                return fitting
        return []


def resolve(names: Iterable[str], known: Iterable[str], *, source: object, target: object) -> dict[str, str]:
    """Each name's counterpart among the known ones, where it has one.

    It is the same name; or else the only one of which either is the end of the other's path. Letter case,
    the kind of slash and how an accent is encoded do not count, and one may lack its extension.
    """
    names, known = list(names), dict.fromkeys(known)
    found = {name: name for name in names if name in known}
    index, claimed = _Index(known), dict(found)
    for name in (name for name in names if name not in known):
        candidates = index.find(name)
        if len(candidates) > 1:
            raise InputError(
                f"The image {name} of {source} could be {listing(candidates)} of {target}. Give more of its path."
            )
        for counterpart in candidates:
            if claimed.setdefault(counterpart, name) != name:
                raise InputError(
                    f"The images {claimed[counterpart]} and {name} of {source} could both be {counterpart} "
                    f"of {target}. Give each image one name, with enough of its path to tell it apart."
                )
            found[name] = counterpart
    return found


def output_paths(stems: dict[str, str], suffix: str) -> dict[str, PurePosixPath]:
    """Return a distinct relative path for each image, which cannot leave the output folder or be a hidden file."""
    paths: dict[str, PurePosixPath] = {}
    owners: dict[str, str] = {}
    for image, stem in stems.items():
        parts = [re.sub(r'^\.|[<>:"|?*\x00-\x1f]', "_", part) for part in parts_of(stem) if part != ".."]
        paths[image] = PurePosixPath(("/".join(parts).strip("/\\") or "_") + suffix)
        if (owner := owners.setdefault(str(paths[image]).casefold(), image)) != image:
            raise InputError(f"The images {owner} and {image} would both be written to {paths[image]}.")
    return paths
