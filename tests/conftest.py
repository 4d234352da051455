import json
import os
import re
import shutil
import subprocess
import threading
import time
import unicodedata
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import settings
from PIL import Image

from histobench.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data, which tests never write to."""
    folder = Path(os.environ.get("HISTOBENCH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data is absent: set HISTOBENCH_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTOBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HISTOBENCH_DATA", str(tmp_path_factory.mktemp("tasks")))
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


def _write_patches(root, splits=None, classes=("normal", "tumour"), side=32, seed=0):
    """Noisy patches whose shade follows their class. `splits` gives patients; each has two patches a class."""
    rng = np.random.default_rng(seed)
    for split, patients in (splits or {"train": 8, "val": 3, "test": 6}).items():
        for index, label in enumerate(classes):
            (root / split / label).mkdir(parents=True, exist_ok=True)
            for patient, patch in np.ndindex(patients, 2):
                shade = np.array([190, 120, 170]) - index * np.array([30, 45, 10]) + rng.normal(0, 12, 3)
                pixels = np.clip(rng.normal(shade, 20, (side, side, 3)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / split / label / f"P{split}{patient}_{patch}.png")
    return root


@pytest.fixture(scope="session")
def write_patches():
    return _write_patches


@pytest.fixture(scope="session")
def patches(tmp_path_factory):
    """A small dataset that no test changes."""
    return _write_patches(tmp_path_factory.mktemp("data") / "shades")


@pytest.fixture(scope="session")
def tiny():
    """Settings of a run that takes a moment."""
    model = {"model": "test_resnet", "weights": "none", "batch_size": 8, "img_size": 32}
    return model | {"group_pattern": r"(P\w+)_", "device": "cpu"}


@pytest.fixture
def as_flags():
    def flags(settings):
        written = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
        return [word for key, value in written.items() for word in ("--set", f"{key}={value}")]

    return flags


@pytest.fixture
def wait_for():
    def wait(condition, process=None, limit_s=180):
        end = time.monotonic() + limit_s
        while not condition():
            assert process is None or process.poll() is None, "the process ended early"
            assert time.monotonic() < end, "it never happened"
            time.sleep(0.02)

    return wait


class _Files(BaseHTTPRequestHandler):
    """Serves `server.files` by name, with ranges. `server.faults` holds statuses, or "cut", to answer with first."""

    def do_HEAD(self):
        self._answer(send_body=False)

    def do_GET(self):
        self._answer(send_body=True)

    def _answer(self, send_body):
        name = self.path.partition("?")[0].rpartition("/")[2]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        if self.headers.get("If-Range", self.server.tag) != self.server.tag:
            start = 0
        fault = self.server.faults.pop(0) if send_body and self.server.faults else None
        if send_body:
            self.server.requests.append((self.path, start))
        if isinstance(fault, int) or name not in self.server.files:
            return self.send_error(fault or 404)
        body = self.server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        if self.server.tag:
            self.send_header("ETag", self.server.tag)
        self.end_headers()
        if send_body:
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A file server on loopback."""
    monkeypatch.setattr("histobench.files.download.FIRST_PAUSE_S", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Files) as serving:
        serving.files, serving.faults, serving.requests, serving.tag = {}, [], [], ""
        serving.url = f"http://127.0.0.1:{serving.server_port}"
        threading.Thread(target=serving.serve_forever, args=(0.02,), daemon=True).start()
        yield serving
        serving.shutdown()


@pytest.fixture
def stalling_model(tmp_path):
    """A user's own model. In the process that finds the file `armed`, it writes its id to `stalled` and hangs."""
    (tmp_path / "stalling.py").write_text(
        """
import os, pathlib, time, torch

HERE = pathlib.Path(__file__).parent

class Net(torch.nn.Sequential):
    steps = 0

    def forward(self, images):
        self.steps += self.training
        if self.steps == 7 and (HERE / "armed").exists():
            try:
                (HERE / "armed").unlink()
            except FileNotFoundError:
                return super().forward(images)
            (HERE / "pid").write_text(str(os.getpid()))
            (HERE / "pid").rename(HERE / "stalled")
            time.sleep(600)
        return super().forward(images)

def build(num_classes):
    nn = torch.nn
    layers = nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2)
    return Net(*layers, nn.Linear(64, num_classes))
"""
    )
    return f"{tmp_path / 'stalling.py'}:build"


def _write_pyramid(path, pixels, mpp=None, steps=(1, 4), **options):
    """A tiled TIFF, which OpenSlide reads."""
    with tifffile.TiffWriter(path) as writer:
        for step in steps:
            tags = {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "centimeter"} if mpp else {}
            level = np.asarray(Image.fromarray(pixels).reduce(step))
            writer.write(level, tile=(128, 128), photometric="rgb", subfiletype=int(step > 1), **tags, **options)
    return path


@pytest.fixture(scope="session")
def write_pyramid():
    return _write_pyramid


@pytest.fixture(scope="session")
def write_outline():
    """A rectangle as QuPath exports it."""

    def write(path, left, top, right, bottom, label="Tumor"):
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps([feature | {"properties": {"classification": {"name": label}}}]))
        return path

    return write


@pytest.fixture(scope="session")
def write_leica():
    """An SCN file whose scan begins at `bounds`. OpenSlide gives transparent pixels round it."""

    def write(path, pixels, mpp, bounds):
        (height, width), nm = pixels.shape[:2], round(mpp * 1000)
        description = f"""<?xml version="1.0"?>
            <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
            <collection sizeX="{(width + 2 * bounds[0]) * nm}" sizeY="{(height + 2 * bounds[1]) * nm}"><image>
            <pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
            <view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{bounds[0] * nm}" offsetY="{bounds[1] * nm}"/>
            <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
            <illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
            </scanSettings></image></collection></scn>"""
        tags = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter", "description": description}
        tifffile.imwrite(path, pixels, tile=(128, 128), photometric="rgb", metadata=None, bigtiff=True, **tags)
        return path

    return write


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, patches, tiny):
    """A finished run on 32 px patches at 0.5 um/px, which no test changes."""
    from histobench import train

    return train(patches, tmp_path_factory.mktemp("classifier"), mpp=0.5, epochs=8, lr=5e-3, **tiny)


@pytest.fixture(scope="session")
def markup():
    """A name that must stay text, and that can be a file's name too. `check_page` notices if it becomes an element."""
    return "β<b class=injected>&amp;$x^$"


@pytest.fixture(scope="module")
def browser():
    """Chromium. A thread can drive only one Playwright at a time, so every test takes it from here."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


_DESKTOP, _PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@pytest.fixture
def open_page(browser, tmp_path_factory):
    """Open an HTML file with no network, and give Playwright's page. With `alone`, it is a copy in an empty folder.

    The test fails if the page reports an error, or asks for anything but files.
    """
    faults = []

    def on_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            faults.append(f"It asked for {request.url}")

    def on_message(message):
        if message.type == "error" and not message.location["url"].endswith(".in-folder.svg"):
            faults.append(f"{message.text} {message.location['url']}")

    with ExitStack() as contexts:

        def open_file(file, *, alone=True, phone=False, dark=False):
            screen = {"viewport": _PHONE if phone else _DESKTOP, "has_touch": phone, "is_mobile": phone}
            context = browser.new_context(offline=True, color_scheme="dark" if dark else "light", **screen)
            page = contexts.enter_context(context).new_page()
            page.on("request", on_request)
            page.on("console", on_message)
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.goto(Path(shutil.copy(file, tmp_path_factory.mktemp("alone")) if alone else file).resolve().as_uri())
            return page

        yield open_file
    assert not faults


def _letters(text):
    return re.sub(r"[\s-]", "", unicodedata.normalize("NFKC", text))


def _print_faults(page):
    """Print the page, and look in the PDF for each cell and folded part, and for small text."""
    wanted = page.locator("td, th, details p, #answer p").evaluate_all(
        "all => all.filter(one => !one.closest('.screen-only, [hidden]')).map(one => one.textContent)"
    )
    pdf = page.pdf(format="A4")

    def read(*command):
        return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()

    printed = _letters(read("pdftotext", "-raw", "-", "-"))
    faults = [f"Not printed whole: {text}" for text in dict.fromkeys(wanted) if _letters(text) not in printed]
    fonts = read("pdftohtml", "-xml", "-i", "-stdout", "-zoom", "2.6667", "-", "unused")  # in halves of a CSS pixel
    sizes = {int(size) / 2 for size in re.findall(r'<fontspec [^>]*size="(\d+)"', fonts)}
    return faults + [f"Text of {size} px" for size in sizes if size < 10]


@pytest.fixture
def check_page(open_page):
    """Check a lone copy of a page in print, and unfolded at desktop and phone width. Give its text.

    It must be small enough to mail, and have no dead link, clipped table, text under 10 px or name that became markup.
    """
    if not shutil.which("pdftotext"):
        pytest.skip("needs poppler-utils")
    script = Path(__file__).with_name("page_faults.js").read_text()

    def check(file):
        assert Path(file).stat().st_size < 10_000_000
        page = open_page(file)
        faults = {"print": _print_faults(page)}
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        for name, size in {"desktop": _DESKTOP, "phone": _PHONE}.items():
            page.set_viewport_size(size)
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            faults[name] = page.evaluate(script)
        text = page.locator("body").inner_text()
        page.close()
        found = [f"{name}: {fault}" for name, own in faults.items() for fault in own]
        assert not found, "\n".join(found)
        return text

    return check


@pytest.fixture(scope="module")
def without_pages(classifier):
    """Draw no page of a run or a leaderboard, which takes most of the time. `classifier` is made first, with one."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("classify.results", "sweep.other_data", "stored"):
            patch.setattr(f"histobench.{module}.write_run_report", lambda *_, **__: None)
        patch.setattr("histobench.report.leaderboard._write_page", lambda *_, **__: None)
        yield
