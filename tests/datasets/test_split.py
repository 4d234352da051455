import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histobench import InputError, split_data
from histobench.cohort.splits import allocate
from histobench.datasets.load import load_patches

PATIENT = r"(P\w+)_"
SHARES = np.array([0.7, 0.15, 0.15])


@given(st.integers(0, 10_000), st.integers(2, 4), st.integers(20, 60))
def test_each_split_gets_its_share_of_each_class(seed, n_classes, groups_per_class):
    rng = np.random.default_rng(seed)
    counts = np.tile(np.eye(n_classes), (groups_per_class, 1)) * rng.integers(5, 20, (groups_per_class * n_classes, 1))
    held = np.eye(3)[allocate(counts, SHARES, rng)].T @ counts / counts.sum(axis=0)
    assert np.abs(held - SHARES[:, None]).max() < 0.05


def test_the_split_is_seeded_and_by_patient(tmp_path, patches):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert split_data(patches, tmp_path / f"{name}.csv", group_pattern=PATIENT, seed=seed).passed
    a, b, c = (pd.read_csv(tmp_path / f"{name}.csv") for name in "abc")
    assert a.equals(b) and not a.equals(c)
    assert len(a) == 68 and a.groupby("group")["split"].nunique().max() == 1


def test_identical_pixels_stay_together_and_the_class_order_is_kept(tmp_path, write_patches):
    data = write_patches(tmp_path / "data", {"": 10})
    (data / "classmap.txt").write_text("tumour\nnormal\n")
    for file in sorted(data.rglob("*.png")):
        shutil.copy(file, file.with_stem(f"copy {file.stem}"))
    assert split_data(data, tmp_path / "s.csv").duplicates_across_splits == 0
    assert load_patches(tmp_path / "s.csv").classes == ("tumour", "normal")


def test_keep_test_leaves_the_test_split(tmp_path, patches):
    split_data(patches, tmp_path / "s.csv", group_pattern=PATIENT, keep_test=True)
    table = pd.read_csv(tmp_path / "s.csv")
    assert ((table["split"] == "test") == table["group"].str.startswith("Ptest")).all()


def test_too_few_groups_are_explained(tmp_path, write_patches):
    with pytest.raises(InputError, match=r"at least 3 groups.*only 2"):
        split_data(write_patches(tmp_path / "data", {"": 2}), tmp_path / "s.csv", group_pattern=PATIENT)


def test_a_table_is_never_overwritten(cli, tmp_path, patches):
    (tmp_path / "s.csv").write_text("mine")
    assert cli("data", "split", patches, "--out", tmp_path / "s.csv").status == 2
    assert (tmp_path / "s.csv").read_text() == "mine"
