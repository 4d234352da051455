import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from histobench import InputError, compare_labels, read_labels, reader_agreement, score_detections

ANN, BO = "1110001", "1100011"
PAIRS = list(zip(ANN, BO, strict=True))


def lines(header, row):
    return header + "\n" + "".join(row.format(n=n, a=a, b=b) + "\n" for n, (a, b) in enumerate(PAIRS))


WIDE = lines("cell,Ann,Bo", "{n},{a},{b}")
TABLES = {
    "a column per reader": WIDE,
    "only readers": lines("Dr Ann,Dr Bo", "{a},{b}"),
    "title and remarks": "Exported,Monday\n\n" + lines("cell,Ann,Bo,Remarks", "{n},{a},{b},faint {n}"),
    "semicolons": WIDE.replace(",", ";"),
    "a data frame": lines(",Ann,Bo", "{n},{a}.0,{b}"),
    "numbered readers": lines("roi,size,observer.1,observer.2,truth", "r{n},1{n},{a},{b},1"),
    "plus and minus": WIDE.replace(",1", ",+").replace(",0", ",-"),
    "spellings": WIDE.replace(",1,", ",Mitose,").replace(",1", ",mitosis").replace(",0", ",other"),
    "a row per vote": lines("cell,reader,vote", "{n},Ann,{a}\n{n},Bo,{b}"),
    "votes by position": lines("image,x,y,rater,label", "a,{n},5,Ann,{a}\na,{n},5,Bo,{b}"),
    "ids within images": lines("image,id,reader,vote", "i{n},1,Ann,{a}\ni{n},1,Bo,{b}"),
    "later votes": lines("cell,reader,vote", "{n},Ann,{a}\n{n},Bo,{b}\n{n},ann,{b}"),
    "gaps": WIDE + "7,1,\n8,NA,0\n9,-,1\n",
}


@pytest.mark.parametrize("layout", TABLES)
def test_every_layout_gives_the_same_kappa(write, layout):
    (pair,) = reader_agreement(write("votes.csv", TABLES[layout])).pairs
    assert pair.n == 7
    assert pair.cohen_kappa.value == pytest.approx(cohen_kappa_score(list(ANN), list(BO)))


def test_marks_read_as_no_vote_are_noted(write):
    assert "Read as no vote: 2 of '?'." in reader_agreement(write("votes.csv", WIDE + "7,?,?\n")).notes


def test_a_reader_who_gave_no_vote_is_left_out_with_a_note(write):
    result = reader_agreement(write("votes.csv", lines("cell,Ann,Cy,Bo", "{n},{a},,{b}")))
    assert (result.readers, result.fleiss_n) == (["Ann", "Bo"], 7)
    assert "Cy gave no vote and is left out." in result.notes


def test_a_class_that_one_reader_alone_uses_is_noted(write):
    result = reader_agreement(write("votes.csv", WIDE + "7,1,l\n"))
    assert any(note.startswith("Only Bo uses the class l (1 vote)") for note in result.notes)


def test_readers_and_rows_are_chosen(write):
    path = write("votes.csv", lines("Ann,Bo,Cy,scanner", "{a},{b},1,A\n{a},{a},0,B"))
    labels = read_labels(path, readers=["Bo", "Ann"], where={"scanner": "A"})
    (pair,) = reader_agreement(labels, readers=["Bo", "Ann"]).pairs
    assert (pair.readers, pair.confusion) == (("Bo", "Ann"), [[2, 1], [1, 3]])


@pytest.fixture
def three_readers(write):
    """Synthetic votes of readers who are each right four times in five, the third on the cells chosen."""
    rng = np.random.default_rng(0)
    votes = pd.DataFrame((rng.random((400, 1)) < 0.4) ^ (rng.random((400, 3)) < 0.2), columns=list("ABC"))

    def agreement(seen):
        return reader_agreement(write("v.csv", votes.assign(C=votes["C"][seen(votes)]).to_csv()))

    return agreement


def test_with_missing_votes_fleiss_uses_the_complete_cells_and_alpha_all(three_readers):
    result = three_readers(lambda votes: votes.index < 150)
    assert (result.n, result.fleiss_n, [pair.n for pair in result.pairs]) == (400, 150, [400, 150, 150])
    assert result.fleiss_kappa.value == pytest.approx(0.35, abs=0.1)


def test_a_tie_breaker_leaves_fleiss_kappa_undefined(three_readers):
    result = three_readers(lambda votes: votes["A"] != votes["B"])
    assert result.fleiss_kappa.value is None
    assert any("`readers`" in note and "breaks ties" in note for note in result.notes)


def test_intervals_resample_cases_and_are_wider_than_those_of_cells(write):
    good, bad = ["1,1", "0,0"] * 20, ["1,0", "0,1"] * 20
    body = "".join(f"P{case},{votes}\n" for case in range(20) for votes in (good if case % 4 else bad))
    path = write("votes.csv", "case,Ann,Bo\n" + body)
    by_case, by_cell = (reader_agreement(path, by_cell=by_cell) for by_cell in (False, True))
    assert (by_case.unit, by_cell.unit) == ("case", "cell")
    wide, narrow = by_case.pairs[0].cohen_kappa, by_cell.pairs[0].cohen_kappa
    assert wide.value == narrow.value == 0.5
    assert wide.high - wide.low > 4 * (narrow.high - narrow.low) > 0


def test_kappa_of_one_class_is_undefined_with_the_reason(write):
    kappa = reader_agreement(write("votes.csv", "Ann,Bo\n1,1\n1,1\n")).pairs[0].cohen_kappa
    assert (kappa.value, kappa.reason) == (None, "every vote is for one class")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("yes,no\nyes,yes\nno,no\n", "has no header"),
        ("Ann,Ann\n1,0\n", "more than one column named Ann"),
        (lines("Ann,Bo,size", "{a},{b},1{n}"), "the column size does not hold the same classes"),
        ("reader,vote\nAnn,1\nBo,1\n", 'columns={"cell": "NAME"}'),
        ("cell,reader,vote\n1,Ann,1\n2,Bo,1\n", "No cell of votes.csv has votes from two"),
        ("cell,reader,vote\n1,Ann,1\n", "gives those of Ann"),
        (WIDE + "Total,4,4\n", "line 9: the row Total holds totals"),
    ],
)
def test_a_table_that_gives_no_agreement_says_why(write, table, message):
    with pytest.raises(InputError, match=message):
        reader_agreement(write("votes.csv", table))


def test_a_panel_is_no_independent_reader_and_a_score_does_not_hide_the_votes(cli, tmp_path):
    rows = ["1,1,a,x,read", "1,1,b,y,read", "1,1,c,x,panel", "2,2,a,y,read", "2,2,b,y,read"]
    (tmp_path / "v.csv").write_text(
        "\n".join(["image,score,cell,x,reader,vote,stage,y", *(f"i,0.5,{r},0" for r in rows)])
    )
    assert [pair["readers"] for pair in cli("labels", "agreement", tmp_path / "v.csv", "--json").json["pairs"]] == [
        ["a", "b"]
    ]
    assert sum(cli("labels", "summary", tmp_path / "v.csv", "--json").json["counts"].values()) == 2


def test_many_readers_are_summarised_in_print_and_kept_whole_in_json(cli, write, tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.choice(["a", "b"], 100)
    votes = {f"R{n}": np.where(rng.random(100) < 0.9 * (n != 7), truth, rng.choice(["a", "b"], 100)) for n in range(50)}
    file = write("v.csv", pd.DataFrame(votes).rename_axis("cell").to_csv())
    printed = cli("labels", "agreement", file, "--out", tmp_path / "report").out
    assert len(printed) < 6000 and "The 10 of 1,225 pairs that agree least" in printed
    worst = [line.split() for line in printed.splitlines() if re.match(r"R\d+ and R\d+ ", line)]
    assert len(worst) == 10 and all("R7" in words for words in worst)
    assert len(json.loads((tmp_path / "report/result.json").read_text())["pairs"]) == 1225
    assert "R48 and R49" in (tmp_path / "report/report.html").read_text()


def test_resamples_and_seed_are_said_to_have_no_effect(write, made):
    points = made(("i", 0, 0))
    results = [
        reader_agreement(write("v.csv", "cell,A,B\n1,x,x\n2,y,x\n"), seed=0),
        compare_labels(points, points, radius_px=1, seed=0),
        score_detections(points, points, radius_px=1, seed=0),
    ]
    assert all(result.notes[-1].startswith("`seed` has no effect") for result in results)
