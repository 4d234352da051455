"""A vote is on a cell that was seen."""

import shutil
import time

import pytest

from histobench import drop_reader, propose_cells, reopen_review, revoke_link

MF, HN = "mitosis", "hard-negative"
MOMENT_MS = 300


def votes(project, seat=2):
    return [label for (label,) in project.sql("SELECT label FROM votes WHERE seat = ? ORDER BY id", seat)]


@pytest.fixture
def reading(served, visit, spots):
    def begin(cells, **options):
        project = served(dict.fromkeys(spots[:cells], MF), **options)
        screen = visit(project.links["reader-b"]).begin("blinded read")
        screen.ready(0)
        return project, screen

    return begin


def test_a_double_tap_and_a_held_key_vote_once(reading):
    project, b = reading(40)
    at = b.button("hard-negative")

    def after(action):
        """The votes that it gave."""
        before = len(votes(project))
        b.ready(before)
        action()
        b.wait(lambda: len(votes(project)) > before)
        b.saved()
        return len(votes(project)) - before

    for once in (lambda: b.press("1"), lambda: b.click(at), lambda: b.tap(at)):
        while True:  # a busy machine can stretch the 90 ms into a time in which the next cell was seen
            given = after(lambda once=once: (once(), time.sleep(0.09), once()))
            if b.js("inputs.at(-1) - inputs.at(-2)") < MOMENT_MS:
                break
        assert given == 1

    def as_the_next_cell_appears():
        b.js("""void (window.drawn = new Promise((resolve) => {
          const stage = document.querySelector(".stage"), before = stage.dataset.showing;
          new MutationObserver(() => (stage.dataset.showing ?? before) !== before && resolve(performance.now()))
            .observe(stage, { attributeFilter: ["data-showing"] });
        }))""")
        b.press("1")
        b.js("drawn")
        b.press("1")

    while True:
        given = after(as_the_next_cell_appears)
        if b.js("drawn.then((time) => inputs.at(-1) - time)") < MOMENT_MS:
            break
    assert given == 1

    def hold(key):
        """Well into the time in which the next cell takes a vote."""
        end = time.monotonic() + 1
        while time.monotonic() < end:
            b.tab.key(key, True)
            time.sleep(0.03)
        b.tab.key(key, False)

    assert after(lambda: hold("2")) == 1
    b.js("document.querySelector('.classes button').focus()")
    assert after(lambda: hold("Enter")) == 1


def test_a_stall_shows_at_once_and_a_key_repeated_through_it_votes_on_nothing_else(reading):
    project, b = reading(5)
    b.js("""(new MutationObserver(() => { window.shownAt ??= performance.now(); })
        .observe(document.querySelector("#message"), { childList: true }), 0)""")
    project.network.held = "actions"
    b.press("1")
    b.sees("Saving has stalled. Your last vote is not saved yet, but kept in this browser.", "#message")
    assert b.text("#saved") == "Not saved yet" and b.js("shownAt - inputs.at(-1)") < 5000  # the request waits 10 s
    b.press("1")
    project.network.held = None
    for fault, position in [("down", 1), ("lost", 2), (None, 3)]:
        b.sees("Saved, after a delay")
        for _ in range(2):
            time.sleep(0.4)
            b.press("1")
        assert votes(project) == [MF] * position and not b.text("#message") and b.text("#saved") == "All saved"
        b.press("Space")
        b.ready(position)
        if fault:
            setattr(project.network, fault, "actions")
            b.press("1")
            b.sees("The server does not answer. Your last vote is not saved yet", "#message")
            b.press("1")
            setattr(project.network, fault, None)


def test_an_unsaved_vote_outlasts_the_tab_and_an_ended_link_is_not_tried_again(reading, visit):
    project, b = reading(3)
    project.network.down = "api"
    b.sees("The server does not answer. Everything so far is saved. Trying again…", "#message")
    b.press("2")
    b.sees("not saved yet")
    assert "so far is saved" not in b.text()
    b.close()
    project.network.down = None
    b = visit(project.links["reader-b"], beside=b)
    b.ready(1)
    assert votes(project) == [HN]
    token = revoke_link(project.path, "reader-b")
    b.sees("This link is not valid")
    assert "Trying again" not in b.text()
    b.tab.goto(f"{project.address}#{token}")  # pasted into the same tab
    b.wait(lambda: "None /api/v1/state" in project.network.requests)
    b.ready(1)
    visit(project.address, beside=b).sees("Open the link that you were sent")


def test_in_consensus_a_colleagues_late_key_never_decides_the_next_dispute(served, visit, spots):
    project = served(dict.fromkeys(spots[:4], MF))
    project["reader-b"].judge(HN)
    a = visit(project.links["reader-a"]).begin("consensus")
    a.ready(0)
    assert a.text(".votes").split()[1:] == ["reader-a", MF, "reader-b", HN]

    project["reader-b"].judge(HN, 1)  # this screen hears of it before the key
    a.sees("reader-b has decided: cell 1 is hard-negative")
    time.sleep(0.4)
    a.press("1")
    a.press("Space")
    a.ready(1)

    project.network.held = "state"  # and after it
    project["reader-b"].judge(HN, 1)
    a.press("1")
    a.wait(lambda: "reader-a /api/v1/actions" in project.network.requests)
    project.network.held = None
    a.sees("Your vote was not recorded")
    a.sees("reader-b has decided: cell 2 is hard-negative")
    time.sleep(0.4)
    a.press("1")
    a.click("Go on")
    a.ready(2)
    assert votes(project, 0) == [HN, HN]
    a.press("1")
    a.wait(lambda: votes(project, 0) == [HN, HN, MF])


def test_a_reader_corrects_an_earlier_vote_skips_and_gets_past_a_damaged_image(
    served, visit, spots, table, tmp_path, nearest
):
    folder = shutil.copytree(table.parent, tmp_path / "images")
    project = served(dict.fromkeys([*spots[:4], spots[40]], MF), images=folder / "images.csv")
    (folder / "b.png").write_bytes((folder / "b.png").read_bytes()[:200])
    b, cells = visit(project.links["reader-b"]).begin(), {}
    for position in range(5):
        b.ready(position)
        if b.has(".stage[data-showing]"):
            cells[position] = nearest(b.under(), spots)
            b.press("k" if len(cells) == 2 else "1")
        else:
            b.sees("cannot read this image")
            b.press("1", "0")
    first, skipped, *_, last = cells
    b.ready(skipped)
    b.sees("You skipped this cell")
    b.press("g")
    b.sees("Go to a cell", "dialog[data-ready]")
    b.press(str(first + 1), "Enter")
    b.ready(first)
    b.sees("An earlier cell, answered: mitosis")
    assert nearest(b.under(), spots) == cells[first]
    b.press("2")
    b.ready(skipped)
    b.click("hard-negative")
    b.sees("No cells are left")
    b.press("z")
    b.ready(skipped)
    b.press("Space")
    b.sees("No cells are left")
    own = project.votes().query("reader == 'reader-b'")
    expected = {cell: HN if position in (first, skipped) else MF for position, cell in cells.items()}
    assert dict(zip(own["at"], own["vote"], strict=True)) == expected | {spots[40]: "?"} and last > skipped


def test_handing_in_shows_a_summary_and_asks_and_no_stray_input_takes_it_back(served, visit):
    project = served(protocol="independent", passes=1)
    project["reader-a"].screen(fields=4)
    a = visit(project.links["reader-a"]).begin()

    def handed_in():
        a.saved()
        return project["reader-a"].state["task"]["finished"]

    a.press("Enter")
    a.sees("You have marked no cell", "dialog[data-ready]")
    assert "Until then you can take this back" in a.text("dialog")
    a.press("Enter", "Space", "Enter")
    a.click("Not yet")
    assert not handed_in()
    a.hand_in()
    a.sees("Handed in")
    a.click(a.at(0, 250))
    a.click(a.at(selector=".classes"))
    a.press("ArrowLeft", "z", "Space", "1", "Enter", "t")
    a.sees("Take back the hand-in?", "dialog[data-ready]")
    a.press("Enter", "Escape")
    assert handed_in() and project.sql("SELECT * FROM marks") == []
    a.click("Take back")
    a.confirm("Take back the hand-in?", "y")
    a.wait(lambda: not handed_in())

    a.hand_in()
    a.sees("Handed in")
    drop_reader(project.path, "reader-b")
    a.sees("The study has ended with no labelled cell")
    reopen_review(project.path)
    a.begin("screening")
    a.press("ArrowLeft")
    a.ready(3)


def test_the_yield_charts_bars_match_their_labels(served, visit, spots, points):
    project = served({spots[-1]: MF}, labels_as="settled")
    propose_cells(project.path, points({cell: 1 - n / 100 for n, cell in enumerate(spots[:40])}), batch=10)
    for found, judged in [(8, 10), (4, 10), (0, 10), (2, 2)]:
        project["reader-a"].judge(MF, found)
        project["reader-a"].judge(HN, judged - found)
    a = visit(project.links["reader-a"]).begin("search")
    bars = a.js("""[...document.querySelectorAll(".bars div")].map((bar) =>
        [bar.textContent, bar.querySelector("i").getBoundingClientRect().height])""")
    labels, heights = zip(*bars, strict=True)
    assert labels == ("8/10", "4/10", "0/10", "2/2") and "mitosis: 14 of 32 judged" in a.text()
    assert heights[0] > 30 and heights == pytest.approx([heights[0] * n / 8 for n in (8, 4, 0, 2)], abs=0.5)


def test_going_back_while_a_vote_is_being_saved_corrects_that_vote(reading):
    project, screen = reading(3)
    screen.ready(0)
    project.network.held = "actions"
    screen.press("1", "ArrowLeft")
    project.network.held = None
    screen.sees("An earlier cell, answered: mitosis")
    screen.ready(0)
    screen.press("2")
    screen.ready(1)
    assert project.votes().query("reader == 'reader-b'")["vote"].tolist() == [HN]


def test_an_answer_that_a_colleague_has_changed_is_not_confirmed_unseen(served, visit, spots):
    project = served(dict.fromkeys(spots[:2], MF))
    project["reader-b"].judge(HN)
    a = visit(project.links["reader-a"]).begin("consensus")
    a.ready(0)
    a.press("1")
    a.ready(1)
    a.press("ArrowLeft")
    a.sees("answered: mitosis")
    a.ready(0)
    project["reader-b"].do("revise", position=0, was=MF, label=HN)
    a.press("1")
    a.sees("had been changed")
    assert votes(project, 0) == [MF, HN]
