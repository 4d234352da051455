"""How much a model's features say of the site: the site's recovery from them, and the robustness index.

The index is that of PathoROB. Among a patch's nearest neighbours from other patients, some are of the same class and
another site, and some of another class and the same site. The index is the first kind's share of the two.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.stats.classification import Indices
from histobench.stats.intervals import Figure, Floats, merged, ratio

FOLDS = 5
NEIGHBOURS = 20
_PATCHES_PER_NEIGHBOUR = 10  # with few patches, 20 neighbours would be most of them
_CHUNK_VALUES = 4_000_000
PAIRS = ("same_class", "same_site")
"""The two kinds of pair: of the same class and another site, and of the same site and another class."""


def folds_within_sites(sites: Indices, patients: Indices) -> Indices:
    """Deal each site's patients out to `FOLDS` folds, so that no fold has all of them."""
    site_of = np.zeros(patients.max() + 1, dtype=np.intp)
    site_of[patients] = sites
    order = np.lexsort((np.random.default_rng(0).permutation(len(site_of)), site_of))
    return (np.argsort(order) % FOLDS)[patients]


def site_from_label(labels: Indices, sites: Indices) -> float:
    """Return the balanced accuracy of the best guess at the site from the label alone."""
    counts = pd.crosstab(sites, labels).to_numpy()
    return float((counts / counts.sum(axis=1, keepdims=True)).max(axis=0).sum() / len(counts))


def neighbour_pairs(
    features: NDArray, labels: Indices, sites: Indices, patients: Indices, rows: Indices
) -> pd.DataFrame:
    """Count the `PAIRS` that `rows` form with their nearest neighbours from other patients, by the cosine.

    The result has a row for every patch. For each kind of pair, a column counts the patch's own neighbours, another
    (`_by_chance`) what random ones would give, and a third (`_as_neighbour`) the pairs in which it is the neighbour.

    Where nearly all neighbours share both the class and the site, more are taken, until there is a pair for each row.
    """
    unit = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    most = len(unit) - int(np.bincount(patients).max())
    k = int(np.clip(most // _PATCHES_PER_NEIGHBOUR, 1, NEIGHBOURS))
    while True:
        pairs = _count_pairs(unit, labels, sites, patients, rows, k)
        if k == most or pairs[list(PAIRS)].to_numpy().sum() >= len(rows):
            return pairs
        k = min(most, k + max(1, k // 2))


def _count_pairs(
    unit: NDArray, labels: Indices, sites: Indices, patients: Indices, rows: Indices, k: int
) -> pd.DataFrame:
    n = len(unit)
    counts = {f"{kind}{part}": np.zeros(n) for kind in PAIRS for part in ("", "_by_chance", "_as_neighbour")}
    for own in np.array_split(rows, len(rows) * n // _CHUNK_VALUES + 1):
        allowed = patients[own, None] != patients
        nearest = np.argpartition(np.where(allowed, -unit[own] @ unit.T, np.inf), k - 1, axis=1)[:, :k]
        same_class, same_site = labels[own, None] == labels, sites[own, None] == sites
        for kind, is_pair in zip(PAIRS, (same_class & ~same_site, same_site & ~same_class), strict=True):
            found = np.take_along_axis(is_pair, nearest, axis=1)
            counts[kind][own] = found.sum(axis=1)
            counts[f"{kind}_by_chance"][own] = k * (is_pair & allowed).sum(axis=1) / allowed.sum(axis=1)
            counts[f"{kind}_as_neighbour"] += np.bincount(nearest[found], minlength=n)
    return pd.DataFrame(counts)


def robustness_index(pairs: pd.DataFrame, patients: Indices) -> tuple[Figure, float]:
    """Return the index from the counts of `neighbour_pairs`, and its chance level.

    Leaving out a patient takes away every pair that one of their patches is in, on either side.
    """

    def left(kind: str) -> Floats:
        lost = np.bincount(merged(patients), pairs[kind] + pairs[f"{kind}_as_neighbour"])
        return pairs[kind].sum() - np.append(0, lost)

    same_class, same_site = map(left, PAIRS)
    expected = [pairs[f"{kind}_by_chance"].sum() for kind in PAIRS]
    return Figure.of(ratio(same_class, same_class + same_site)), float(ratio(expected[0], sum(expected)))
