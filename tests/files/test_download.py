import hashlib
import random

import pytest

from histobench import RunFailed
from histobench.files.download import download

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
