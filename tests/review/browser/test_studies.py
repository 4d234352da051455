"""Whole studies, against the server's own process."""

import json
import random
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Error as PlaywrightError

from histobench import drop_reader, propose_cells, review_status

MF, HN = "mitosis", "hard-negative"
MANUAL = Path(__file__).parents[3] / "docs" / "guides" / "review.md"


@pytest.fixture
def behind_proxy(tmp_path, wait_for):
    """Serve a project behind nginx, with the manual's own lines."""
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("needs nginx")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=lab.localhost -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)

    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    with ExitStack() as stack:

        def serve(project):
            outer, inner = free_port(), free_port()
            project.serve("--url", f"https://lab.localhost:{outer}/review", port=inner)
            (site,) = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)
            for old, new in {"443": f"127.0.0.1:{outer}", "8765": inner, "HOST": "lab.localhost"}.items():
                site = site.replace(old, str(new))
            kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
            http = f"http {{ access_log access.log; {scratch} {site} }}"
            (tmp_path / "nginx.conf").write_text(f"daemon off; master_process off; pid pid; events {{}} {http}")
            proxy = stack.enter_context(subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
            stack.callback(proxy.terminate)
            wait_for((tmp_path / "pid").exists, proxy)
            return project

        yield serve


@pytest.mark.parametrize("engine", ["chromium"], indirect=True)
def test_two_readers_go_through_every_stage_behind_the_manuals_https_proxy(
    study, behind_proxy, visit, points, nearest, tmp_path
):
    project = behind_proxy(study(passes=1))
    a, b = (visit(project.links[name]) for name in ("reader-a", "reader-b"))
    b.sees("Waiting for the screening")
    a.tab.front()
    a.begin("screening")
    marks = {}
    for position, (key, label, dx) in enumerate([("1", MF, -150), ("2", HN, 0), ("1", MF, 150), ("2", HN, -99)]):
        a.ready(position)
        marks[a.under(a.at(dx))] = label
        a.press(key)
        a.click(a.at(dx))
        a.press("Space")
    a.hand_in()
    a.sees("Waiting for the blinded read")

    overruled = next(iter(marks))
    b.tab.front()
    b.begin("blinded read").ready(0)
    narrow = b.under(b.at(100))[1] - b.under()[1]
    b.press("c")
    b.wait(lambda: b.under(b.at(100))[1] - b.under()[1] > 1.5 * narrow)
    b.judge(marks | {overruled: HN}, range(4))
    b.hand_in()
    b.begin("consensus").judge({overruled: HN}, [0])
    b.hand_in()
    b.sees("Every cell is settled")

    found = {("b.png", 30, 30): MF, ("b.png", 90, 30): HN}
    propose_cells(project.path, points(dict.fromkeys(found, 0.8) | {("b.png", 210, 30): 0.1}), batch=2)
    for reader in (a, b):
        reader.tab.front()
        reader.begin("search").judge(found, range(2))
        reader.ready(2)
        reader.press("s")
        reader.hand_in()
    b.sees("Augmented labels")

    expected = marks | {overruled: HN} | found
    assert {nearest(cell, expected): label for cell, label in project.labels().items()} == expected
    home = project.links["reader-a"].partition("#")[0]
    assert a.js("location.href") == home and home.startswith("https://lab.localhost")
    assert all(url.startswith(home) for url in a.js("performance.getEntriesByType('resource').map((r) => r.name)"))
    assert not any(token in (tmp_path / "access.log").read_text() for token in project.tokens.values())


class Reader:
    """Votes by what the screen shows, and is impatient. A vote counts as acknowledged once the page says All saved."""

    def __init__(self, screen, opinion):
        self.screen, self.opinion = screen, opinion
        self.pending, self.acknowledged, self.repeated = None, {}, 0

    def turn(self, rng):
        """Returns whether there is more to do."""
        saved, ready, waiting = self.screen.js("""[document.querySelector("#saved").innerText,
            document.querySelector(".stage")?.dataset.ready, document.querySelector(".hold button") !== null]""")
        if self.pending and saved == "Not saved yet":
            self.screen.press("1", "2")  # whenever the outage ends, these must vote on nothing
            self.repeated += 1
        elif self.pending and saved == "All saved":
            self.acknowledged[self.pending] = self.opinion(self.pending)
            self.pending = None
        elif waiting:
            self.screen.press("Space")
        elif ready and not self.pending:
            cell = self.screen.under()
            key = {MF: "1", HN: "2"}[self.opinion(cell)]
            for _ in range(rng.choice([1, 1, 4])):  # a key that is held
                self.screen.tab.key(key, True)
            self.screen.tab.key(key, False)
            self.pending = cell
        return self.pending or not self.screen.has(".card")


@pytest.mark.parametrize("engine", ["chromium"], indirect=True)
def test_eight_readers_keep_every_vote_and_their_blinding_through_outages_a_kill_and_a_change_of_reader(
    study, visit, spots, nearest
):
    rng, names, cells = random.Random(16), [f"reader-{n}" for n in range(9)], spots[::18]
    opinions = {name: {cell: rng.choice([MF, HN]) for cell in cells} for name in names}
    project = study(dict.fromkeys(cells, MF), readers=names[:8], labels_as="cells").serve()
    home, readers, heard = project.links[names[0]].partition("#")[0], {}, []

    def join(name):
        screen, faults = visit(f"{home}#{project.tokens[name]}", size=(720, 400)), random.Random(name)

        def unreliable(route):
            fault = faults.choice(["none", "none", "request lost", "answer lost", "sent twice"])
            try:
                for _ in range({"request lost": 0, "sent twice": 2}.get(fault, 1)):
                    answer = route.fetch()
                    heard.append(answer.json())
            except PlaywrightError:  # the server is dead
                fault = "request lost"
            route.abort() if "lost" in fault else route.fulfill(response=answer)

        screen.tab.page.route("**/actions", unreliable)
        readers[name] = Reader(screen.begin(), lambda cell: opinions[name][nearest(cell, cells)])

    def work(until=None):
        end = time.monotonic() + 240
        while any([reader.turn(rng) for reader in rng.sample(list(readers.values()), len(readers))]):  # noqa: C419
            assert time.monotonic() < end
            if until and until():
                return
            time.sleep(0.15)

    def acknowledged():
        return {(name, nearest(at, cells)): vote for name, own in everyone.items() for at, vote in own.items()}

    def stored():
        votes = project.votes().query("stage == 'read'")
        return dict(zip(zip(votes["reader"], votes["at"], strict=True), votes["vote"], strict=True))

    for name in names[:8]:
        join(name)
    everyone = {name: reader.acknowledged for name, reader in readers.items()}
    leaver = readers[names[0]]
    work(lambda: len(acknowledged()) >= 8 and leaver.acknowledged)
    project.kill()
    work(
        lambda: all(
            reader.pending or reader.screen.has(".card") or "Loading" in reader.screen.text()
            for reader in readers.values()
        )
    )
    assert acknowledged().items() <= stored().items()
    project.serve()

    drop_reader(project.path, names[0])
    readers.pop(names[0]).screen.sees("This link is not valid")
    project.add(names[8])
    join(names[8])
    everyone[names[8]] = readers[names[8]].acknowledged
    work()

    assert sum(reader.repeated for reader in readers.values()) > 0
    assert acknowledged().items() <= stored().items()
    assert all(opinions[name][cell] == vote for (name, cell), vote in stored().items())
    assert project.sql("SELECT count(*) FROM votes") == [(len(stored()),)] and len(stored()) > 8 * len(cells)

    # Of all that the server said, only the reader's own last vote and the list of classes name a class.
    heard += [project[name].get(route).json() for name in names[1:] for route in ("state", "status")]
    for answer in heard:
        assert answer["stage"] == "read" if "stage" in answer else answer.keys() == {"detail"}
        if task := answer.get("task"):
            own = project.sql(
                "SELECT label FROM queue JOIN votes USING (cell, step, seat) JOIN readers ON readers.id = seat "
                "WHERE name = ? AND position = ?",
                *(answer["reader"], task["done"] - 1),
            )
            assert task.pop("last_vote") == (own[0][0] if own else None)
        told = json.dumps({key: value for key, value in answer.items() if key not in ("project", "classes", "counts")})
        assert MF not in told and HN not in told and not any(answer.get("counts", {}).values())

    for name in names[1:]:
        project[name].do("finish")
    split = sum(len({vote for (_, at), vote in stored().items() if at == cell}) > 1 for cell in cells)
    assert review_status(project.path).rounds[0]["disputed"] == split
    assert project.sql("PRAGMA integrity_check") == [("ok",)]
