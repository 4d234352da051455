"""From a built-in task's archives to a patch table that is ready to train on."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import pandas as pd

from histobench.cohort.patients import Patients
from histobench.datasets.folders import read_folders
from histobench.datasets.layouts import mhist, msi, pcam, tils
from histobench.datasets.patches import PatchSet
from histobench.datasets.table import write_patch_table
from histobench.datasets.tasks import Task, get_task
from histobench.errors import CheckFailed, InputError, RunFailed, listing
from histobench.files.atomic import naming
from histobench.files.documents import read_record, write_json
from histobench.files.download import NotOnServer, download, md5_of, partial_file, remote_size
from histobench.progress import log
from histobench.results import Result

_UNPACK = {"pcam": pcam.unpack, "tils": tils.unpack, "msi": msi.unpack, "mhist": mhist.unpack}
# PNG files are as large unpacked as packed. PCam is held as HDF5 and as pixels for a while.
_UNPACKED_PER_ARCHIVE_BYTE = {"pcam": 2.6, "tils": 1.2, "msi": 1.1, "mhist": 1.1}
_DAMAGED = (zipfile.BadZipFile, gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError)


@dataclass(frozen=True)
class Prepared(Result):
    """A built-in task that is ready to train on. `sizes` counts each split's patches per class."""

    task: str
    folder: Path
    classes: list[str]
    sizes: dict[str, list[int]]
    sizes_match_paper: bool
    notes: list[str]


def prepare_task(
    name: str, *, source: str | Path | None = None, verify: bool = True, keep_archives: bool = False
) -> Prepared:
    """Download a built-in task's data, or take it from a folder, and make it ready for `train`.

    Args:
        name: The task, as `list_tasks` names it.
        source: A folder that holds its archives, or one that ChampKit prepared. By default, they are downloaded.
        verify: Check the archives against their checksums.
        keep_archives: Keep the downloaded archives afterwards.

    Example:
        >>> prepare_task("pcam").sizes_match_paper  # doctest: +SKIP
        True
    """
    task = get_task(name)
    if source is None and task.form and not task.marker.exists():
        raise InputError(task.how_to_get())
    task.folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(task.folder / "prepare.lock"), naming(task.folder):
        if task.marker.exists():
            unused = ", so the options have no effect" if source is not None or not verify or keep_archives else ""
            log.info(f"{task.name} is prepared already{unused}. Delete {task.folder} to prepare it anew.")
        else:
            given = None if source is None else Path(source).expanduser().resolve()
            rows = _from_champkit(task, given) if given else None
            if given and keep_archives:
                log.warning("--keep-archives has no effect: what --from names is always kept.")
            if rows is not None and not verify:
                log.warning("--no-verify has no effect: ChampKit's folder has no checksums.")
            _write_tables(task, _from_archives(task, given, verify) if rows is None else rows)
            if not keep_archives and given is None:
                shutil.rmtree(task.folder / "downloads", ignore_errors=True)
    stored = read_record(task.marker)
    return Prepared(task.name, task.folder, task.classes, stored["sizes"], stored["sizes_match_paper"], stored["notes"])


def _from_champkit(task: Task, source: Path) -> pd.DataFrame | None:
    """List the patches of a folder that ChampKit prepared, without copying them, or return None if there is none."""
    if not source.is_dir():
        raise InputError(f"--from {source} is not a folder.")
    parts = Path(task.champkit_folder).parts
    candidates = [source / "data" / task.champkit_folder, source / task.champkit_folder]
    if source.name == parts[0]:
        candidates.append(source.joinpath(*parts[1:]))
    for folder in [*candidates, source]:
        if (folder / "classmap.txt").is_file() and (folder / "train").is_dir():
            patches = read_folders(folder)
            if list(patches.classes) != task.classes:
                raise InputError(f"{folder} has the classes {listing(patches.classes)}, not those of {task.name}.")
            return patches.rows.drop(columns="id")
    return None


def _from_archives(task: Task, source: Path | None, verify: bool) -> pd.DataFrame:
    images = task.folder / "unpacked"
    shutil.rmtree(images, ignore_errors=True)  # what an interrupted preparation left
    archives = _downloaded(task, verify) if source is None else _found(task, source, verify)
    images.mkdir()
    log.info(f"Unpacking {task.name}.")
    try:
        return _UNPACK[task.layout](task, archives, images)
    except _DAMAGED as error:
        where = next(iter(archives.values())).parent
        raise InputError(f"An archive of {task.name} in {where} is damaged ({error}). Get it again.") from error


def _found(task: Task, source: Path, verify: bool) -> dict[str, Path]:
    if missing := [name for name in task.files if not (source / name).is_file()]:
        raise InputError(f"{source} lacks {listing(missing, 9)}. {task.how_to_get() if task.form else ''}".strip())
    archives = {name: source / name for name in (*task.files, *task.optional_files) if (source / name).is_file()}
    _require_space(task, sum(path.stat().st_size for path in archives.values()), to_download=0)
    if verify:
        log.info("Checking the archives.")
        if wrong := [name for name, md5 in task.files.items() if md5_of(archives[name]) != md5]:
            raise CheckFailed(
                f"The MD5 checksum is not the published one for {listing(wrong, 9)} in {source}. "
                "Get the files again, or pass --no-verify if you changed them on purpose."
            )
    return archives


def _downloaded(task: Task, verify: bool) -> dict[str, Path]:
    targets = {name: task.folder / "downloads" / name for name in (*task.files, *task.optional_files)}
    sizes = [
        targets[name].stat().st_size if targets[name].exists() else remote_size(task.url(name)) for name in task.files
    ]
    total = task.estimated_bytes if None in sizes else sum(filter(None, sizes))
    have = sum(path.stat().st_size for t in targets.values() for path in (t, partial_file(t)) if path.exists())
    _require_space(task, total, to_download=max(0, total - have))
    log.info(f"Downloading {task.name}, {total / 1e9:.1f} GB. Licence: {task.licence}. Cite: {task.citation}.")
    archives = {
        name: download(task.url(name), targets[name], md5=md5 if verify else None) for name, md5 in task.files.items()
    }
    for name in task.optional_files:
        with suppress(NotOnServer):
            archives[name] = download(task.url(name), targets[name])
    return archives


def _require_space(task: Task, archive_bytes: int, *, to_download: int) -> None:
    needed = to_download + archive_bytes * _UNPACKED_PER_ARCHIVE_BYTE[task.layout]
    free = shutil.disk_usage(task.folder).free
    if needed > free:
        raise RunFailed(
            f"{task.name} needs {needed / 1e9:.1f} GB in {task.folder}, where {free / 1e9:.1f} GB are free. "
            "Make room, or set HISTOBENCH_DATA to a folder on a larger disk."
        )


def _write_tables(task: Task, rows: pd.DataFrame) -> None:
    if absent := [split for split in task.sizes if split not in set(rows["split"])]:
        raise InputError(
            f"No {listing(absent)} patches of {task.name} were found: the layout is not the published one."
        )
    names = rows["path"].str.replace(r"^.*[/\\]", "", regex=True)
    stated = Patients(rows["group"]) if "group" in rows else None
    patches = PatchSet(task.folder, rows.assign(id=names), tuple(task.classes)).with_groups(stated)
    notes = []
    if differences := task.size_differences(rows):
        notes.append(f"The sizes are not those of the paper's Table 5: {listing(differences, 6)}.")
        log.warning(notes[-1])
    if task.layout == "msi":
        write_patch_table(task.table(paper_split=True), patches)
        patches = msi.by_patient(patches)
        notes.append("Validation is split by patient. The setting paper_split gives the paper's leaking split.")
    if not patches.has_groups:
        notes.append("No patient or slide is known for these patches.")
    write_patch_table(task.table(), patches)
    counts = patches.rows.groupby(["split", "label"]).size()
    sizes = {split: [counts.get((split, label), 0) for label in task.classes] for split in task.sizes}
    facts = {"sizes": sizes, "sizes_match_paper": not differences, "notes": [*notes, *patches.notes]}
    write_json(task.marker, {"format_version": 1} | facts)
