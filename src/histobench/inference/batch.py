"""A folder of predictions for many slides. Each slide's record is written last, so the same command resumes."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from histobench.errors import InputError, counted, listing
from histobench.files.atomic import sole_writer
from histobench.files.digests import WHOLE_BYTES, image_digest
from histobench.files.documents import plain, read_json, write_json
from histobench.labels.names import output_paths
from histobench.progress import log, progress
from histobench.runs.likeness import same_output

FORMAT_VERSION = 1
_MARKERS = {"run.json": ("a run", "mistakes"), "batch.json": ("a folder of predictions", "slides")}
"""The file that marks each kind of result, what the result is called, and the folder of its pictures."""


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Origin:
    """The input that a result was made from.

    `place` is its path, `content` is a hash that tells inputs apart, and `state` changes whenever the input does.
    """

    place: str
    content: str
    state: str

    @classmethod
    def of_slide(cls, file: Path, mpp: float | None) -> "Origin":
        try:
            content, status = image_digest(file), file.stat()
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from error
        changed = status.st_mtime_ns if status.st_size > WHOLE_BYTES else None
        return cls(str(file.resolve()), content, _digest([content, changed, mpp]))

    @classmethod
    def of_patches(cls, folder: Path, files: Mapping[str, Path]) -> "Origin":
        """Identify patch files by their names and bytes. An unreadable one is reported when its pixels are read."""
        digests = {}
        for name, file in progress(files.items(), what="Checking", unit="patches"):
            with suppress(OSError):
                digests[name] = image_digest(file)
        content = _digest(sorted(digests.items()))
        return cls(str(folder.resolve()), content, content)

    @property
    def is_by_content(self) -> bool:
        """Whether patches were identified by their bytes. The first release used only names, sizes and times."""
        return self.state == self.content

    def by_names_and_sizes(self, files: Mapping[str, Path]) -> "Origin":
        """Identify these patches as the first release did, to compare them with its records."""
        statuses = {name: file.stat() for name, file in files.items() if file.exists()}
        content = _digest([(name, status.st_size) for name, status in statuses.items()])
        return Origin(self.place, content, _digest([content, *(s.st_mtime_ns for s in statuses.values())]))


@dataclass
class Batch:
    """A folder of predictions that is being filled.

    `results` holds each input's result, `failed` the reason for each failure, and `skipped` the inputs that had
    finished before. `unchecked` names what the folder did not record about its earlier results.
    """

    path: Path
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    _doubles: list[str] = field(default_factory=list, init=False)

    def file(self, name: str, suffix: str) -> Path:
        return self.path / "slides" / output_paths({name: name}, suffix)[name]

    def stored(self, record: Path) -> tuple[Origin, dict[str, Any] | None] | None:
        """What a record's result was made from, and the result if all of its files are there."""
        if not record.exists():
            return None
        try:
            stored = read_json(record)
            whole = all((self.path / file).exists() for file in stored["result"]["files"].values())
            return Origin(**stored["origin"]), stored["result"] if whole else None
        except (InputError, KeyError, TypeError, AttributeError):
            log.warning(f"{record} is damaged, so its result is made again.")
            return None

    def finished(self, record: Path, origin: Origin) -> dict[str, Any] | None:
        """The stored result, if it is of this input as it is now. Another input's is never written over."""
        if (stored := self.stored(record)) is None:
            return None
        made_from, result = stored
        if made_from.state == origin.state:
            return result
        if made_from.place != origin.place and made_from.content != origin.content:
            raise InputError(
                f"{record} holds the result for {made_from.place}, which is not {origin.place}. Choose another --out."
            )
        return None

    def carry_out(self, record: Path, origin: Origin, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Run `work` and write its result to `record`. The result must list the files it wrote under `files`."""
        record.unlink(missing_ok=True)
        result = work()
        result["files"] = {kind: file.relative_to(self.path).as_posix() for kind, file in result["files"].items()}
        write_json(record, {"origin": asdict(origin), "result": result})
        return plain(result)

    def run(self, slides: Mapping[str, tuple[Path, float | None]], work: Callable[[str], dict[str, Any]]) -> None:
        """Call `work` for each slide that has no result yet.

        `slides` gives each name's file and mpp. A slide that cannot be read does not stop the others.
        """
        output_paths({name: name for name in slides}, "")
        waiting, found = {}, {}
        for name, (file, mpp) in progress(slides.items(), what="Checking", unit="images"):
            with self._going_on(name):
                origin = Origin.of_slide(file, mpp)
                if (result := self.finished(self.file(name, ".json"), origin)) is None:
                    waiting[name] = origin
                else:
                    found[name] = result
                    self.skipped.append(name)
        if found:
            log.info(f"{counted(len(found), 'image')} had finished already.")
        for name in progress(waiting, what="Images", unit="images"):
            with self._going_on(name):
                found[name] = self.carry_out(self.file(name, ".json"), waiting[name], partial(work, name))
        self.results |= {name: found[name] for name in slides if name in found}
        self._doubles += self._under_other_names({name: slides[name][0] for name in found})

    def _under_other_names(self, files: Mapping[str, Path]) -> list[str]:
        """Find earlier results for these files that are stored under other names.

        Whoever gathers the folder's tables would count them twice.
        """
        places, doubles = {str(file.resolve()) for file in files.values()}, []
        current = {self.file(name, ".json") for name in files}
        for record in sorted(set((self.path / "slides").rglob("*.json")) - current):
            with suppress(InputError, KeyError, TypeError):
                if read_json(record)["origin"]["place"] in places:
                    doubles.append(record.relative_to(self.path).with_suffix(".*").as_posix())
        return doubles

    @contextmanager
    def _going_on(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.fail(name, str(error))

    def fail(self, name: str, reason: str) -> None:
        self.failed[name] = reason
        log.warning(reason)

    @property
    def notes(self) -> list[str]:
        notes = [f"{name}: {note}" for name, result in self.results.items() for note in result["notes"]]
        if self.unchecked and self.skipped:
            notes.append(
                f"An earlier histobench began this folder, and did not record {listing(self.unchecked, 3)}. It cannot "
                "be checked that its finished results had the same. To be sure, choose another --out."
            )
        if self._doubles:
            notes.append(
                f"Earlier results for the same images remain under other names: {listing(self._doubles)}. "
                "summary.csv leaves them out. Delete them before you gather the files of slides/."
            )
        return notes

    def require_a_result(self) -> None:
        if not self.results:
            raise InputError(f"No image could be used. {next(iter(self.failed.values()))}")


def _results_in(path: Path) -> list[str]:
    entries = (entry.name for entry in path.iterdir()) if path.exists() else ()
    return sorted(name for name in entries if not name.startswith(".") and name != "batch.json")


def check_out(path: Path, inputs: Sequence[Path]) -> None:
    """Check the output folder against the inputs. Call this before the model is loaded."""
    if path.is_file() or (not (path / "batch.json").exists() and _results_in(path)):
        raise InputError(f"{path} is neither empty nor a folder of predictions. Choose another --out.")
    for folder in inputs:
        if folder.is_dir() and path.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{path} is inside {folder}, where its pictures would be read as input. Choose another --out."
            )
        _refuse_results(folder)


def _refuse_results(folder: Path) -> None:
    """Refuse an input folder that holds a run or predictions, whose pictures are not images to predict on."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for marker, (what, pictures) in _MARKERS.items():
            if marker in files and (Path(parent) == folder or pictures in folders) and _is_ours(Path(parent, marker)):
                raise InputError(
                    f"{parent} is {what}, not a folder of images. The command takes one run, and then the images: "
                    "to use two models, give each a command and an --out of its own."
                )


def _is_ours(record: Path) -> bool:
    try:
        return isinstance(stored := read_json(record), dict) and "format_version" in stored
    except InputError:
        return False


@contextmanager
def open_batch(
    path: Path, settings: dict[str, Any], *, kind: str | None = None, output: list[float] | None = None
) -> Iterator[Batch]:
    """Lock and open a folder of predictions. One with the results of another model or other options is refused.

    Args:
        path: The folder.
        settings: All that the results depend on, apart from the images.
        kind: `classifier` or `detector`.
        output: What the model gives for the trial images, if its code may change.
    """
    record, made = path / "batch.json", not path.exists()
    asked = {"kind": kind or _kind_in_first_release(settings), "settings": plain(settings), "output": output}
    with sole_writer(path):
        unchecked = _refuse_other(record, asked) if record.exists() and _results_in(path) else []
        try:
            write_json(record, {"format_version": FORMAT_VERSION} | asked | {"unchecked": unchecked})
            yield Batch(path, unchecked=unchecked)
        finally:
            if not _results_in(path):
                record.unlink(missing_ok=True)
                if made:
                    shutil.rmtree(path, ignore_errors=True)


def _kind_in_first_release(settings: dict[str, Any]) -> str:
    """Infer the kind of model for a folder of the first release, which did not store it.

    That release recorded a classifier as a list of its weights and classes, and a detector as its weights alone.
    """
    return "classifier" if isinstance(settings.get("model"), list) else "detector"


def _refuse_other(record: Path, asked: dict[str, Any]) -> list[str]:
    """Refuse a folder that was made with other settings, and return those that it does not record."""
    stored = read_json(record)
    if not (
        isinstance(stored, dict)
        and stored.get("format_version") == FORMAT_VERSION
        and isinstance(stored.get("settings"), dict)
    ):
        raise InputError(f"{record} is damaged, or was written by a later histobench. Choose another --out.")
    if (kind := stored.get("kind") or _kind_in_first_release(stored["settings"])) != asked["kind"]:
        raise InputError(f"{record.parent} holds the predictions of a {kind}. Choose another --out.")
    known = {key: value for key, value in asked["settings"].items() if key in stored["settings"]}
    other = list(_differences(stored["settings"], known))
    if stored.get("output") and asked["output"] and not same_output(stored["output"], asked["output"]):
        other = other or ["a model that computes something else"]
    if other:
        raise InputError(
            f"{record.parent} holds predictions with other settings: {listing(other)}. "
            "Repeat the earlier options, or choose another --out."
        )
    code = ["what the model computed"] if asked["output"] and "output" not in stored else []
    return [*stored.get("unchecked", []), *(key for key in asked["settings"] if key not in known), *code]


def _differences(earlier: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for key, value in now.items():
        if isinstance(value, dict) and isinstance(earlier.get(key), dict):
            yield from _differences(earlier[key], value)
        elif value != earlier.get(key):
            was, is_now = ("not given" if each is None else each for each in (earlier.get(key), value))
            yield "another model" if key == "model" else f"{key} was {was} and is now {is_now}"
