"""Two projects differ only in what a reader must not know. All that the reader can fetch must be the same."""

import re

from histobench import add_reader, drop_reader, propose_cells, review_status

MF, HN = "mitosis", "hard-negative"


def everything(project, name):
    """Every route, with ids inside and outside the reader's queue."""
    paths = ["state", "status"]
    for step in range(1, 4):
        paths += [f"steps/{step}/{kind}/{n}" for kind in ("cells", "fields", "answers") for n in (0, 1, 3, 5, 11)]
        paths += [f"steps/{step}/images/0/tiles/0/0/0", f"steps/{step}/summary"]
    own = project[name].state["project"]["id"].encode() + rb"|\d{4}-\d\d-\d\d[T ][\d:.+]+"  # and the history's times
    answers = {path: project[name].get(path) for path in paths}
    return {path: (r.status_code, dict(r.headers), re.sub(own, b"", r.content)) for path, r in answers.items()}


def test_the_routes_that_these_tests_try_are_all_there_are(study):
    paths = study().client.app.openapi()["paths"]
    assert {path.removeprefix("/api/v1/") for path in paths} == {
        *("/", "/static/{name}", "state", "status", "actions"),
        *("steps/{step}/cells/{position}", "steps/{step}/fields/{position}"),
        *("steps/{step}/answers/{position}", "steps/{step}/summary"),
        "steps/{step}/images/{image}/tiles/{level}/{column}/{row}",
    }


def test_the_blinded_read_tells_nothing_of_the_others_classes_or_order_of_marking(study, spots):
    def seen(marks, third_vote):
        project = study(readers=["a", "b", "c"], passes=1)
        project["a"].screen(marks, fields=1)
        views = [everything(project, "b")]
        project["a"].screen()
        project["c"].judge(third_vote, 4)
        views += [project["b"].judge(MF, 2), project["b"].do("undo")["task"], everything(project, "b")]
        project["b"].judge(MF)
        views.append(everything(project, "b"))  # handed in, but c has not
        project["c"].judge(third_vote)
        return views, everything(project, "b")

    one, revealed = seen(dict.fromkeys(spots[:6], MF), MF)
    other, other_revealed = seen(dict(zip(reversed(spots[:6]), [HN, MF] * 3, strict=True)), HN)
    assert one == other and revealed != other_revealed
    assert one[3]["steps/2/cells/3"][0] == 200 and one[3]["steps/2/cells/5"][0] == 404


def test_the_screener_learns_nothing_of_the_read_while_it_lasts(study, spots):
    def seen(vote):
        project = study(dict.fromkeys(spots[:4], MF))
        project["reader-b"].judge(vote, hand_in=False)
        return everything(project, "reader-a"), review_status(project.path), review_status(project.path, unblind=True)

    one, other = seen(MF), seen(HN)
    assert one[:2] == other[:2]
    assert other[2].rounds[0]["votes"]["reader-b"] == {MF: 0, HN: 4}


def test_an_independent_screener_sees_no_trace_of_the_others_marks(study, spots):
    def seen(marks):
        project = study(protocol="independent", passes=1)
        project["reader-b"].screen(marks)
        project["reader-a"].mark(spots[0], MF, "mine")
        return everything(project, "reader-a")

    assert seen({}) == seen({spots[0]: HN, spots[1]: MF})


def test_a_search_shows_neither_scores_nor_the_others_yield(study, spots, points):
    def seen(scores, others_vote):
        project = study({spots[-1]: MF}, labels_as="settled")
        propose_cells(project.path, points(dict(zip(spots, scores, strict=False))), batch=3, threshold=min(scores) / 2)
        project["reader-a"].judge(others_vote)
        return project["reader-b"].judge(MF, 4), everything(project, "reader-b")

    assert seen([0.9, 0.8, 0.7, 0.6, 0.5, 0.4], MF) == seen([0.11, 0.13, 0.12, 0.01, 0.02, 0.03], HN)


def test_a_member_of_the_panel_sees_the_readers_votes_but_not_the_panels(study, spots):
    def seen(others_vote):
        project = study(dict.fromkeys(spots[:2], MF), panel=["c", "d"])
        project["reader-b"].judge(HN)
        project["c"].judge(others_vote)
        assert [vote["label"] for vote in project["d"].state["task"]["cell"]["votes"]] == [MF, HN]
        return everything(project, "d")

    assert seen(MF) == seen(HN)


def test_a_newcomer_learns_nothing_of_the_votes_of_those_who_were_there_or_have_left(study, spots):
    def seen(vote):
        project = study(dict.fromkeys(spots[:4], vote), readers=["a", "b", "c"])
        project["b"].judge(vote, 2)
        project["c"].do("cannot_judge") if vote == MF else project["c"].judge(MF, 1)
        told = drop_reader(project.path, "b").notes
        joined = add_reader(project.path, "d")
        project.tokens["d"] = joined.token
        project["d"].judge(MF, 2)
        return told, joined.notes, joined.rounds, everything(project, "d")

    assert seen(MF) == seen(HN)
