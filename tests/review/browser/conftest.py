"""Readers in real browsers. All input is the browser's own trusted events, and a reader knows a cell by its pixels.

Playwright drives Chromium. It needs a build of its own for Firefox, so Debian's Firefox is driven over WebDriver BiDi.
"""

import asyncio
import base64
import itertools
import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
import uvicorn
from starlette.responses import PlainTextResponse
from websockets.sync.client import connect

from histobench.review.app import make_app
from histobench.review.store import Project

PATIENCE_S = 60
DESKTOP = (1000, 700)
WATCH = """() => {
  window.faults = [];
  window.inputs = [];
  addEventListener("error", (event) => faults.push(event.message));
  addEventListener("unhandledrejection", (event) => faults.push(String(event.reason?.stack ?? event.reason)));
  addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
  for (const type of ["keydown", "pointerdown"]) addEventListener(type, (event) => inputs.push(event.timeStamp), true);
}"""


class Chromium:
    """A tab. `beside` is another, whose storage it shares."""

    def __init__(self, browser, size, beside=None, touch=False):
        options = {"viewport": dict(zip(("width", "height"), size, strict=True)), "ignore_https_errors": True}
        context = beside.page.context if beside else browser.new_context(has_touch=touch, is_mobile=touch, **options)
        self.page = context.new_page()
        self.page.add_init_script(f"({WATCH})()")
        self.cdp = context.new_cdp_session(self.page)
        self.goto, self.js, self.front = self.page.goto, self.page.evaluate, self.page.bring_to_front
        self.move, self.close, self.screenshot = self.page.mouse.move, self.page.close, self.page.screenshot

    def key(self, name, down):
        (self.page.keyboard.down if down else self.page.keyboard.up)(name)

    def button(self, number, down):
        (self.page.mouse.down if down else self.page.mouse.up)(button=("left", "middle", "right")[number])

    def wheel(self, x, y, steps):
        self.move(x, y)
        for step in steps:
            self.page.mouse.wheel(*step)

    def touch(self, *frames):
        """Each frame holds every finger's position. They are lifted after the last."""
        for number, frame in enumerate([*frames, []]):
            kind = "touchEnd" if not frame else "touchMove" if number else "touchStart"
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(frame)]
            self.cdp.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def back(self):
        history = self.cdp.send("Page.getNavigationHistory")
        self.cdp.send("Page.navigateToHistoryEntry", {"entryId": history["entries"][history["currentIndex"] - 1]["id"]})


class Firefox:
    _KEYS = {"Enter": "\ue006", "Escape": "\ue00c", "Control": "\ue009", "Shift": "\ue008", "Space": " "}  # noqa: RUF012
    _KEYS |= {"ArrowLeft": "\ue012", "ArrowRight": "\ue014"}

    def __init__(self, send, size, beside=None, touch=False):
        self._send, self.user = send, beside.user if beside else send("browser.createUserContext")["userContext"]
        self.context = send("browsingContext.create", type="tab", userContext=self.user)["context"]
        send("script.addPreloadScript", functionDeclaration=WATCH, contexts=[self.context])
        self.send("browsingContext.setViewport", viewport=dict(zip(("width", "height"), size, strict=True)))

    def send(self, method, **parameters):
        return self._send(method, context=self.context, **parameters)

    def goto(self, url):
        self.send("browsingContext.navigate", url=url, wait="complete")

    def js(self, expression):
        call = {"expression": f"(async () => JSON.stringify((await ({expression})) ?? null))()", "awaitPromise": True}
        answer = self._send("script.evaluate", target={"context": self.context}, **call)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def _perform(self, kind, *actions):
        self.send("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def key(self, name, down):
        self._perform("key", {"type": "keyDown" if down else "keyUp", "value": self._KEYS.get(name, name)})

    def move(self, x, y):
        self._perform("pointer", {"type": "pointerMove", "x": round(x), "y": round(y)})

    def button(self, number, down):
        self._perform("pointer", {"type": "pointerDown" if down else "pointerUp", "button": number})

    def wheel(self, x, y, steps):
        at = {"type": "scroll", "x": round(x), "y": round(y)}
        self._perform("wheel", *(at | {"deltaX": dx, "deltaY": dy} for dx, dy in steps))

    def touch(self, *frames):
        fingers = []
        for finger, path in enumerate(zip(*frames, strict=True)):
            first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in path)
            # Firefox loses a finger that lands or lifts in the same tick as another.
            down, up = (
                [{"type": kind, "button": 0} if turn == finger else {"type": "pause"} for turn in range(len(frames[0]))]
                for kind in ("pointerDown", "pointerUp")
            )
            actions = [first, *down, *rest, *up]
            source = {"type": "pointer", "id": f"finger-{finger}", "parameters": {"pointerType": "touch"}}
            fingers.append(source | {"actions": actions})
        self.send("input.performActions", actions=fingers)

    def back(self):
        self.send("browsingContext.traverseHistory", delta=-1)

    def front(self):
        self.send("browsingContext.activate")

    def screenshot(self):
        return base64.b64decode(self.send("browsingContext.captureScreenshot")["data"])

    def close(self):
        self.send("browsingContext.close")


@pytest.fixture
def chromium(browser):
    return lambda *options: Chromium(browser, *options)


@pytest.fixture(scope="package")
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox")
    profile = tmp_path_factory.mktemp("firefox")
    # With no name resolved, the browser reaches only the tests' own servers, and none of its maker's.
    preferences = {"network.dns.disabled": True, "network.proxy.type": 0, "dom.w3c_touch_events.enabled": 1}
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in preferences.items()))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"HOME": str(profile)}, **quiet) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        file, numbers = profile / "WebDriverBiDiServer.json", itertools.count()
        port = json.loads(until(lambda: file.exists() and file.read_text()))["ws_port"]
        channel = stack.enter_context(connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None))

        def send(method, **parameters):
            channel.send(json.dumps({"id": (number := next(numbers)), "method": method, "params": parameters}))
            while (answer := json.loads(channel.recv(PATIENCE_S))).get("id") != number:
                pass
            assert answer["type"] == "success", answer
            return answer["result"]

        send("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        yield lambda *options: Firefox(send, *options)


def until(condition, about=lambda: ""):
    """Return the condition's first true value."""
    end = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < end, f"It never happened. {about()}"
        time.sleep(0.05)
    return value


class Screen:
    """A reader at a tab. A point is in pixels from the centre of the picture."""

    def __init__(self, tab, cell_of):
        self.tab, self.js, self.cell_of, self.closed = tab, tab.js, cell_of, False

    def wait(self, condition):
        return until(condition, lambda: (self.text(), self.js("window.faults")))

    def text(self, selector="body"):
        return self.js(f"document.querySelector({json.dumps(selector)})?.innerText ?? ''")

    def sees(self, text, selector="body"):
        self.wait(lambda: text.casefold() in self.text(selector).casefold())

    def has(self, selector):
        return self.js(f"Boolean(document.querySelector({json.dumps(selector)}))")

    def ready(self, position):
        """Wait until the page takes input for this cell or field. On a busy machine it may first ask for Space."""

        def is_ready():
            if "after a delay" in self.text(".hold"):
                self.press("Space")
            return self.has(f".stage[data-ready='{position}']")

        self.wait(is_ready)

    def saved(self):
        self.wait(lambda: self.text("#saved") == "All saved")

    def confirm(self, text, key):
        self.sees(text, "dialog[open][data-ready]")
        self.press(key)
        self.wait(lambda: text not in self.text("dialog[open]"))

    def begin(self, stage=""):
        self.confirm(f"Your task: {stage}", "Enter")
        return self

    def hand_in(self):
        self.sees("You will see a summary")
        self.saved()
        self.press("Enter")
        self.confirm("Hand in?", "y")

    def press(self, *keys):
        for key in keys:
            self.tab.key(key, True)
            self.tab.key(key, False)

    def box(self, selector=".stage"):
        return self.js(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")

    def at(self, dx=0, dy=0, selector=".stage"):
        box = self.box(selector)
        return round(box["x"] + box["width"] / 2 + dx), round(box["y"] + box["height"] / 2 + dy)

    def button(self, label):
        """Where a button is, if a click there would reach it."""
        find = f"""[...document.querySelectorAll("button")].flatMap((button) => {{
          const {{ x, y, width, height }} = button.getBoundingClientRect(), at = [x + width / 2, y + height / 2];
          return button.innerText.includes({json.dumps(label)}) && button.contains(document.elementFromPoint(...at))
            ? [at] : [];
        }})[0]"""
        return self.wait(lambda: self.js(find))

    def click(self, at, button=0):
        self.tab.move(*(self.button(at) if isinstance(at, str) else at))
        self.tab.button(button, True)
        self.tab.button(button, False)

    def tap(self, at):
        self.tab.touch([self.button(at) if isinstance(at, str) else at])

    def drag(self, start, end):
        self.tab.move(*start)
        self.tab.button(0, True)
        for share in (0.02, 0.5, 1):
            self.tab.move(*(a + (b - a) * share for a, b in zip(start, end, strict=True)))
        self.tab.button(0, False)

    def pixel(self, at, selector):
        return self.js(f"""(async () => {{
          for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
          const canvas = document.querySelector({json.dumps(selector)}), box = canvas.getBoundingClientRect();
          const [x, y] = [{at[0]} - box.x, {at[1]} - box.y].map((value) => (value * canvas.width) / box.width);
          return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
        }})()""")

    def under(self, at=None):
        """The image's own point that is drawn there."""
        return self.cell_of(self.pixel(at or self.at(), ".viewer canvas, .picture canvas"))

    def judge(self, opinions, positions):
        for position in positions:
            self.ready(position)
            self.press({"mitosis": "1", "hard-negative": "2"}[opinions[nearest(self.under(), opinions)]])

    def close(self):
        if not self.closed:
            faults, self.closed = self.js("window.faults"), True
            self.tab.close()
            assert not faults


def nearest(cell, known):
    (found,) = [other for other in known if other[0] == cell[0] and other[1:] == pytest.approx(cell[1:], abs=2.5)]
    return found


@pytest.fixture(name="nearest")
def _nearest():
    return nearest


@pytest.fixture(params=["chromium", "firefox"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def visit(engine, cell_of):
    with ExitStack() as screens:

        def open_link(link, *, beside=None, size=DESKTOP, touch=False):
            screen = Screen(engine(size, beside and beside.tab, touch), cell_of)
            screens.callback(screen.close)
            screen.tab.goto(link)
            return screen

        yield open_link


class Network:
    """Lies before the app. A request whose reader and path match `held` waits, one that matches `down` gets a proxy's
    error, and one that matches `lost` is carried out and then gets that error."""

    def __init__(self, app, tokens):
        self._app, self._names = app, {f"Bearer {token}".encode(): name for name, token in tokens.items()}
        self.held = self.down = self.lost = None
        self.waiting, self.requests = 0, []

    async def __call__(self, scope, receive, send):
        request = f"{self._names.get(dict(scope['headers']).get(b'authorization'))} {scope['path']}"
        self.requests.append(request)

        def matches(pattern):
            return pattern and re.search(pattern, request)

        async def discard(_):
            pass

        while matches(self.held):
            self.waiting += 1
            await asyncio.sleep(0.01)
            self.waiting -= 1
        if lost := matches(self.lost):
            await self._app(scope, receive, discard)
        await (PlainTextResponse("", 502) if lost or matches(self.down) else self._app)(scope, receive, send)


@pytest.fixture
def served(study):
    """Make a project, and serve it from a thread, which spares the start of a process."""
    with ExitStack() as stack:

        def serve(*labels, **options):
            project = study(*labels, **options)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            project.network = Network(make_app(Project(project.path)), project.tokens)
            config = {"log_level": "critical", "lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 1}
            server = uvicorn.Server(uvicorn.Config(project.network, log_config=None, interface="asgi3", **config))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            project.address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
            project.links = {name: f"{project.address}#{token}" for name, token in project.tokens.items()}
            return project

        yield serve
