"""From links between pairs of tiles to a position for every tile."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from histobench.images.stitching.registration import Thumbnails
from histobench.images.stitching.seams import find_seams
from histobench.images.stitching.tiles import Link, Tile

GAP_PX = 512  # no crop of a detector's usual size then shows two groups
_TOLERANCE_PX = 8

Group = dict[int, tuple[int, int]]
Positions = NDArray[np.int64]


def _join(count: int, links: list[Link], contradict: Callable[..., bool]) -> tuple[NDArray[np.intp], Positions]:
    """Each tile's group and its position there. Links are taken strongest first, unless tiles would then clash."""
    group, at = np.arange(count), np.zeros((count, 2), dtype=np.int64)
    for link in sorted(links, key=lambda link: -link.strength):
        if group[link.a] == group[link.b]:
            continue
        staying, moving = np.flatnonzero(group == group[link.a]), np.flatnonzero(group == group[link.b])
        move = at[link.a] + (link.x, link.y) - at[link.b]
        if not any(contradict(a, b, *(at[b] + move - at[a]).tolist()) for a in staying for b in moving):
            at[moving] += move
            group[moving] = group[link.a]
    return group, at


def _balanced(at: Positions, links: list[Link]) -> Positions:
    """Spread the errors over all links by least squares, so that they do not add up along a chain."""
    incidence = np.zeros((len(links), len(at)))
    for row, link in zip(incidence, links, strict=True):
        row[link.a], row[link.b] = -1, 1
    errors = np.array([(link.x, link.y) for link in links]) - incidence @ at
    return at + np.rint(np.linalg.lstsq(incidence, errors)[0]).astype(np.int64)


def _uncovered(at: Positions, flush: list[Link]) -> Positions:
    """Where sizes differ by a pixel, open a gap, so that rows and columns line up and no tile hides another."""
    moved = at.copy()
    for _ in range(len(at)):
        before = moved.copy()
        for link in flush:
            along = int(link.y == 0)
            moved[link.b] = np.maximum(moved[link.b], moved[link.a] + (link.x, link.y))
            moved[link.a, along] = moved[link.b, along]
        if (moved == before).all():
            return moved
    return at


def find_groups(tiles: Sequence[Tile]) -> list[Group]:
    """The sets of tiles that fit together, the largest first, each with its corner at 0, 0."""
    thumbnails, links = Thumbnails(tiles), find_seams(tiles)
    group, _ = _join(len(tiles), [link for link in links if link.flush], thumbnails.contradict)
    links += thumbnails.register([(a, b) for a, b in combinations(range(len(tiles)), 2) if group[a] != group[b]])
    group, at = _join(len(tiles), links, thumbnails.contradict)
    held = [
        link
        for link in links
        if group[link.a] == group[link.b] and np.abs(at[link.b] - at[link.a] - (link.x, link.y)).max() <= _TOLERANCE_PX
    ]
    if held:
        at = _uncovered(_balanced(at, held), [link for link in held if link.flush])
    members = sorted((np.flatnonzero(group == g).tolist() for g in set(group.tolist())), key=lambda m: (-len(m), m))
    return [{i: (x, y) for i, (x, y) in zip(m, (at[m] - at[m].min(axis=0)).tolist(), strict=True)} for m in members]


def extent(group: Group, tiles: Sequence[Tile]) -> tuple[int, int]:
    corners = [(x + tiles[i].width, y + tiles[i].height) for i, (x, y) in group.items()]
    return max(x for x, _ in corners), max(y for _, y in corners)


def pack(groups: Sequence[Group], tiles: Sequence[Tile]) -> Group:
    """Lay the groups out in rows with white between them. The first stays where it is."""
    sizes = [extent(group, tiles) for group in groups]
    widest = max(math.isqrt(sum((w + GAP_PX) * (h + GAP_PX) for w, h in sizes)), *(w for w, _ in sizes))
    placed: Group = {}
    left = top = bottom = 0
    for group, (width, height) in zip(groups, sizes, strict=True):
        if left + width > widest:
            left, top = 0, bottom + GAP_PX
        placed |= {i: (left + x, top + y) for i, (x, y) in group.items()}
        left, bottom = left + width + GAP_PX, max(bottom, top + height)
    return dict(sorted(placed.items()))
