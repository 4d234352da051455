"""Write the pages of a finished folder of predictions again, from its tables and without the model."""

from pathlib import Path
from typing import Any

from histobench.errors import InputError, counted, listing
from histobench.files.atomic import sole_writer
from histobench.files.documents import read_json, write_json
from histobench.files.tables import read_own_table
from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue
from histobench.inference.batch import Batch
from histobench.inference.inputs import BatchImage
from histobench.notes import Alert
from histobench.progress import log, progress
from histobench.report.slide_page import write_slide_page
from histobench.report.slides import ABOUT, About, write_index


def write_predictions_report(folder: Path) -> Path:
    """Write the index of the latest command's images, and the page of each slide that is still where it was."""
    unfinished = InputError(f"{folder} is not a finished folder of predictions. Repeat the command that began it.")
    if not (folder / "result.json").exists():
        raise unfinished
    with sole_writer(folder):
        try:
            result = read_json(folder / "result.json")
            batch, names = Batch(folder, failed=result["failed"]), result.get("slides", result.get("counts"))
            for name in names:
                origin, found = batch.stored(batch.file(name, ".json")) or (None, None)
                if origin is None or found is None or found.get("count") != result.get("counts", {}).get(name):
                    raise unfinished
                batch.origins[name], batch.results[name] = origin, found
            stored = read_json(folder / ABOUT) if (folder / ABOUT).exists() else {}
            alerts = stored.pop("alerts", ())
            about = About(**stored) if stored else _as_first_stored(batch, result)
            output = "output" in result and Path(result["output"]).name
            notes = [Alert(note) if note in alerts else note for note in result["notes"]]
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{folder} is damaged, or was written by a later histobench.") from error
        moved = [name for name in progress(names, what="Pages", unit="images") if not _page_again(batch, name, about)]
        if moved:
            notes.append(
                f"No new page for {counted(len(moved), 'image')} whose file has moved or changed: {listing(moved, 3)}."
            )
            log.warning(notes[-1])
        return write_index(batch, about, notes, patches=result.get("patches"), output=output or None)


def _as_first_stored(batch: Batch, result: dict[str, Any]) -> About:
    """What can be said of the model of a folder that did not record its name."""
    if "classes" in result:
        return About("The classifier", result["classes"], {})
    tables = (read_own_table(batch.file(name, ".csv"), ["label"]) for name in batch.results)
    classes = sorted({label for table in tables for label in table["label"]})
    return About("The detector", classes, {"Counted": f"scores above {result['threshold']:g}"})


def _page_again(batch: Batch, name: str, about: About) -> bool:
    """Write an image's page, if it is to have one, and return False if its file is gone."""
    record, result, origin = read_json(batch.file(name, ".json")), batch.results[name], batch.origins[name]
    if not ("page" in result["files"] or result.get("hot_spot") or "patches" in result):
        return True
    if not origin.is_still(Path(origin.place)):
        return False
    first = {"name": name, "file": origin.place, "mpp": result.get("facts", result)["mpp"], "region": None}
    image = BatchImage.from_plain(record.get("image", first))
    with Slide(origin.place, image.mpp) as slide:
        files = write_slide_page(batch, image, result, slide, find_tissue(slide).within(image.region), about)
    result["files"] |= {kind: file.relative_to(batch.path).as_posix() for kind, file in files.items()}
    write_json(batch.file(name, ".json"), record | {"result": result})
    return True
