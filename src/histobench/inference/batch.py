"""A folder of predictions for many slides. Each slide's record is written last, so the same command resumes.

A folder's *settings* are all that the network's outputs depend on, and never change. Its *choices*, such as a threshold
or outlines, may: the results are then made again from the outputs that were kept.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import filelock

from histobench.errors import InputError, counted, listing
from histobench.files.atomic import sole_writer
from histobench.files.digests import WHOLE_BYTES, image_digest
from histobench.files.documents import plain, read_json, write_json
from histobench.inference.inputs import BatchImage
from histobench.inference.raw import RawOutputs
from histobench.labels.names import output_paths
from histobench.notes import Alert, about
from histobench.progress import log, progress
from histobench.runs.likeness import same_output
from histobench.workers.shards import read_shard, share_of

FORMAT_VERSION = 1
PAGES = ("none", "slides", "all")
"""Which images get a page. Results with more pages than are asked for are left as they are."""
_MOST_IMAGES_WITH_PAGES = 200
_BEFORE_RECORDED = {"detector": {"views_above": 0, "views_px": None}}
"""What each kind of model did before these settings existed, and so in a folder that does not record them."""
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

    def is_still(self, file: Path) -> bool:
        """Whether this file has the content that the result was made from."""
        return file.is_file() and image_digest(file) == self.content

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


def pages_for(asked: str | None, n_images: int) -> str:
    """Return one of `PAGES`. By default, the small images of a large batch get none."""
    if asked is None:
        return "all" if n_images <= _MOST_IMAGES_WITH_PAGES else "slides"
    if asked.lower() not in PAGES:
        raise InputError(f"--pages takes {listing(PAGES)}, not {asked}.")
    return asked.lower()


class SlideWork(Protocol):
    """What a command does with each image. It is a dataclass of plain values, from which a worker can build it anew."""

    run: str
    engine: str
    device: str
    pages: str

    @property
    def settings(self) -> dict[str, Any]: ...

    @property
    def choices(self) -> dict[str, Any]: ...

    def __call__(self, batch: "Batch", image: BatchImage) -> dict[str, Any]:
        """Write the image's files and return its result, which lists them under `files` and has `notes`."""


@dataclass
class Batch:
    """A folder of predictions that is being filled.

    `results` holds each input's result, `failed` the reason for each failure, and `skipped` the inputs that had
    finished before. `unchecked` names what the folder did not record about its earlier results, and `first_choices` are
    those of records that hold none. `shard` is this command's share of the images, if others work here too.
    """

    path: Path
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    first_choices: dict[str, Any] = field(default_factory=dict)
    shard: str | None = None
    origins: dict[str, Origin] = field(default_factory=dict)
    locks: ExitStack = field(default_factory=ExitStack)
    _notes: list[str] = field(default_factory=list, init=False)

    def file(self, name: str, suffix: str, folder: str = "slides") -> Path:
        return self.path / folder / output_paths({name: name}, suffix)[name]

    def raw_outputs(self, name: str) -> RawOutputs:
        return RawOutputs(self.file(name, ".npz", "raw"), self.origins[name].state)

    def stored(self, record: Path) -> tuple[Origin, dict[str, Any] | None] | None:
        """What a record's result was made from, and the result if all of its files are there."""
        if not record.exists():
            return None
        try:
            stored = read_json(record)
            whole = all((self.path / file).exists() for file in stored["result"]["files"].values())
            result, alerts = stored["result"], stored.get("alerts", ())
            result["notes"] = [Alert(note) if note in alerts else note for note in result["notes"]]
            return Origin(**stored["origin"]), result if whole else None
        except (InputError, KeyError, TypeError, AttributeError):
            log.warning(f"{record} is damaged, so its result is made again.")
            return None

    def result_of(self, image: BatchImage, work: SlideWork) -> dict[str, Any] | None:
        """The stored result, if it is of this image as it is now, with these choices.

        Another image's result is never written over.
        """
        record, origin = self.file(image.name, ".json"), self.origins[image.name]
        if (stored := self.stored(record)) is None:
            return None
        made_from, result = stored
        if made_from.state != origin.state:
            if made_from.place != origin.place and made_from.content != origin.content:
                raise InputError(
                    f"{record} holds the result for {made_from.place}, which is not {origin.place}. "
                    "Choose another --out."
                )
            return None
        how = read_json(record)
        same_region = how.get("image", {}).get("region") == image.as_plain()["region"]
        enough_pages = how.get("pages", "all") in PAGES[PAGES.index(work.pages) :]
        return result if same_region and enough_pages and self._has_choices(how, work) else None

    def _has_choices(self, record: dict[str, Any], work: SlideWork) -> bool:
        made_with = record.get("choices", self.first_choices)
        return all(made_with.get(key) == value for key, value in plain(work.choices).items())

    def carry_out(
        self, record: Path, origin: Origin, work: Callable[[], dict[str, Any]], **how: object
    ) -> dict[str, Any]:
        """Run `work` and write its result to `record`. The result must list the files it wrote under `files`."""
        record.unlink(missing_ok=True)
        result = work()
        result["files"] = {kind: file.relative_to(self.path).as_posix() for kind, file in result["files"].items()}
        alerts = [note for note in result["notes"] if isinstance(note, Alert)]
        write_json(record, {"origin": asdict(origin), **how, "alerts": alerts, "result": result})
        return plain(result)

    def work_on(self, image: BatchImage, work: SlideWork) -> None:
        record = self.file(image.name, ".json")
        how = {"image": image.as_plain(), "choices": work.choices, "pages": work.pages}
        for suffix in (".json", ".html", ".geojson", ".png"):  # with other choices, it may get fewer files
            self.file(image.name, suffix).unlink(missing_ok=True)
        self.carry_out(record, self.origins[image.name], lambda: work(self, image), **how)

    def waiting(self, images: Sequence[BatchImage], work: SlideWork) -> list[BatchImage]:
        """Return the images of this command's share that have no result yet."""
        output_paths({image.name: image.name for image in images}, "")
        mine, waiting = share_of(list(images), self.shard), []
        if self.shard and not mine:
            raise InputError(f"--shard {self.shard} has nothing to do: there are only {counted(len(images), 'image')}.")
        for image in progress(mine, what="Checking", unit="images"):
            with self.going_on(image.name):
                self.origins[image.name] = Origin.of_slide(image.file, image.mpp)
                if self.result_of(image, work) is None:
                    waiting.append(image)
                else:
                    self.skipped.append(image.name)
        if done := len(mine) - len(waiting) - sum(image.name in self.failed for image in mine):
            log.info(f"{counted(done, 'image')} had finished already.")
        return waiting

    def gather(self, images: Sequence[BatchImage], work: SlideWork) -> None:
        """Read the result of each image that has one, also from other shards. From here on, those wait."""
        if self.shard:
            self.locks.enter_context(_waiting_for(self.path))
        unfinished = []
        for image in (image for image in images if image.name not in self.failed):
            result = None
            with suppress(InputError):  # of another shard's image, which that one reports
                if image.name not in self.origins:
                    self.origins[image.name] = Origin.of_slide(image.file, image.mpp)
                result = self.result_of(image, work)
            if result is None:
                unfinished.append(image.name)
            else:
                self.results[image.name] = result
        if unfinished:
            self._notes.append(
                Alert(
                    f"The results so far lack {counted(len(unfinished), 'image')} of other shards "
                    f"({listing(unfinished, 3)}). When all have ended, repeat the command without --shard."
                )
            )
        self._notes += self._of_other_records(images, work)

    def _of_other_records(self, images: Sequence[BatchImage], work: SlideWork) -> list[str]:
        """Warn of earlier results that would mislead whoever gathers the files of `slides/`."""
        places, doubles, unlike = {self.origins[name].place for name in self.results}, [], []
        current = {self.file(image.name, ".json") for image in images}
        outlined = any(image.region for image in images)
        for file in sorted(set((self.path / "slides").rglob("*.json")) - current):
            with suppress(InputError, KeyError, TypeError, AttributeError):
                record, name = read_json(file), file.relative_to(self.path).with_suffix(".*").as_posix()
                if record["origin"]["place"] in places:
                    doubles.append(name)
                elif not self._has_choices(record, work) or outlined != bool(record.get("image", {}).get("region")):
                    unlike.append(name)
        kinds = {"for the same images remain under other names": doubles, "with other options remain": unlike}
        return [
            f"Earlier results {kind}: {listing(names)}. "
            "summary.csv leaves them out. Delete them before you gather the files of slides/."
            for kind, names in kinds.items()
            if names
        ]

    @contextmanager
    def going_on(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.fail(name, str(error))

    def fail(self, name: str, reason: str) -> None:
        self.failed[name] = reason
        log.warning(reason)

    @property
    def notes(self) -> list[str]:
        notes = [note for name, result in self.results.items() for note in about(name, result["notes"])]
        if self.unchecked and self.skipped:
            notes.append(
                f"An earlier histobench began this folder, and did not record {listing(self.unchecked, 3)}. It cannot "
                "be checked that its finished results had the same. To be sure, choose another --out."
            )
        return notes + self._notes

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
    path: Path,
    settings: dict[str, Any],
    *,
    kind: str | None = None,
    output: list[float] | None = None,
    shard: str | None = None,
) -> Iterator[Batch]:
    """Lock and open a folder of predictions. One with the results of another model or other options is refused.

    Args:
        path: The folder.
        settings: All that the network's outputs depend on, apart from the images.
        kind: `classifier` or `detector`.
        output: What the model gives for the trial images, if its code may change.
        shard: "I/N", if other commands take the other shares of the images. They lock the folder only in turns.
    """
    record, made = path / "batch.json", not path.exists()
    asked = {"kind": kind or _kind_in_first_release(settings), "settings": plain(settings), "output": output}
    with ExitStack() as locks, ExitStack() as opening:
        if shard:
            opening.enter_context(_waiting_for(path))
            locks.enter_context(_held(path / ".shard-{}-of-{}.lock".format(*read_shard(shard)), f"--shard {shard} of "))
        else:
            for file in path.glob(".shard-*.lock"):
                with _held(file, "a shard of "):
                    pass
            locks.enter_context(sole_writer(path))
        unchecked, choices = _refuse_other(record, asked) if record.exists() and _results_in(path) else ([], {})
        try:
            known = {"unchecked": unchecked, "first_choices": choices}
            write_json(record, {"format_version": FORMAT_VERSION} | asked | known)
            if shard:
                (path / "slides").mkdir(exist_ok=True)  # so that a shard with other settings is refused from now on
            opening.close()
            yield Batch(path, unchecked=unchecked, first_choices=choices, shard=shard, locks=locks)
        finally:
            if not _results_in(path):
                record.unlink(missing_ok=True)
                if made:
                    shutil.rmtree(path, ignore_errors=True)


def _held(file: Path, part: str) -> filelock.AcquireReturnProxy:
    try:
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is writing {part}{file.parent}. Wait, or choose another --out.") from None


def _waiting_for(folder: Path) -> filelock.AcquireReturnProxy:
    """Take the lock of `sole_writer`, as soon as it is free."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    with suppress(filelock.Timeout):
        return lock.acquire(timeout=5)
    log.info(f"Another process is writing {folder}. Waiting for it.")
    return lock.acquire()


def _kind_in_first_release(settings: dict[str, Any]) -> str:
    """Infer the kind of model for a folder of the first release, which did not store it.

    That release recorded a classifier as a list of its weights and classes, and a detector as its weights alone.
    """
    return "classifier" if isinstance(settings.get("model"), list) else "detector"


def _refuse_other(record: Path, asked: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Refuse a folder that was made with other settings.

    Returns the settings that it does not record, and the choices that an earlier histobench recorded as settings.
    """
    stored = read_json(record)
    if not (
        isinstance(stored, dict)
        and stored.get("format_version") == FORMAT_VERSION
        and isinstance(stored.get("settings"), dict)
    ):
        raise InputError(f"{record} is damaged, or was written by a later histobench. Choose another --out.")
    if (kind := stored.get("kind") or _kind_in_first_release(stored["settings"])) != asked["kind"]:
        raise InputError(f"{record.parent} holds the predictions of a {kind}. Choose another --out.")
    stored["settings"] = _BEFORE_RECORDED.get(kind, {}) | stored["settings"]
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
    choices = stored.get("first_choices") or {key: v for key, v in stored["settings"].items() if key not in known}
    return [*stored.get("unchecked", []), *(key for key in asked["settings"] if key not in known), *code], choices


def _differences(earlier: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for key, value in now.items():
        if isinstance(value, dict) and isinstance(earlier.get(key), dict):
            yield from _differences(earlier[key], value)
        elif value != earlier.get(key):
            was, is_now = ("not given" if each is None else each for each in (earlier.get(key), value))
            yield "another model" if key == "model" else f"{key} was {was} and is now {is_now}"
