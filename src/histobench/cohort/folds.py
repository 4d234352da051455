"""Folds for cross-validation: of whole patients, of whole sites, or as a column or a file gives them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import optimize, sparse

from histobench.cohort.leakage import in_several_splits
from histobench.cohort.patients import as_number
from histobench.cohort.splits import linked_units, share_out
from histobench.cohort.strata import columns_named
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.conventions import in_one_spelling, loosely
from histobench.files.documents import read_json
from histobench.files.tables import read_table

MAX_FOLDS = 100
_MAX_NODES = 1500  # a limit of work and not of time, so that every machine finds the same folds
_MAX_EXACT_SITES = 60
_RESTARTS = 30


@dataclass(frozen=True)
class Folds:
    """Each row's fold by name, or empty text for a row that is in none."""

    of_row: pd.Series
    notes: tuple[str, ...] = ()


def draw_folds(units: pd.Series, amounts: NDArray, k: int, *, seed: int = 0, sites: pd.Series | None = None) -> Folds:
    """Draw `k` folds, named from 1, that each get their share of every class.

    Args:
        units: Each row's number from `linked_units`: a patient, with whoever holds copies of their images.
        amounts: A row for each row and a column for each class, as for `share_out`.
        k: How many folds.
        seed: Another seed gives other folds.
        sites: Each row's site, to keep every site in one fold.
    """
    numbers, notes = units.to_numpy(), []
    if sites is not None:
        numbers = linked_units(loosely(sites), numbers)
        if (joined := loosely(sites).nunique() - len(set(numbers))) > 0:
            notes.append(f"Sites that share a patient or image stay together, which joins {counted(joined, 'site')}.")
    available = counted(len(set(numbers)), "patient" if sites is None else f"separate {sites.name or 'site'}")
    if not 2 <= k <= min(len(set(numbers)), MAX_FOLDS):
        raise InputError(f"--folds must be from 2 to the {available}, and at most {MAX_FOLDS}, not {k}.")
    if sites is None:
        folds = share_out(numbers, amounts, [1 / k] * k, seed)
    else:
        counts = np.column_stack([np.bincount(numbers, weights=column) for column in amounts.T])
        of_site, proven = balance_sites(counts[:, counts.any(axis=0)], k, seed)
        folds = of_site[numbers]
        notes += ["These are the best balanced folds that were found. Better ones may exist."] * (not proven)
    return Folds(pd.Series(folds + 1, index=units.index).astype(str), tuple(notes))


def imbalance(portions: NDArray, folds: NDArray, k: int) -> float:
    """How far each fold's portion of each class is from 1 / k, added up. `portions` has a row for each site."""
    return float(np.abs(np.eye(k)[folds].T @ portions - 1 / k).sum())


def balance_sites(counts: NDArray, k: int, seed: int = 0) -> tuple[NDArray[np.intp], bool]:
    """Give each site a fold, with the least `imbalance` and no empty fold, after Howard et al. 2021.

    A local search finds good folds, and an integer programme then finds better ones or proves that there are none. The
    second result says whether the folds are proven to be the best.
    """
    portions, rng = counts / counts.sum(axis=0), np.random.default_rng(seed)
    restarts = int(np.clip(_RESTARTS * _MAX_EXACT_SITES**2 // len(counts) ** 2, 1, _RESTARTS))
    found = [_searched(portions, rng.permutation(len(counts)) % k, k) for _ in range(restarts)]
    best = min(found, key=lambda folds: imbalance(portions, folds, k))
    if (reached := imbalance(portions, best, k)) < 1e-9 or len(counts) > _MAX_EXACT_SITES:
        return best, reached < 1e-9
    better, proven = _solved(portions, k)
    return better if better is not None and imbalance(portions, better, k) < reached - 1e-9 else best, proven


def _searched(portions: NDArray, folds: NDArray, k: int) -> NDArray[np.intp]:
    """Improve the folds by the best swap of two sites, until none helps.

    Each fold gets an empty dummy site, so that moving a site is a swap too.
    """
    n = len(portions)
    portions, folds = np.vstack([portions, np.zeros((k, portions.shape[1]))]), np.append(folds, np.arange(k))
    moved = portions[None] - portions[:, None]
    while True:
        gaps = (np.eye(k)[folds].T @ portions - 1 / k)[folds]
        change = np.abs(gaps[:, None] + moved).sum(axis=2) - np.abs(gaps).sum(axis=1)[:, None]
        change = np.where(folds[:, None] == folds, 0, change + change.T)
        alone = np.flatnonzero(np.bincount(folds[:n], minlength=k)[folds[:n]] == 1)
        change[alone, n:] = change[n:, alone] = 0
        one, other = np.unravel_index(change.argmin(), change.shape)
        if change[one, other] > -1e-12:
            return folds[:n]
        folds[[one, other]] = folds[[other, one]]
        folds[n:] = np.arange(k)


def _solved(portions: NDArray, k: int) -> tuple[NDArray[np.intp] | None, bool]:
    """Find folds by integer programming. Return them, or None, and whether they are proven to be the best.

    The unknowns are a 0 or 1 for each site and fold, and then each fold's excess of each class.
    """
    n, n_excesses = len(portions), portions.shape[1] * k
    order = np.argsort(-portions.sum(axis=1), kind="stable")
    each_site, each_fold = sparse.kron(sparse.eye(n), np.ones((1, k))), sparse.kron(np.ones((1, n)), sparse.eye(k))
    held = sparse.kron(portions[order].T, sparse.eye(k))
    rules = sparse.block_array([[each_site, None], [each_fold, None], [held, -sparse.eye(n_excesses)]])
    lowest = np.concatenate([np.ones(n + k), np.full(n_excesses, -np.inf)])
    highest = np.concatenate([np.ones(n), np.full(k, np.inf), np.full(n_excesses, 1 / k)])
    is_choice = np.arange(n * k + n_excesses) < n * k
    allowed = np.append(np.tri(n, k), np.ones(n_excesses))  # folds are alike, so the largest site takes the first
    result = optimize.milp(
        (~is_choice).astype(float),  # what some folds have too much, the others have too little
        constraints=optimize.LinearConstraint(rules, lowest, highest),
        integrality=is_choice,
        bounds=optimize.Bounds(0, allowed),
        options={"node_limit": _MAX_NODES, "mip_rel_gap": 0},
    )
    if result.x is None:
        return None, False
    return result.x[: n * k].reshape(n, k).argmax(axis=1)[np.argsort(order)], result.status == 0


def column_of(rows: pd.DataFrame, name: str, option: str) -> pd.Series:
    """A column by its name in any letter case, with each value in one spelling. `option` is the flag that names it."""
    return in_one_spelling(columns_named(name, [rows], option)[0], "Values")[0]


def folds_in_column(
    rows: pd.DataFrame, name: str, patients: pd.Series, contents: pd.Series, *, allow_leakage: bool = False
) -> Folds:
    """A fold for each value of a column, such as `fold` or `site`. A patient or a copy in two folds is leakage."""
    folds = column_of(rows, name, "--folds")
    used = folds != ""
    if not 2 <= folds[used].nunique() <= MAX_FOLDS:
        values = counted(folds[used].nunique(), "value")
        raise InputError(f"--folds {name}: the column has {values}, and there can be 2 to {MAX_FOLDS} folds.")
    for keys, what in ((patients, "are"), (contents, "have copies of an image")) if not allow_leakage else ():
        if len(leaking := patients[used][in_several_splits(keys[used], folds[used])].unique()):
            raise CheckFailed(
                f"These patients {what} in more than one fold of the column {name}: {listing(leaking)}. Draw folds "
                f"with `histobench data split --folds K --preserve {name}`, or pass --allow-leakage to run anyway."
            )
    unused = int((~used).sum())
    return Folds(folds, (f"Left out: {counted(unused, 'row')} with no {name}.",) * bool(unused))


def folds_in_file(file: Path, patients: pd.Series) -> pd.Series:
    """Each row's fold, from a table with the columns `case` and `fold`, or from the TUPAC16 study's JSON."""
    given: dict[str, str] = {}
    for case, fold in _listed_folds(file):
        if given.setdefault(as_number(case), fold) != fold:
            raise InputError(f"{file} puts the case {case} in more than one fold.")
    assigned = loosely(patients).map(lambda case: given.get(as_number(case)))
    if assigned.isna().any():
        raise InputError(f"{file} gives no fold for the cases {listing(patients[assigned.isna()].unique())}.")
    if assigned.nunique() < 2:
        raise InputError(f"{file} must share the cases out among at least two folds.")
    return assigned


def _listed_folds(file: Path) -> list[tuple[object, str]]:
    if file.suffix.lower() != ".json":
        table = read_table(file, ["case", "fold"])
        return list(zip(loosely(table.text("case")), table.text("fold").map(as_number), strict=True))
    try:
        return [(case, str(n)) for n, fold in enumerate(read_json(file)["folds"], 1) for case in fold["test"]]
    except (KeyError, TypeError) as error:
        raise InputError(f'{file} must be like {{"folds": [{{"test": [CASE, ...]}}, ...]}}.') from error
