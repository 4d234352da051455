"""What a newcomer is told, other keyboards, and small screens."""

import pytest

from histobench import describe_review

MF, HN = "mitosis", "hard-negative"
NINE = [MF, HN, "atypical mitosis", "apoptosis", "lymphocyte", "neutrophil", "pyknotic nucleus", "pigment", "other"]
HIDDEN = """[...document.querySelectorAll("header button, aside button, dialog[open] button")].filter((button) => {
  const { left, top, right, bottom } = button.getBoundingClientRect();
  const onTop = [[left + 4, top + 4], [right - 4, bottom - 4]].map((at) => document.elementFromPoint(...at));
  const covered = document.querySelector("dialog[open]") && !button.closest("dialog");
  return !covered && !onTop.every((node) => button.contains(node));
}).map((button) => button.innerText)"""


def test_a_first_time_reader_is_told_the_task_in_the_owners_words_which_stay_text(served, visit, spots):
    hostile = "<img src=x onerror=document.title=1>"
    names = {"readers": ["a", f"b{hostile}"], "classes": [MF, HN, hostile], "task": f"Count for grading. {hostile}"}
    project = served({spots[0]: MF, spots[1]: MF}, meanings={hostile: f"Odd {hostile}"}, **names)
    b = visit(project.links[f"b{hostile}"])
    for words in (names["task"], "Not a mitotic figure, though", f"Odd {hostile}", "between the four ticks"):
        b.sees(words, "dialog[data-ready]")
    b.press("1")  # the cell is covered
    b.begin().ready(0)
    assert "Not a mitotic figure" in b.text(".classes") and project.sql("SELECT * FROM actions") == []

    b = visit(project.links[f"b{hostile}"], beside=b)
    b.ready(0)
    describe_review(project.path, meanings={HN: "Apoptosis counts here."})
    b.sees("Apoptosis counts here.", "dialog")
    project[f"b{hostile}"].judge(hostile)
    b.begin("consensus").sees(f"b{hostile}", ".votes")
    b.press("p")
    b.sees(f"Votes of b{hostile}")
    assert not b.has("img") and b.js("document.title") == f"study · b{hostile}"


@pytest.mark.parametrize("engine", ["chromium"], indirect=True)  # WebDriver knows only the keyboard of the US
def test_the_keys_work_on_czech_french_and_russian_layouts(served, visit, spots):
    project = served(dict.fromkeys(spots[:6], MF), classes=NINE)
    b = visit(project.links["reader-b"]).begin()
    keys = [("+", "Digit1"), ("ě", "Digit2"), ("í", "Digit9"), ("-", "Digit6"), ("é", "Digit0"), ("л", "KeyK")]
    for position, (key, code) in enumerate(keys):
        b.ready(position)
        for kind in ("keyDown", "keyUp"):
            b.tab.cdp.send("Input.dispatchKeyEvent", {"type": kind, "key": key, "code": code})
    b.sees("You skipped this cell")
    given = project.sql("SELECT label FROM votes WHERE seat = 2 ORDER BY id")
    assert given == [(NINE[number - 1],) for number in (1, 2, 9, 6)] + [(None,)]


@pytest.mark.parametrize(
    ("engine", "device"), [("chromium", "phone"), ("firefox", "phone"), ("chromium", "laptop")], indirect=["engine"]
)
def test_nine_classes_work_and_fit(served, visit, device):
    size, touch = {"phone": ((360, 640), True), "laptop": ((1024, 640), False)}[device]
    project = served(classes=NINE, passes=1, readers=["only"])
    project.add("second")
    screen = visit(project.links["only"], size=size, touch=touch)
    use = screen.tap if touch else screen.click

    def fits():
        stage = screen.box()
        assert screen.js(HIDDEN) == [] and screen.js("document.documentElement.scrollWidth") <= size[0]
        assert min(stage["width"], stage["height"]) >= 230

    def accept(label):
        screen.sees(label, "dialog[data-ready]")
        fits()
        use(label)

    accept("Go on")
    screen.ready(0)
    fits()
    use("other")
    use(screen.at())
    screen.wait(lambda: project.sql("SELECT label FROM marks") == [("other",)])
    for position in range(4):
        screen.ready(position)
        use("Next field")
    screen.sees("You will see a summary")
    screen.saved()
    use("Hand in")
    accept("Yes, hand in")
    screen.sees("Waiting for the blinded read")
    project["second"].judge(MF)
    accept("Go on")
    screen.ready(0)
    fits()
    use("pigment")
    screen.wait(lambda: project.sql("SELECT label FROM votes WHERE seat = 0") == [("pigment",)])
