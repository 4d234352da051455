import numpy as np
import pandas as pd
import pytest

import histobench
from histobench.classify.config import make_config
from histobench.classify.out_of_fold import out_of_fold
from histobench.classify.suspects import are_suspected


def test_no_label_has_a_part_in_its_own_probability_and_no_test_label_in_any():
    rng, folds, labels = np.random.default_rng(0), np.arange(120) % 4, np.arange(120) // 4 % 2
    embeddings, learnable = rng.normal(size=(120, 8)) + labels[:, None], np.arange(120) < 96

    def probabilities(given):
        return out_of_fold(embeddings, given, folds, learnable, make_config("probe", {}), 2)

    plain, flipped = probabilities(labels), probabilities(np.where(folds == 0, 1 - labels, labels))
    assert (plain[folds == 0] == flipped[folds == 0]).all()
    assert (plain[folds != 0] != flipped[folds != 0]).all()
    assert (plain == probabilities(np.where(learnable, labels, 1 - labels))).all()


def test_a_rare_class_that_is_never_predicted_is_not_suspected_whole():
    of_rare, labels = np.array([0.1, 0.2, 0.1, 0.1, 0.05, 0.4]), np.array([0, 0, 0, 0, 1, 1])
    found = are_suspected(np.column_stack([1 - of_rare, of_rare]), labels, np.ones(6, bool))
    assert found.tolist() == [False, False, False, False, True, False]


def test_a_slide_that_is_wrong_throughout_comes_first(tmp_path, write_patches, tiny, cli):
    files = sorted(write_patches(tmp_path / "data", {"train": 16, "val": 4, "test": 6}).rglob("*.png"))
    rows = pd.DataFrame({"path": files, "label": [f.parent.name for f in files], "split": [f.parts[-3] for f in files]})
    rows = rows.assign(slide=[f"{f.stem[:-2]}-{f.parent.name}" for f in files], id=[f"00{n}" for n in rows.index])
    rows.loc[rows["slide"] == "Ptrain3-tumour", "label"] = "normal"
    rows.to_csv(tmp_path / "patches.csv", index=False)
    run = histobench.train(tmp_path / "patches.csv", tmp_path / "run", recipe="probe", **tiny).path
    found = cli("labels", "suspects", run, "--json").json
    assert (found["grouped_by"], found["groups"][0]["name"]) == ("slide", "Ptrain3-tumour")
    assert found["groups"][0]["suspects"] == 2
    assert any("random weights" in note for note in found["notes"])
    table = pd.read_csv(run / "suspects.csv", dtype={"id": str})
    assert table["suspicion"].is_monotonic_decreasing
    assert len(found["suspects"]) == table["suspected"].sum()
    assert (table["label"] != table["predicted_label"])[table["suspected"]].all()
    assert table.sort_values("source_row")["id"].tolist() == rows["id"].tolist()
    assert (table["run_probability"].notna() == (table["split"] == "test")).all()
    assert "--overwrite" in cli("labels", "suspects", run).err
    assert "change the input" in cli("labels", "suspects", run, "--out", tmp_path / "patches.csv", "--overwrite").err


def test_a_study_gives_its_second_look_list_in_one_ranking(tmp_path):
    (tmp_path / "study.json").write_text('{"images": "images.csv"}')
    (tmp_path / "images.csv").write_text("image,file,case,split,mpp,width,height\ni.png,moved.png,p,train,0.5,9,9\n")
    rows = {"kind": ["doubted", "doubted", "unlabelled"], "score": [0.05, 0.3, 0.9], "x": [1, 2, 3], "y": 5}
    rows |= {"label_set": "a", "image": "i.png", "labelled_by": ["a", "a", ""]}
    pd.DataFrame(rows).to_csv(tmp_path / "second-look.csv", index=False)
    found = histobench.find_suspects(tmp_path).suspects
    assert [row["x"] for row in found] == [1, 3, 2]
    assert [row["suspicion"] for row in found] == pytest.approx([0.95, 0.9, 0.7])
    with pytest.raises(histobench.InputError, match="not a study"):
        histobench.find_suspects(tmp_path, folds=3)
