"""Where results may be written: never over a source, and over another file only when asked."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from histobench.errors import InputError


def check_free(path: Path, sources: Iterable[Path], *, overwrite: bool) -> None:
    """Refuse an output path that would change a source, or that exists unless `overwrite` is given."""
    if not path.exists():
        return
    for source in sources:
        nested = source.resolve() in path.resolve().parents or path.resolve() in source.resolve().parents
        if nested or (source.exists() and path.samefile(source)):
            raise InputError(f"Writing {path} would change the input {source}. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


def check_outside(folder: Path, sources: Iterable[Path]) -> None:
    """Refuse an output inside a source folder, where it would later be read as labels."""
    for source in sources:
        if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"{folder} is inside the input {source}, where its files would be read as labels. Choose another --out."
            )


def check_table_path(out: Path, sources: Sequence[Path], overwrite: bool) -> None:
    """Refuse a path for a CSV file that is a folder, would change a source, or exists unless `overwrite` is given."""
    if out.is_dir():
        raise InputError(f"--out takes a CSV file, and {out} is a folder.")
    check_outside(out, sources)
    check_free(out, sources, overwrite=overwrite)
