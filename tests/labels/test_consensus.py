import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from histobench import InputError, find_consensus, model_among_readers, read_labels, reader_agreement, write_consensus
from histobench.datasets.table import read_patch_table

GAPS = "path,patient,Ann,Bo,Cy\n1.png,p,a,a,b\n2.png,p,a,b,\n3.png,q,b,,\n4.png,q,,,\n5.png,r,b,b,b\n6.png,r,a,a,a\n"


@pytest.fixture(scope="module")
def ami(real_data):
    return real_data / "ami-br"


def test_the_kappas_of_ami_br(ami):
    result = reader_agreement(ami / "votes.csv")
    assert round(result.fleiss_kappa.value, 3) == 0.578
    assert sorted(round(pair.cohen_kappa.value, 3) for pair in result.pairs) == [0.531, 0.545, 0.656]


@pytest.mark.parametrize("method", ["majority", "dawid-skene"])
def test_both_methods_give_the_published_labels_of_ami_br(ami, cli, tmp_path, method):
    out = tmp_path / "deep" / "labels.csv"
    flags = ["--method", method, "--patches", ami / "patches.csv", "--out", out, "--json"]
    found = cli("labels", "consensus", ami / "votes.csv", *flags).json
    assert (found["counts"], found["unanimous"], found["disputed"]) == ({"atypical": 832, "normal": 2888}, 2908, 812)
    assert [reader["departures"] for reader in found["readers"].values()] == [319, 221, 272]
    if method == "dawid-skene":
        assert [round(reader["sensitivity"]["value"], 2) for reader in found["readers"].values()] == [0.58, 0.81, 0.96]
    ours, theirs = (read_patch_table(table).rows for table in (out, ami / "patches.csv"))
    columns = ["path", "label", "split", "group", "site", "scanner"]
    assert ours[columns].equals(theirs[columns])


def test_a_reader_is_scored_where_the_others_agree(ami):
    votes = pd.read_csv(ami / "votes.csv").query("expert2 == expert3")
    found = find_consensus(ami / "votes.csv").readers["expert1"]
    assert found.against_others.n == len(votes)
    assert found.sensitivity.value == metrics.recall_score(votes["expert2"], votes["expert1"], pos_label="atypical")
    assert found.agreement.low < (votes["expert1"] == votes["expert2"]).mean() < found.agreement.high


def test_ties_and_missing_votes_are_in_the_open(write, tmp_path):
    found = find_consensus(write("votes.csv", GAPS))
    assert (found.counts, found.ties, found.missing_votes) == ({"a": 2, "b": 2}, 1, 6)
    assert (found.undecided, found.unanimous, found.disputed) == (["2.png", "4.png"], 2, 2)
    assert all(any(words in note for note in found.notes) for words in ("tied votes", "too few", "rests on one vote"))
    write_consensus(found, tmp_path / "out" / "labels.csv")
    written = pd.read_csv(tmp_path / "out" / "labels.csv")
    assert written["path"].tolist() == [f"../{n}.png" for n in (1, 3, 5, 6)]
    assert written["confidence"].tolist() == pytest.approx([2 / 3, 1, 1, 1])
    assert written["agreement"].tolist() == ["2 of 3", "1 of 1", "3 of 3", "3 of 3"]
    strict = find_consensus(tmp_path / "votes.csv", ties="B", min_votes=2)
    assert strict.table["label"].tolist() == ["a", "b", "unclassified", "unclassified", "b", "a"]


def test_a_row_for_each_vote_gives_the_same_labels(write, tmp_path):
    wide = write("votes.csv", GAPS)
    long = pd.read_csv(wide).melt(["path", "patient"], var_name="Reader", value_name="Vote")
    long.rename(columns={"path": "File name"}).to_csv(tmp_path / "long.csv", index=False, sep=";")
    assert find_consensus(tmp_path / "long.csv").table.equals(find_consensus(wide).table)


def test_train_takes_the_labels(patches, tiny, cli, tmp_path):
    from histobench import train

    files = sorted(patches.rglob("*.png"))
    calls = [file.parent.name for file in files]
    votes = {"path": files, "split": [file.parts[-3] for file in files], "Ann": calls, "Bo": calls, "Cy": calls[::-1]}
    pd.DataFrame(votes).to_csv(tmp_path / "votes.csv", index=False)
    assert cli("labels", "consensus", tmp_path / "votes.csv", "--out", tmp_path / "labels.csv").status == 0
    run = train(tmp_path / "labels.csv", tmp_path / "run", epochs=1, **tiny)
    among = model_among_readers(find_consensus(tmp_path / "votes.csv"), predictions=run.path)
    assert among.against_consensus["all"].n == run.test.n == 24
    assert among.auroc["all"].value == run.test.auroc.value


def test_cells_are_written_as_labels_with_their_cases(write, tmp_path, rows):
    text = "image,case,x,y,r1,r2\ni,A,1,2,Mitosis,mitosis\ni,A,5,6,mitosis,Hard negative\nj,B,3,4,Hard negative,\n"
    write_consensus(find_consensus(write("votes.csv", text)), tmp_path / "labels.csv")
    labels = read_labels(tmp_path / "labels.csv")
    assert rows(labels) == [("i", 1, 2, "mitosis"), ("i", 5, 6, "unclassified"), ("j", 3, 4, "hard-negative")]
    assert labels.images["case"].tolist() == ["A", "B"]


def test_a_tie_breaker_is_called_out(real_data):
    source = read_labels(real_data / "formats" / "MIDOG++.json")
    found = find_consensus(source)
    assert found.counts["mitosis"] == pytest.approx(11_937, abs=5)
    assert any("called in mostly for disputes" in note for note in found.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mean"}, "no method"),
        ({"method": "dawid-skene", "readers": ["Ann", "Bo"]}, "takes three votes"),
        ({"ties": "c"}, "no class c"),
        ({"min_votes": 4}, "`min_votes`"),
    ],
)
def test_what_cannot_be_done_is_refused(write, options, message):
    with pytest.raises(InputError, match=message):
        find_consensus(write("votes.csv", GAPS), **options)


def test_a_patch_that_is_listed_twice_is_refused(write):
    with pytest.raises(InputError, match=r"several rows for 1\.png"):
        find_consensus(write("votes.csv", GAPS + "1.png,p,b,b,b\n"))


def test_the_votes_are_never_written_over(write):
    source = write("votes.csv", GAPS)
    with pytest.raises(InputError, match="would change the input"):
        write_consensus(find_consensus(source), source, overwrite=True)


@pytest.mark.parametrize(("skill", "position"), [(0.6, "below"), (0.85, "within"), (1.0, "above")])
def test_a_classifier_is_set_among_the_readers(tmp_path, cli, skill, position):
    rng = np.random.default_rng(0)
    truth = rng.random(2000) < 0.3
    ann, bo, cy, model = (np.where(rng.random(2000) < right, truth, ~truth) for right in (0.75, 0.85, 0.93, skill))
    table = pd.DataFrame({"path": [f"{n}.png" for n in range(2000)], "patient": np.arange(2000) % 25})
    table.assign(Ann=ann * 1, Bo=bo * 1, Cy=cy * 1).to_csv(tmp_path / "votes.csv", index=False)
    chance = 0.5 + np.where(model, 1, -1) * rng.uniform(0.1, 0.4, 2000)
    table.assign(label=0, prob_1=chance, prob_0=1 - chance)[:1500][::-1].to_csv(tmp_path / "model.csv", index=False)
    found = cli("labels", "consensus", tmp_path / "votes.csv", "--predictions", tmp_path / "model.csv", "--json").json
    among, seen = found["model"], np.arange(2000) < 1500
    assert among["position"] == position and any("1,500 of 2,000" in note for note in found["notes"])
    rest = seen & (bo == cy)
    for who, calls in [("reader", ann), ("model", model)]:
        kappa = among["in_place_of"]["Ann"][who]["cohen_kappa"]["value"]
        assert kappa == pytest.approx(metrics.cohen_kappa_score(bo[rest], calls[rest]))
    disputed, majority = seen & ~((ann == bo) & (bo == cy)), ann * 1 + bo + cy >= 2
    assert among["against_consensus"]["unanimous"]["n"] == 1500 - disputed.sum()
    assert among["auroc"]["disputed"]["value"] == pytest.approx(
        metrics.roc_auc_score(majority[disputed], chance[disputed])
    )


def test_a_detector_is_set_among_the_readers(write, made):
    m, h = "mitosis", "hard-negative"
    calls = [(m, m), (m, m), (m, h), (h, h), (h, "apoptosis")]
    source = write(
        "votes.csv", "image,x,y,r1,r2\n" + "".join(f"i,{100 * n},0,{a},{b}\n" for n, (a, b) in enumerate(calls))
    )
    model = made(*[("i", x, 0, m, score) for x, score in [(2, 0.9), (101, 0.2), (300, 0.8), (900, 0.9)]])
    among = model_among_readers(find_consensus(source), detections=model, radius_px=5, threshold=0.5)
    against_r2 = among.in_place_of["r1"].model
    assert (against_r2.n, against_r2.sensitivity.value, against_r2.specificity.value) == (5, 1 / 2, 2 / 3)
    assert among.unjudged == 1 and "flatters the model" in among.notes[0]


@pytest.mark.parametrize("positive", ["atypical", "normal"])
@pytest.mark.parametrize("columns", [["id", "label", "probability"], ["id", "probability"], ["id", "prob_{}"]])
def test_a_lone_column_of_predictions_scores_the_positive_class(positive, columns):
    truth = np.array(["atypical", "normal", "normal"] * 4)
    paths, chance = [f"{n}.png" for n in range(12)], np.where(truth == positive, 0.9, 0.1)
    consensus = find_consensus(pd.DataFrame({"path": paths, "A": truth, "B": truth, "C": truth}), positive=positive)
    given = pd.DataFrame({"id": paths, "label": truth, "probability": chance, "prob_{}": chance})[columns]
    among = model_among_readers(consensus, predictions=given.rename(columns=lambda name: name.format(positive)))
    assert among.cohen_kappa.value == 1


def test_a_table_without_readers_holds_no_votes():
    with pytest.raises(InputError, match="holds no votes"):
        find_consensus(pd.DataFrame({"path": ["a", "b"], "label": ["x", "y"], "patient": [1, 2]}))
