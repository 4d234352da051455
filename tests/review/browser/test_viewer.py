"""The viewer behaves as slide viewers do. At first a pixel of the image is about 2.45 of the screen."""

import io
import math
import shutil

import numpy as np
import pytest
from PIL import Image

MF, HN = "mitosis", "hard-negative"
OUTLINE_PX = 31


def marks(project):
    return project.sql("SELECT x, y, label FROM standing_marks ORDER BY x, y")


def near(cell):
    return pytest.approx(cell[1:], abs=2.5)


def span(screen):
    """How many of the image's pixels lie across 100 of the screen's."""
    return screen.under(screen.at(50))[1] - screen.under(screen.at(-50))[1]


@pytest.fixture
def screening(served, visit):
    def begin(labels=None, **options):
        project = served(labels, **{"passes": 1} | options)
        screen = visit(project.links["reader-a"]).begin("screening")
        screen.ready(0)
        return project, screen

    return begin


def test_a_drag_a_wheel_a_trackpad_and_the_overview_move_the_view_and_no_mark(screening):
    project, a = screening({("a.png", 128, 96): MF})
    start, end = a.at(-100, -100), a.at(-20, -50)
    grabbed = a.under(start)
    a.drag(start, end)
    assert a.under(end)[1:] == near(grabbed)
    a.press("f")
    a.drag(a.at(), a.at(60, 0))  # from a marker
    assert a.under(a.at(60, 0))[1:] == near(("", 128, 96))

    a.press("f")
    wide, kept = span(a), a.under(start)
    a.tab.wheel(*start, [(0, -120)] * 3)
    a.wait(lambda: span(a) < 0.6 * wide)
    assert a.under(start)[1:] == near(kept)

    a.press("f")
    a.tab.wheel(*a.at(), [(3, 2), *[(12, 12)] * 4])  # two fingers on a trackpad
    a.wait(lambda: a.under(a.at(-51, -50))[1:] == near(("", 128, 96)))
    assert span(a) == pytest.approx(wide, abs=2)
    a.tab.key("Control", True)  # and a pinch on it
    a.tab.wheel(*a.at(), [(0, -10)] * 7)
    a.tab.key("Control", False)
    a.wait(lambda: span(a) < 0.6 * wide)

    overview = a.box(".minimap canvas")
    a.click((overview["x"] + overview["width"] * 0.25, overview["y"] + overview["height"] * 0.75))
    assert a.under()[1:] == pytest.approx((64, 192), abs=4)

    a.press("f")
    a.click(a.at())
    a.sees("Selected: mitosis")
    a.press(*"qqqqqq")  # this far out, not even a selected mark is dragged
    a.drag(a.at(), a.at(0, 40))
    assert a.under(a.at(0, 40))[1:] == pytest.approx((128, 96), abs=4)
    a.saved()
    assert project.sql("SELECT count(*) FROM marks") == [(1,)]


def test_fingers_pan_pinch_and_tap(screening):
    project, a = screening({("a.png", 128, 96): MF})
    wide, (x, y) = span(a), a.at()
    a.tab.touch(*[[(x, y), (x + apart, y)] for apart in (60, 80, 100, 120)])  # one finger rests on a marker
    assert span(a) == pytest.approx(wide / 2, abs=3)
    a.press("f")
    a.tab.touch(*[[(x + 100 + apart, y - 99), (x + 100, y - 99)] for apart in (60, 90)])  # and on tissue
    a.press("f")
    grabbed = a.under((x - 100, y + 100))
    a.tab.touch(*[[(x - 100 + by, y + 100 - by)] for by in (0, 4, 20, 50)])
    assert a.under((x - 50, y + 50))[1:] == near(grabbed)
    a.saved()
    assert project.sql("SELECT count(*) FROM marks") == [(1,)]

    a.press("f")
    taps = [(x - 200 + 50 * step, y + 150) for step in range(5)]
    cells = [a.under(at) for at in taps]
    for at in taps:
        a.tap(at)
    a.wait(lambda: len(marks(project)) == 6)
    assert [mark[:2] for mark in marks(project) if mark[1] > 100] == [near(cell) for cell in cells]


def test_marks_are_added_selected_moved_and_removed(screening):
    project, a = screening()
    project.network.held = "actions"  # no click waits for the one before it to be saved
    clicks = [a.at(-200 + 50 * step, -100) for step in range(5)]
    cells = [a.under(at) for at in clicks]
    for at in clicks:
        a.click(at)
    a.sees("Your last 5 changes are not saved yet")
    project.network.held = None
    a.saved()
    assert [mark[:2] for mark in marks(project)] == [near(cell) for cell in cells]

    a.click(a.at(-200, -100 + OUTLINE_PX))
    a.sees("Selected: mitosis")
    a.click("Remove mark")
    a.click(clicks[1], button=2)
    a.click(clicks[2])
    a.press("2")
    a.sees("was mitosis, and is hard-negative now")
    a.click(clicks[3])
    target = a.under(a.at(-50, 100))
    a.drag(clicks[3], a.at(-50, 100))
    a.click(a.at(200, 100))
    a.press("z")
    a.saved()
    assert [(mark[:2], mark[2]) for mark in marks(project)] == [
        (near(cells[2]), HN),
        (near(target), MF),
        (near(cells[4]), MF),
    ]

    before = project.sql("SELECT * FROM marks")
    a.click(clicks[4])
    a.press(*"eeeee", *"ssss", "x")
    a.sees("out of sight, so nothing was removed")
    a.press("1", "f")
    a.click("Pan")
    a.click(a.at(200, 0))
    a.sees("Clicks add no marks")
    a.click("Pan")
    a.saved()
    assert project.sql("SELECT * FROM marks") == before

    a.click("Mark beside")  # two cells can touch
    a.click(a.at(15, -100))
    a.sees("very near another")
    a.saved()
    assert len(marks(project)) == 4


def test_h_hides_only_the_markers_back_stays_and_the_next_field_keeps_the_class(screening):
    project, a = screening({("a.png", 128, 96): MF})

    def shot():
        a.js("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        stage = a.box()
        return np.array(Image.open(io.BytesIO(a.tab.screenshot())).convert("RGB"))[
            int(stage["y"]) :, : int(stage["right"])
        ]

    before = shot()
    a.press("h")
    rows, columns = np.nonzero((shot() != before).any(axis=2))
    assert max(np.ptp(rows), np.ptp(columns)) == pytest.approx(2 * OUTLINE_PX, abs=8)
    assert a.text(".scale-bar").strip() == "10 µm"
    a.click(a.at())
    a.sees("the markers are hidden")

    a.press("2", "Space")
    a.ready(1)
    a.press("Space", "p")
    a.sees("reader-a: 2 of 4", "#status")
    project["reader-a"].do("seen")
    a.sees("reader-a: 3 of 4", "#status")
    a.tab.back()
    a.ready(2)
    assert a.under()[0] == "b.png" and HN in a.text("[aria-pressed=true]")
    a.click(a.at())
    a.saved()
    assert project.sql("SELECT image, label FROM standing_marks ORDER BY id") == [(0, MF), (1, HN)]
    for position in (1, 0, 0, 0, 0):
        a.wait(lambda: a.js("history.state?.depth") == 3)
        a.tab.back()
        a.ready(position)
    assert a.js("location.href") == project.address and a.under()[0] == "a.png"


def test_a_second_tab_shows_the_same_marks_and_makes_no_duplicate(screening, visit):
    project, a = screening()
    second = visit(project.links["reader-a"], beside=a)
    second.ready(0)
    a.tab.front()
    a.ready(0)
    a.click(a.at())
    second.tab.front()
    second.sees("1", ".count")
    second.ready(0)
    second.click(second.at())
    second.sees("Selected: mitosis")

    project.network.held = "state"  # a window on another computer, of which this one has not heard yet
    project["reader-a"].mark(second.under(second.at(150, 0)), HN)
    second.click(second.at(152, 2))
    second.wait(lambda: project.network.requests.count("reader-a /api/v1/actions") == 2)
    project.network.held = None
    second.sees("had been marked in another window")
    second.wait(lambda: second.js("[...document.querySelectorAll('.count')].map((n) => n.innerText).join()") == "1,1")
    assert [mark[2] for mark in marks(project)] == [MF, HN]


def test_a_field_that_is_not_shown_takes_no_mark_and_a_damaged_one_can_be_passed(served, visit, table, tmp_path):
    folder = shutil.copytree(table.parent, tmp_path / "images")
    project = served(images=folder / "images.csv", passes=1)
    (folder / "b.png").write_bytes((folder / "b.png").read_bytes()[:200])
    project.network.down = "/tiles/"
    a = visit(project.links["reader-a"]).begin()
    a.sees("Loading")
    a.wait(lambda: sum("/tiles/" in request for request in project.network.requests) > 1)
    a.click(a.at())
    a.sees("had not been shown yet")
    a.press("Space", "0")
    a.sees("so it stays")
    assert project.sql("SELECT * FROM actions") == []

    project.network.down = None
    for position in (0, 1):
        a.ready(position)
        a.press("Space")
    for position in (2, 3):
        a.ready(position)
        a.sees("cannot read this part")
        a.click(a.at())
        a.press("Space", "0")
    a.saved()
    a.press("Enter")
    a.sees("Fields that you cannot judge\t2", "dialog")
    assert marks(project) == []


@pytest.mark.parametrize("engine", ["chromium"], indirect=True)
def test_a_large_image_is_marked_where_it_is_clicked_at_every_zoom(served, visit, tmp_path, write_pyramid):
    """Its tiles are of several levels, and those at its edges are not whole."""
    pixels = np.full((1300, 2100, 3), (200, 120, 180), np.uint8)
    pixels[1230:1250, 2030:2050] = 0
    write_pyramid(tmp_path / "large.tif", pixels, mpp=0.25)
    (tmp_path / "large.csv").write_text("image\nlarge.tif\n")
    project = served(images=tmp_path / "large.csv", passes=1, field_px=2800, whole_images=True)
    a = visit(project.links["reader-a"]).begin()
    a.ready(0)

    def dark_spot():
        stage = a.box()
        shot = np.array(Image.open(io.BytesIO(a.tab.screenshot())).convert("RGB")).astype(int)
        inside = shot[int(stage["y"]) :, : int(stage["right"])]
        rows, columns = np.nonzero(inside.sum(axis=2) < 12)
        return np.median(columns), np.median(rows) + stage["y"]

    for count, error_px in [(1, 5), (3, 1.5)]:
        a.wait(lambda: a.click(dark_spot()) or a.saved() or marks(project))  # until the sharp tiles are there
        assert math.dist(marks(project)[0][:2], (2040, 1240)) <= error_px
        a.press("z")
        a.wait(lambda count=count: project.sql("SELECT count(*) FROM marks") == [(count + 1,)])
        a.tab.wheel(*dark_spot(), [(0, -300)] * 3)
        a.sees("µm", ".scale-bar")
        a.pixel(a.at(), ".viewer canvas")
