"""Downloads that resume, retry and are checked before they take their name."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import filelock
import requests
import urllib3

from histobench._version import __version__
from histobench.errors import RunFailed
from histobench.files.atomic import naming, write_text
from histobench.progress import log, progress

ATTEMPTS = 5
FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 900
_HEADERS = {"User-Agent": f"histobench/{__version__}", "Accept-Encoding": "identity"}  # Zenodo refuses requests' own
_TIMEOUT_S = 60
_CHUNK_BYTES = 64 * 1024


class NotOnServer(RunFailed):
    """The server answers, and has no such file."""


def remote_size(url: str) -> int | None:
    """Return the size in bytes of the file at `url`, or None if the server does not say."""
    try:
        response = requests.head(url, headers=_HEADERS, allow_redirects=True, timeout=_TIMEOUT_S)
    except requests.RequestException:
        return None
    length = response.headers.get("Content-Length", "")
    return int(length) if response.ok and length.isdecimal() else None


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _is_as_published(path: Path, md5: str | None, sha256: str | None) -> bool:
    if sha256 is not None:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    return md5 is None or md5_of(path) == md5


def partial_file(target: Path) -> Path:
    return target.with_name(f"{target.name}.part")


def download(url: str, target: Path, *, md5: str | None = None, sha256: str | None = None) -> Path:
    """Fetch `url` unless `target` exists and is right. Only attempts that bring nothing new count as failed.

    `md5` or `sha256` is the file's published checksum.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    part = partial_file(target)
    with filelock.FileLock(target.with_name(f".{target.name}.lock")), naming(target):
        if target.exists() and not _is_as_published(target, md5, sha256):
            target.unlink()
        failures = furthest = 0
        while not target.exists():
            problem = _fetch_rest(url, part, checked=bool(md5 or sha256))
            if problem is None and not _is_as_published(part, md5, sha256):
                problem = f"its {'SHA-256' if sha256 else 'MD5'} checksum is not the published one"
                part.unlink()
                failures += ATTEMPTS // 2  # fetching gigabytes again is worth one more try, not four
            if problem is None:
                part.replace(target)
                _version_file(part).unlink(missing_ok=True)
                break
            size = part.stat().st_size if part.exists() else 0
            failures, furthest = (failures, size) if size > furthest else (failures + 1, furthest)
            if failures >= ATTEMPTS:
                raise RunFailed(f"{url} could not be downloaded: {problem}. The same command tries again.")
            time.sleep(FIRST_PAUSE_S * 2 ** max(0, failures - 1))
    return target


def _version_file(part: Path) -> Path:
    return part.with_name(f".{part.name}.version")


def _version(response: requests.Response) -> str:
    """Return the ETag, or else the date, that tells this file from a later one.

    A weak ETag does not, and is ignored.
    """
    tag = response.headers.get("ETag", "W/")
    return response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag


def _wait_as_asked(url: str, response: requests.Response) -> None:
    """Wait as long as a busy server's Retry-After header asks, since asking earlier can get an address blocked."""
    with suppress(KeyError, urllib3.exceptions.InvalidHeader):
        pause_s = urllib3.Retry().parse_retry_after(response.headers["Retry-After"])
        if pause_s > LONGEST_PAUSE_S:
            raise RunFailed(
                f"{url} could not be downloaded: the server asks to wait {pause_s / 60:,.0f} minutes. "
                "After that, the same command goes on."
            )
        log.info(f"The server is busy, and asks to wait {pause_s:.0f} s.")
        time.sleep(pause_s)


def _fetch_rest(url: str, part: Path, *, checked: bool) -> str | None:
    """Append what is missing to `part`. Return what went wrong, if it is worth another try.

    Halves of two different files must not be joined, so resuming takes a checksum or the file's version.
    """
    version = _version_file(part).read_text("utf-8") if _version_file(part).exists() else ""
    have = part.stat().st_size if part.exists() and (checked or version) else 0
    headers = dict(_HEADERS)
    if have:
        headers |= {"Range": f"bytes={have}-"} | ({"If-Range": version} if version else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
            status = f"the server answered {response.status_code} {response.reason}"
            if response.status_code == 416:  # nothing lies beyond what we have
                if response.headers.get("Content-Range") == f"bytes */{have}":
                    return None
                part.unlink(missing_ok=True)
            if response.status_code in (408, 416, 429) or response.status_code >= 500:
                _wait_as_asked(url, response)
                return status
            if not response.ok:
                kind = NotOnServer if response.status_code == 404 else RunFailed
                raise kind(f"{url} could not be downloaded: {status}.")
            if response.status_code != 206:
                have = 0
                part.unlink(missing_ok=True)
                write_text(_version_file(part), _version(response))
            length = response.headers.get("Content-Length")
            bar = progress(what=part.stem, unit="B", total=have + int(length) if length else None, done=have)
            with bar, part.open("ab") as file:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    bar.update(file.write(chunk))
    except requests.RequestException as error:
        return f"the connection failed ({type(error).__name__})"
    return None
