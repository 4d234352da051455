import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from histobench import InputError, compare_label_sets, compare_labels, read_labels, reader_agreement

MISSED = {"A": 0.1, "B": 0.6, "C": 0.3}


@pytest.fixture
def folder(tmp_path):
    """Two label sets and three readers' votes, which agree least on scanner B. The last image has no points."""
    rng = np.random.default_rng(0)
    images = pd.DataFrame({"image": [f"{n:02}.png" for n in range(37)], "case": np.arange(37) // 2})
    images["Scanner"] = np.array([*MISSED])[images["case"] % 3]
    cells = images[:36].loc[np.repeat(range(36), 10)].assign(x=100 * np.tile(range(10), 36), y=5, label="mitosis")
    chance = cells["Scanner"].map(MISSED).to_numpy()
    images[::-1].to_csv(tmp_path / "images.csv", index=False)
    cells.to_csv(tmp_path / "a.csv", index=False)
    cells[rng.random(360) > chance].drop(columns="Scanner").to_csv(tmp_path / "b.csv", index=False)
    truth = rng.random(360) < 0.5
    votes = {name: np.where(truth ^ (rng.random(360) < chance / 2), "yes", "no") for name in ("Ann", "Bo", "Cy")}
    cells.assign(stain=["HE", "PHH3"] * 180, **votes).drop(columns="label").to_csv(tmp_path / "votes.csv", index=False)
    return tmp_path


def test_each_scanner_compares_as_its_images_alone(folder, cli):
    command = ["labels", "compare", folder / "a.csv", folder / "b.csv", "--radius-px", 5]
    command += ["--images", folder / "images.csv"]
    found, whole = cli(*command, "--by", "scanner", "--json").json, cli(*command, "--json").json
    assert (found["worst"], list(found["by"]), found["f1"]) == ("B", ["A", "B", "C"], whole["f1"])
    for name, own in found["by"].items():
        alone = cli(*command, "--where", f"Scanner={name}", "--json").json
        assert {**own, "notes": None} == {**alone, "notes": None} and set(own) == set(whole)
    said = cli(*command, "--by", "scanner", "--out", folder / "out").out
    assert "F1 is lowest where scanner is B" in said
    assert "By scanner" in said and "By scanner" in (folder / "out" / "report.html").read_text()


def test_a_table_of_points_can_give_the_column_and_so_can_the_cases(folder):
    a, b = folder / "a.csv", folder / "b.csv"
    counts = pd.read_csv(b)["case"].value_counts()
    assert {int(case): one.agreed for case, one in compare_labels(a, b, radius_px=5, by="case").by.items()} == {
        **counts
    }
    found = compare_label_sets([b, a, a], radius_px=5, by="scanner")
    assert found.worst == "B"
    assert found.to_frame()["in_all"].tolist() == counts.groupby(counts.index % 3).sum().tolist()


def test_an_image_has_one_value(folder):
    cells = pd.read_csv(folder / "a.csv")
    cells.loc[0, "Scanner"] = "C"
    with pytest.raises(InputError, match=r"differ for 1 image: 00\.png"):
        compare_labels(cells, folder / "b.csv", radius_px=5, by="scanner")
    with pytest.raises(InputError, match=r"no column named ward.*Scanner"):
        compare_labels(cells, folder / "b.csv", radius_px=5, by="ward")


def test_images_without_a_value_are_named_and_are_never_the_worst(folder):
    images = pd.read_csv(folder / "images.csv")
    images.replace("B", "#NV").to_csv(folder / "images.csv", index=False)
    a = read_labels(pd.read_csv(folder / "a.csv").drop(columns="Scanner"), images=folder / "images.csv")
    found = compare_labels(a, folder / "b.csv", radius_px=5, by="scanner")
    assert (list(found.by), found.worst) == (["(empty)", "A", "C"], "C")
    assert any("No scanner is known for 12 images" in note for note in found.notes)


@pytest.mark.parametrize("column", ["Scanner", "stain", "case"])
def test_readers_agree_on_each_value_as_on_its_cells_alone(folder, cli, column):
    command = ["labels", "agreement", folder / "votes.csv", "--readers", "Ann,Bo,Cy", "--by", column]
    found, votes = cli(*command, "--json").json, pd.read_csv(folder / "votes.csv")
    assert len(found["by"]) == votes[column].nunique() and f"By {column}" in cli(*command).out
    for name, rows in list(votes.groupby(column))[:3]:
        own, alone = found["by"][str(name)], reader_agreement(rows, readers=["Ann", "Bo", "Cy"])
        assert own["pairs"][0]["cohen_kappa"]["value"] == pytest.approx(cohen_kappa_score(rows["Ann"], rows["Bo"]))
        assert own["krippendorff_alpha"] == pytest.approx(alone.krippendorff_alpha.to_dict())
    assert found["worst"] == min(found["by"], key=lambda name: found["by"][name]["krippendorff_alpha"]["value"])


def test_votes_on_patches_take_the_column_from_a_patch_table(tmp_path, folder):
    votes = pd.read_csv(folder / "votes.csv").assign(path=[f"crops/{n}.png" for n in range(360)])
    votes[["path", "Scanner"]][::-1].to_csv(tmp_path / "patches.csv", index=False)
    readers, plain = ["Ann", "Bo", "Cy"], votes[["path", "case", "Ann", "Bo", "Cy"]]
    found = reader_agreement(plain, readers=readers, by="scanner", patches=tmp_path / "patches.csv")
    assert found.to_frame().equals(reader_agreement(votes, readers=readers, by="scanner").to_frame())
