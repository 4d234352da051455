import hashlib
import random
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from histobench import RunFailed
from histobench.files.download import download, remote_size

CONTENT = random.Random(0).randbytes(1024**2)
OTHER = CONTENT[::-1]
MD5 = hashlib.md5(CONTENT).hexdigest()


@pytest.fixture
def url(server):
    server.files["a.bin"] = CONTENT
    return f"{server.url}/a.bin"


def test_a_cut_download_goes_on_where_it_stopped(server, url, tmp_path):
    server.faults += ["cut", 503, "cut"]
    assert download(url, tmp_path / "a", md5=MD5).read_bytes() == CONTENT
    assert [start // 1024 for _, start in server.requests] == [0, 512, 512, 768]


def test_a_later_call_resumes_one_that_gave_up(server, url, tmp_path):
    server.faults += ["cut", *[500] * 5]
    with pytest.raises(RunFailed, match="500"):
        download(url, tmp_path / "a", md5=MD5)
    assert not (tmp_path / "a").exists()
    assert download(url, tmp_path / "a", md5=MD5).read_bytes() == CONTENT
    assert server.requests[-1][1] == len(CONTENT) // 2


def test_a_wrong_checksum_never_takes_the_name(url, tmp_path):
    with pytest.raises(RunFailed, match="checksum"):
        download(url, tmp_path / "a", md5="0" * 32)
    assert not list(tmp_path.glob("a*"))


def test_a_missing_file_is_not_asked_for_again(server, tmp_path):
    with pytest.raises(RunFailed, match="404"):
        download(f"{server.url}/absent", tmp_path / "a")
    assert len(server.requests) == 1


def test_a_file_that_was_spoiled_since_is_fetched_again(url, tmp_path):
    (tmp_path / "a").write_bytes(CONTENT[:-1])
    assert download(url, tmp_path / "a", md5=MD5).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("tags", "second", "resumed"),
    [("aa", CONTENT, True), ("ab", OTHER, False), ("", OTHER, False)],
    ids=["same", "changed", "unknown"],
)
def test_halves_of_two_files_are_never_joined(server, url, tmp_path, tags, second, resumed):
    server.faults += ["cut", 403]
    server.tag = tags[:1]
    with pytest.raises(RunFailed):
        download(url, tmp_path / "a")
    server.files["a.bin"], server.tag = second, tags[1:]
    assert download(url, tmp_path / "a").read_bytes() == second
    assert bool(server.requests[-1][1]) == resumed


def test_a_sha256_is_checked_too(url, tmp_path):
    assert download(url, tmp_path / "a", sha256=hashlib.sha256(CONTENT).hexdigest()).read_bytes() == CONTENT
    with pytest.raises(RunFailed, match="SHA-256"):
        download(url, tmp_path / "a", sha256="0" * 64)


@pytest.fixture
def like_zenodo(server):
    """It refuses the User-Agent of requests, and is busy once for each value in `server.retry_after`."""

    class Handler(server.RequestHandlerClass):
        def _answer(self, send_body):
            if self.headers["User-Agent"].startswith("python-requests"):
                return self.send_error(403)
            if not server.retry_after:
                return super()._answer(send_body)
            self.send_response(429)
            self.send_header("Retry-After", server.retry_after.pop(0))
            self.end_headers()

    server.RequestHandlerClass, server.retry_after = Handler, []
    return server


def test_a_server_that_refuses_requests_own_name_takes_ours(like_zenodo, url, tmp_path):
    assert remote_size(url) == len(CONTENT)
    assert download(url, tmp_path / "a").read_bytes() == CONTENT


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(like_zenodo, url, tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr("histobench.files.download.time", SimpleNamespace(sleep=pauses.append))
    like_zenodo.retry_after = ["61", formatdate(time.time() + 600, usegmt=True), "soon"]
    assert download(url, tmp_path / "a").read_bytes() == CONTENT
    assert [pause for pause in pauses if pause] == [61, pytest.approx(600, abs=60)]
    like_zenodo.retry_after = ["7200"]
    with pytest.raises(RunFailed, match="wait 120 minutes"):
        download(url, tmp_path / "b")
