from itertools import product

import numpy as np
import pandas as pd
import pytest

import histobench
from histobench.cohort.folds import _solved, balance_sites, imbalance
from histobench.stats.sites import label_from_site


@pytest.mark.parametrize("seed", range(8))
def test_site_folds_equal_the_brute_force_optimum(seed):
    rng = np.random.default_rng(seed)
    k, counts = 2 + seed % 2, np.ceil(rng.lognormal(3, 1.2, (7, 2 + seed // 4)))
    portions = counts / counts.sum(axis=0)
    every = [folds for folds in product(range(k), repeat=7) if len(set(folds)) == k]
    least = min(
        sum(np.abs(portions[np.equal(folds, f)].sum(axis=0) - 1 / k).sum() for f in range(k)) for folds in every
    )
    for folds, proven in (balance_sites(counts, k), _solved(portions, k)):
        assert proven and len(set(folds)) == k and imbalance(portions, folds, k) == pytest.approx(least)


def test_folds_of_ami_br_keep_patients_or_sites_whole(real_data, tmp_path, cli):
    source = real_data / "ami-br" / "patches.csv"
    audit = histobench.split_data(source, tmp_path / "p.csv", folds=5)
    rows = pd.read_csv(tmp_path / "p.csv")
    assert (rows.groupby("patient")["fold"].nunique() == 1).all()
    assert rows[["split", "scanner"]].equals(pd.read_csv(source)[["split", "scanner"]])
    assert [fold["classes"]["atypical"] for fold in audit.folds.values()] == pytest.approx([832 / 5] * 5, rel=0.1)

    cli("data", "split", source, "--out", tmp_path / "s.csv", "--folds", 3, "--preserve", "Site", "--keep-test")
    rows = pd.read_csv(tmp_path / "s.csv")
    assert rows["fold"].isna().equals(rows["split"] == "test")
    assert (rows.groupby("site")["fold"].nunique() == 1).all() and rows["fold"].nunique() == 3


def test_barcodes_give_the_site_of_data_that_is_not_split(real_data, tmp_path):
    files = sorted((real_data / "msi-sample").rglob("*TCGA*"))
    pd.DataFrame({"path": files, "label": ["a", "b"] * 20}).to_csv(tmp_path / "t.csv", index=False)
    histobench.split_data(tmp_path / "t.csv", tmp_path / "f.csv", folds=3, preserve="site")
    rows = pd.read_csv(tmp_path / "f.csv")
    assert (rows.groupby(rows["path"].str.extract(r"TCGA-(..)")[0])["fold"].nunique() == 1).all()
    assert list(histobench.audit_data(tmp_path / "f.csv").folds) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to the 17 patients"),
        ({"folds": 3, "val": 0.2}, "do not go with `folds`"),
        ({"preserve": "site"}, "goes with `folds`"),
        ({"folds": 3, "preserve": "site"}, "no column named site"),
    ],
)
def test_folds_that_cannot_be_drawn_are_refused(patches, tiny, tmp_path, options, message):
    with pytest.raises(histobench.InputError, match=message):
        histobench.split_data(patches, tmp_path / "f.csv", group_pattern=tiny["group_pattern"], **options)


def test_the_site_predicts_the_label_as_well_as_its_class_rates_allow():
    """With rates of 0.8 and 0.2 at two sites of equal size, the AUROC is 0.8. With equal rates it is 0.5."""
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(1000), 3)
    sites = patients % 2
    for rates, truth in (([0.2, 0.8], 0.8), ([0.3, 0.3], 0.5)):
        labels = (rng.random(1000)[patients] < np.take(rates, sites)).astype(int)
        assert label_from_site(labels, sites, patients).value == pytest.approx(truth, abs=0.04)


def test_the_audit_warns_of_a_site_that_gives_the_label_away(patches, tmp_path):
    files = sorted(patches.rglob("*.png"))
    rows = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
    rows.assign(site=rows["label"].str[0]).to_csv(tmp_path / "t.csv", index=False)
    audit = histobench.audit_data(tmp_path / "t.csv")
    assert audit.site_auroc.value == 1 and "The site alone" in audit.warnings[0]
