"""The pixel cache. One pass decodes each patch, for the audit and for every later run on the same files.

An entry holds the patches at their own sizes, one after another, so it serves any model and any split.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histobench.errors import InputError, counted
from histobench.files.atomic import replacing, writing
from histobench.files.cache import Entry
from histobench.images.patch import array_row, read_patch
from histobench.progress import log, progress

_INDEX = np.dtype([("digest", "S32"), ("content", "S32"), ("height", "i8"), ("width", "i8"), ("offset", "i8")])
_LAYOUT = "2"  # part of each key: change it when decoding or the layout changes
_SHARE_OF_FREE_DISK = 0.5
_UNREADABLE_SHOWN = 200
_CHUNK_BYTES = 64 * 1024**2


@dataclass
class Pixels:
    """The patches of a dataset by row: from the mapped cache, or decoded on demand if there is none."""

    paths: list[str]
    index: NDArray
    store: Path | None
    unreadable: list[str]
    entry: Entry | None = None  # keeps the store from being cleared

    @cached_property
    def _mapped(self) -> NDArray[np.uint8] | None:
        return None if self.store is None else np.asarray(np.memmap(self.store, dtype=np.uint8, mode="r"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mapped"}

    def __getitem__(self, row: int) -> NDArray[np.uint8]:
        if self._mapped is None:
            return read_patch(self.paths[row])
        *_, height, width, offset = self.index[row].item()
        return self._mapped[offset : offset + height * width * 3].reshape(height, width, 3)

    def take(self, rows: NDArray[np.intp]) -> "Pixels":
        return replace(self, paths=[self.paths[row] for row in rows], index=self.index[rows])

    @property
    def digests(self) -> NDArray[np.str_]:
        """Each patch's hash of its pixels, whatever the file's name or format. It is empty for an unreadable file."""
        return self.index["digest"].astype(str)

    @property
    def contents(self) -> NDArray[np.str_]:
        """As `digests`, but also equal for a patch and its flipped or turned copies."""
        return self.index["content"].astype(str)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """Each patch's width and height."""
        return np.column_stack([self.index["width"], self.index["height"]])

    def refuse_unreadable(self) -> None:
        if self.unreadable:
            shown, rest = self.unreadable[:_UNREADABLE_SHOWN], len(self.unreadable) - _UNREADABLE_SHOWN
            more = [f"and {rest:,} more, which `histobench data audit` lists"] if rest > 0 else []
            heading = f"{counted(len(self.unreadable), 'file')} cannot be read, and must be mended or removed:"
            raise InputError("\n  ".join([heading, *shown, *more]))


def scan(paths: Sequence[str], *, keep_pixels: bool) -> Pixels:
    """Decode the patches, unless the cache has them as they are now."""
    files = sorted(dict.fromkeys(paths))  # unlike a set, it keeps the runs that are in order already
    within = os.path.commonpath([Path(file).absolute().parent for file in files[:1] + files[-1:]] or [Path()])
    entry = Entry("pixels", _key(files), f"{counted(len(files), 'patch')} in {within}")
    index_file, store = entry.folder / "index.npy", entry.folder / "pixels.rgb"
    unreadable: list[str] = []
    with entry.locked():
        build_store = keep_pixels and not entry.has(store) and _worth_storing(files, entry.folder)
        if entry.has(index_file) and not build_store:
            index = np.load(index_file)
        else:
            index, unreadable = _decode_all(files, store if build_store else None)
            if unreadable:
                store.unlink(missing_ok=True)
            else:
                if build_store:
                    entry.seal(store)
                with writing(index_file) as file:
                    np.save(file, index)
                entry.seal(index_file)
        mapped = store if keep_pixels and store.exists() else None
    position = {path: i for i, path in enumerate(files)}
    rows = index[[position[path] for path in paths]]
    return Pixels(list(paths), rows, mapped, unreadable, entry if mapped else None)


def in_memory(names: list[str], images: Sequence[NDArray[np.uint8]] | None) -> Pixels:
    """Return the digests of patches held in memory. Without `images`, no patch counts as a copy of another."""
    index = np.zeros(len(names), dtype=_INDEX)
    index["digest"] = index["content"] = np.arange(len(names)).astype("S32")
    for row, pixels in enumerate(images or ()):
        index[row] = (_digest(pixels), _content(pixels), *pixels.shape[:2], 0)
    return Pixels(names, index, None, [])


def _key(files: list[str]) -> str:
    key = hashlib.sha256(_LAYOUT.encode())
    for path in files:
        try:
            status = os.stat(array_row(path)[0])  # noqa: PTH116 (speed)
            state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            state = "missing"
        key.update(os.fsencode(f"{path}\0{state}\0"))
    return key.hexdigest()


def _decode(path: str) -> tuple[NDArray[np.uint8], str, str] | InputError:
    try:
        pixels = read_patch(path)
    except InputError as error:
        return error
    return pixels, _digest(pixels), _content(pixels)


def _digest(pixels: NDArray[np.uint8]) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:32]


def _content(pixels: NDArray[np.uint8]) -> str:
    """Return a digest that is equal for all eight flips and turns of a patch.

    Only the version that sorts first is hashed, and the top rows nearly always decide which that is.
    """
    whole = np.ascontiguousarray(pixels).view("V3")[..., 0]  # a pixel at a time copies far quicker than a byte
    views = [view[::down, ::across] for view in (whole, whole.T) for down in (1, -1) for across in (1, -1)]
    keys = [(view.shape, view[0].tobytes()) for view in views]
    first = min(keys)
    return min(_digest(view) for view, key in zip(views, keys, strict=True) if key == first)


def _typical_bytes(files: list[str]) -> float:
    sample = map(_decode, files[:: max(1, len(files) // 16)])
    return float(np.mean([found[0].size for found in sample if isinstance(found, tuple)] or [1]))


def _worth_storing(files: list[str], folder: Path) -> bool:
    if all(array_row(path)[1] is not None for path in files):
        return False  # already mapped pixels
    needed = _typical_bytes(files) * len(files)
    if needed > _SHARE_OF_FREE_DISK * shutil.disk_usage(folder).free:
        log.warning(
            f"The decoded patches ({needed / 1e9:.1f} GB) do not fit in {folder}, so they are read from their "
            "files in every epoch. Set HISTOBENCH_CACHE to a folder on a larger disk to train faster."
        )
        return False
    return True


def _decoded(files: list[str]) -> Iterator[tuple[NDArray[np.uint8], str, str] | InputError]:
    """Decode the files in threads, in order.

    Each thread takes a batch, since handing over one small patch costs more than decoding it.
    """
    n_threads = min(os.cpu_count() or 1, 16)
    length = int(np.clip(_CHUNK_BYTES / _typical_bytes(files) / n_threads, 1, 256))
    runs = [files[start : start + length] for start in range(0, len(files), length)]
    with ThreadPoolExecutor(n_threads) as threads:
        for start in range(0, len(runs), n_threads):
            for found in threads.map(lambda run: list(map(_decode, run)), runs[start : start + n_threads]):
                yield from found


def _decode_all(files: list[str], store: Path | None) -> tuple[NDArray, list[str]]:
    index = np.zeros(len(files), dtype=_INDEX)
    unreadable, offset = [], 0
    with ExitStack() as stack:
        sink = stack.enter_context(stack.enter_context(replacing(store)).open("wb")) if store else None
        for i, found in enumerate(progress(_decoded(files), what="Reading", unit="patches", total=len(files))):
            if isinstance(found, InputError):
                unreadable.append(str(found))
                continue
            pixels, *digests = found
            index[i] = (*digests, *pixels.shape[:2], offset)
            offset += pixels.size
            if sink:
                sink.write(pixels.data)
    return index, unreadable
