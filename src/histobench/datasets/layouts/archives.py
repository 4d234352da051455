"""Take images out of archives. A member's own path never decides where it is written."""

import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from histobench.errors import InputError
from histobench.images.rgb import is_image_name
from histobench.progress import progress

MAX_MEMBER_BYTES = 64 * 1024**2


def image_parts(archive: Path, member: str, size: int) -> tuple[str, ...] | None:
    """The parts of an image's path in the archive, or None for any other member."""
    path = PurePosixPath(member.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or ":" in path.name:
        raise InputError(f"{archive} holds {member}, a path outside its folder. It is not the published archive.")
    if not is_image_name(path.name):
        return None
    if size > MAX_MEMBER_BYTES:
        raise InputError(f"{archive} holds {member}, over the limit of {MAX_MEMBER_BYTES // 1024**2} MiB for a patch.")
    return path.parts


def zipped_images(archive: Path) -> Iterator[tuple[tuple[str, ...], IO[bytes]]]:
    with zipfile.ZipFile(archive) as opened:
        for member in progress(opened.infolist(), what=archive.name, unit="files"):
            if not member.is_dir() and (parts := image_parts(archive, member.filename, member.file_size)):
                with opened.open(member) as content:
                    yield parts, content


def save(content: IO[bytes], target: Path) -> str:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)
    return str(target)
