import pandas as pd
import pytest
from playwright.sync_api import expect

from histobench import propose_cells, revoke_link

MF, HN = "mitosis", "hard-negative"
KEYS = {MF: "1", HN: "2"}
PIXEL = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
PATIENCE_MS = 60_000


class Seat:
    """A reader's browser. It finds its way by the colours on the canvas, as a person would by the cells."""

    def __init__(self, context, link, cell_of):
        self.page, self.cell_of, self.requests, self.errors = context.new_page(), cell_of, [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(error))
        # A request can slip past interception that was just switched on. A route that matches nothing keeps it on.
        self.page.route("**/nothing", lambda route: route.abort())
        self.page.goto(link)
        self.canvas, self.press = self.page.locator(".stage canvas"), self.page.keyboard.press

    def sees(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def showing(self, position):
        self.page.locator(f".stage[data-showing='{position}']").wait_for()

    def saved(self):
        expect(self.page.locator("#saved")).to_have_text("All saved")

    def under(self, dx=0, dy=0):
        self.page.evaluate("new Promise(requestAnimationFrame)")
        box = self.canvas.bounding_box()
        return self.cell_of(self.canvas.evaluate(PIXEL, [box["width"] / 2 + dx, box["height"] / 2 + dy]))

    def point_at(self, dx, dy):
        box = self.canvas.bounding_box()
        at = box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy
        self.page.mouse.move(*at, steps=2)
        return at

    def click(self, dx, dy, **options):
        cell = self.under(dx, dy)
        self.page.mouse.click(*self.point_at(dx, dy), **options)
        return cell

    def judge(self, opinions, positions):
        for position in positions:
            self.showing(position)
            self.press(KEYS[opinions[nearest(self.under(), opinions)]])

    def hand_in(self):
        self.sees("can no longer be changed")
        self.saved()
        self.press("Enter")


def nearest(cell, known):
    (found,) = [other for other in known if other[0] == cell[0] and other[1:] == pytest.approx(cell[1:], abs=1.5)]
    return found


@pytest.fixture
def sit(browser, cell_of):
    seats = []
    expect.set_options(timeout=PATIENCE_MS)

    def open_link(link, context=None):
        context = context or browser.new_context(viewport={"width": 1000, "height": 700})
        context.set_default_timeout(PATIENCE_MS)
        seats.append(Seat(context, link, cell_of))
        return seats[-1]

    yield open_link
    for seat in seats:
        seat.page.context.close()
    assert [error for seat in seats for error in seat.errors] == []


def screen(a):
    """Returns the cells marked, as read off the canvas."""
    a.showing(0)
    a.sees("Field 1 of 4 · pass 1 of 2")
    expect(a.canvas).to_have_attribute("aria-label", "a.png, with a scale bar of 10 µm")
    marks = {a.click(-200, -100): MF}
    a.click(0, 150)
    a.press("z")
    a.click(100, 150)
    a.point_at(101, 150)
    a.press("x")
    a.click(200, 150)
    a.click(200, 150, button="right")
    marks[a.under(150, -100)] = MF
    a.click(50, -150)
    a.page.mouse.down()
    a.point_at(150, -100)
    a.page.mouse.up()
    marks[a.click(-100, 50)] = HN
    a.press("2")
    a.click(-100, 50)
    a.saved()
    a.page.reload()
    for position in range(3):
        a.showing(position)
        a.press("Space")
    a.showing(3)
    expect(minimap := a.page.locator(".minimap")).to_be_visible()
    expect(minimap).to_have_attribute("aria-label", "Minimap: 1 of 2 fields seen")
    seen, unseen = (minimap.evaluate(PIXEL, [85, y])[2] for y in (40, 150))  # the image's blue is 100 all over
    assert unseen < 70 < seen
    centre = a.under()
    for key in "++d":
        a.press(key)
    expect(a.canvas).to_have_attribute("aria-label", "b.png, with a scale bar of 10 µm")
    marks[panned := a.click(0, 0)] = MF
    assert panned[1] > centre[1] + 10
    for position in range(3, 8):
        a.showing(position)
        a.press("Space")
    a.hand_in()
    return marks


def test_two_readers_go_through_all_four_stages(study, sit, points, cli, tmp_path):
    project = study().serve()
    a, b = sit(project.links["reader-a"]), sit(project.links["reader-b"])
    b.sees("Waiting for the screening")
    marks = screen(a)
    a.sees("Waiting for the blinded read")

    overruled = next(iter(marks))
    b.showing(0)
    b.press("2")
    b.showing(1)
    assert any("/cells/2?" in url for url in b.requests)  # asked for before its turn
    b.press("z")
    b.showing(0)
    narrow = b.under(100, 100)[1] - b.under()[1]
    b.press("c")
    b.showing(0)
    assert b.under(100, 100)[1] - b.under()[1] > 1.5 * narrow
    b.press("v")
    b.judge(marks | {overruled: HN}, range(4))
    b.hand_in()

    a.showing(0)
    expect(a.page.locator(".votes")).to_have_text(f"Votesreader-a{MF}reader-b{HN}")
    a.judge({overruled: HN}, [0])
    a.hand_in()
    b.sees("Every cell is settled")

    found = {("b.png", 30, 30): MF, ("b.png", 90, 30): MF, ("b.png", 150, 30): HN}
    scores = dict.fromkeys(marks, 0.99) | dict.fromkeys(found, 0.8) | {("b.png", 210, 30): 0.1}
    assert propose_cells(project.path, points(scores), batch=3).queued == 4
    for reader, opinions in [(a, found), (b, found | {("b.png", 90, 30): HN})]:
        reader.sees("Your yield")
        reader.judge(opinions, range(3))
        reader.sees(f"mitosis: {list(opinions.values()).count(MF)} of 3")
        reader.press("s")
        reader.hand_in()
        if reader is a:
            a.sees("you will get those cells too")
    b.sees("Decide together")
    b.judge(found, [0])
    b.hand_in()
    b.sees("Every cell is settled")
    b.press("p")
    expect(b.page.locator("#status section").last).to_contain_text("Settled437")

    manual = marks | {overruled: HN}
    for name, options, expected in [("manual", ["--manual-only"], manual), ("augmented", [], manual | found)]:
        assert cli("review", "export", project.path, "--out", tmp_path / f"{name}.csv", *options).status == 0
        rows = list(pd.read_csv(tmp_path / f"{name}.csv").itertuples())
        assert {nearest((row.image, row.x, row.y), expected): row.label for row in rows} == expected
        assert len(rows) == len(expected)
    assert len(pd.read_csv(tmp_path / "augmented.votes.csv")) == 2 * 7 + 2
    home = project.links["reader-a"].partition("#")[0]
    assert all(url.startswith(home) for url in a.requests + b.requests) and a.page.url == home


def test_with_the_server_down_the_page_says_so_and_loses_nothing(study, sit, spots):
    project = study(dict.fromkeys(spots[:5], MF)).serve()
    b = sit(project.links["reader-b"])

    def votes():
        return [label for (label,) in project.sql("SELECT label FROM votes WHERE reader = 2")]

    # The server stores a vote, and its answer is lost.
    b.showing(0)
    b.page.route("**/actions", lambda route: (route.fetch(), route.abort()), times=1)
    b.press("2")
    b.showing(1)
    assert votes() == [HN]

    # The server dies with a vote on its way, and the reader closes the page.
    b.page.route("**/actions", lambda route: (project.kill(), route.continue_()), times=1)
    b.press("1")
    b.sees("The server does not answer. Your last vote is not saved yet, but kept in this browser.")
    b.press("2")
    b.page.close()
    assert votes() == [HN]
    b = sit(project.serve().links["reader-b"], b.page.context)
    b.showing(2)
    assert votes() == [HN, MF]

    # A held key votes once.
    b.page.keyboard.down("2")
    b.showing(3)
    b.page.keyboard.down("2")
    b.page.keyboard.up("2")
    b.saved()
    assert votes() == [HN, MF, HN]

    # Another window votes on the same cell first.
    b.page.route("**/actions", lambda route: (project["reader-b"].judge(HN, 1), route.continue_()), times=1)
    b.press("1")
    b.sees("Your vote was not recorded")
    b.showing(4)
    assert votes() == [HN, MF, HN, HN]

    token = revoke_link(project.path, "reader-b")
    b.sees("This link is not valid")
    b.page.goto(f"{b.page.url}#{token}")
    b.sees("Cell 5 of 5")
    b.saved()
    project.kill()
    b.sees("The server does not answer. Everything so far is saved.")


def test_names_stay_text_and_marks_outlast_an_outage(study, sit, table, tmp_path):
    hostile = "<img src=x onerror=document.title=1>"
    (tmp_path / f"{hostile}.png").write_bytes(table.with_name("a.png").read_bytes())
    (tmp_path / "images.csv").write_text(f"image\n{hostile}.png\n")
    names = {"readers": [f"a{hostile}", f"b{hostile}"], "classes": [f"1{hostile}", f"2{hostile}"]}
    project = study(images=tmp_path / "images.csv", passes=1, **names).serve()
    a = sit(project.links[f"a{hostile}"])
    a.showing(0)
    for name in (f"a{hostile}", f"1{hostile}", f"{hostile}.png"):
        a.sees(name)

    held = []
    a.page.route("**/actions", lambda route: held.append(route))
    cell = a.click(0, 0)
    a.click(150, 0)
    a.showing(0)
    assert all(a.under(d, d)[2] == pytest.approx(cell[2] + d / 2.4, abs=1.5) for d in (-15, 0, 15))  # not covered
    held[0].abort()
    a.sees("Your last 2 changes are not saved yet")
    a.page.unroute("**/actions")
    a.saved()
    assert len(project.sql("SELECT * FROM marks")) == 2

    project[f"a{hostile}"].screen()
    project[f"b{hostile}"].judge(f"2{hostile}")
    expect(a.page.locator(".votes")).to_contain_text(f"b{hostile}2{hostile}")
    a.press("p")
    a.sees(f"Votes of b{hostile}")
    assert a.page.locator("img").count() == 0 and a.page.title() == f"study · a{hostile}"


def test_the_page_points_out_a_double_mark_a_new_stage_and_a_missing_link(study, sit):
    project = study(passes=1).serve()
    a = sit(project.links["reader-a"])
    a.showing(0)
    a.click(0, 0)
    expect(a.page.locator("#notice")).to_be_hidden()
    a.click(21, 0)  # about 8.5 px of the image: beside the mark's centre, and within the radius
    a.sees("very near another")
    a.press("z")
    a.saved()
    assert len(project.sql("SELECT * FROM standing_marks")) == 1

    a.press("p")
    a.sees("Screening is under way")
    project["reader-a"].screen()
    a.sees("The blinded read is under way")

    sit(a.page.url, a.page.context).sees("Open the link that you were sent")
