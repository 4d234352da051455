from histobench import review_status, run_demo


def test_the_demo_learns_and_says_that_it_is_synthetic_and_takes_own_data(cli, tmp_path, write_patches):
    outcome = cli("demo", "--out", tmp_path / "demo", "--json")
    assert outcome.status == 0 and len(outcome.json["runs"]) == 12
    assert all(board["standings"][0]["auroc"]["low"] > 0.7 for board in outcome.json["datasets"])
    (board,) = outcome.json["datasets"]
    assert [standing["verdict"] for standing in board["standings"]] == ["best", "worse", "worse"]
    assert "is better than every other model" in (tmp_path / "demo/report.html").read_text()
    assert "The data is synthetic" in (tmp_path / "demo/report.html").read_text()
    assert outcome.json["study"]["cross_table"]["f1"]["value"] > 0.7
    assert review_status(outcome.json["project"]).stage == "screening"

    own = run_demo(tmp_path / "demo", data=write_patches(tmp_path / "mine", {"": 10}), group_pattern=r"(P\d+)_")
    assert not own.failed and [board.name for board in own.report.leaderboard.datasets] == ["mine"]
    assert "The data is synthetic" not in own.report.page.read_text()
