"""`histobench review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from histobench.cli.label_options import Format, Offsets, Overwrite, Reading, Renames
from histobench.cli.options import SetValues, mapping, names_in, settings_from, without_effect
from histobench.cli.output import AsJson, print_json, print_notes, print_table
from histobench.cli.suspects import print_reads
from histobench.errors import InputError, counted, listing

if TYPE_CHECKING:
    from histobench.review.status import ReviewStatus

app = Typer(no_args_is_help=True, help="Label cells in the browser: screening, a blinded read, consensus and search.")

Project = Annotated[Path, Argument(metavar="PROJECT", help="The project file.")]
Columns = Annotated[list[str] | None, Option("--column", metavar="ROLE=NAME", help="A table's column for a role.")]
Name = Annotated[str, Argument(metavar="NAME", help="The reader's name.")]
Task = Annotated[str | None, Option(help="What readers are told that they are to do.")]
Meanings = Annotated[
    list[str] | None, Option("--meaning", metavar="CLASS=TEXT", help="What readers are told of a class. Repeatable.")
]
Reason = Annotated[str | None, Option(help="Why, for the history.")]


def _meanings(given: list[str] | None) -> dict[str, str]:
    meanings = {}
    for pair in given or []:
        name, sign, text = pair.partition("=")
        if not sign or name in meanings:
            raise InputError(f"--meaning takes CLASS=TEXT, once for each class, unlike {pair}.")
        meanings[name] = text
    return meanings


def _print_status(status: "ReviewStatus", as_json: bool) -> None:
    from histobench.review.status_tables import headline, tables

    if as_json:
        return print_json(status)
    print(headline(status), end="\n\n")
    for table in tables(status):
        print_table(table.header, table.rows, title=table.title)
    print_notes(status.notes)


@app.command()
def init(
    images: Annotated[
        Path,
        Argument(metavar="TABLE.csv", help="An image table. Or, to read again, a patch table or a list of suspects."),
    ],
    out: Annotated[Path, Option(help="The project file to make.")],
    readers: Annotated[str, Option(metavar="NAME,NAME", help="One or more. The first one screens.")],
    classes: Annotated[
        str, Option(metavar="NAME,NAME", help="The class sought comes first.")
    ] = "mitosis,hard-negative",
    panel: Annotated[str, Option(metavar="NAME,NAME", help="Further readers, who settle the disputes.")] = "",
    protocol: Annotated[str, Option(help="blinded, or independent: everyone screens, as in TUPAC16.")] = "blinded",
    labels: Annotated[Path | None, Option(help="Start from these labels, in any format.")] = None,
    labels_as: Annotated[
        str | None, Option(help="The first reader's marks (default); cells for all to read; or settled.")
    ] = None,
    hot_spot: Annotated[bool, Option("--hot-spot", help="Confirm the cells in `detect predict`'s hot spots.")] = False,
    task: Task = None,
    meanings: Meanings = None,
    passes: Annotated[int | None, Option(help="Screening passes. Default: 2, or 0 with --labels.")] = None,
    radius_px: Annotated[float | None, Option(help="Points this near can be one cell. Default: 25.")] = None,
    radius_um: Annotated[float | None, Option(help="The same in micrometres.")] = None,
    field_px: Annotated[int | None, Option(help="A field's width. It is three quarters as high. Default: 800.")] = None,
    overlap_px: Annotated[int | None, Option(help="The least overlap of neighbouring fields. Default: 64.")] = None,
    crop_px: Annotated[int, Option(help="The side of the picture of a cell.")] = 128,
    whole_images: Annotated[bool, Option("--whole-images", help="Screen bare glass too.")] = False,
    split: Annotated[str | None, Option(help="Keep only this split of the image table.")] = None,
    mpp: Annotated[float | None, Option(help="Micrometres per pixel, for every image.")] = None,
    seed: Annotated[int, Option(help="The seed of the reading orders.")] = 0,
    limit: Annotated[
        int | None, Option(help="Read this many suspects at most (default: 100), or a sample of a patch table.")
    ] = None,
    controls: Annotated[float | None, Option(help="Unsuspected labels to mix in for each suspect. Default: 1.")] = None,
    label_set: Annotated[str | None, Option(help="The labels to correct, of a second-look list's sets.")] = None,
    format: Format = None,
    renames: Renames = None,
    columns: Columns = None,
    offsets: Offsets = None,
    as_json: AsJson = False,
) -> None:
    """Make a project from an image table, readers and classes, or to read existing labels again."""
    from histobench.review.create import init_review

    reading = Reading(format=format, map=renames, column=columns, offsets=offsets)
    if labels is None and reading != Reading(column=columns):
        raise InputError("--format, --map and --offsets go with --labels.")
    if labels_as == "marks" and not (labels or hot_spot):
        without_effect("there are no --labels", labels_as=labels_as)
    made = init_review(
        images,
        out,
        readers=names_in(readers),
        classes=names_in(classes),
        panel=names_in(panel),
        protocol=protocol,
        columns=mapping("--column", columns),
        labels=reading.read(labels, images=images, split=split) if labels else None,
        labels_as=labels_as,
        passes=passes,
        radius_px=radius_px,
        radius_um=radius_um,
        field_px=field_px,
        overlap_px=overlap_px,
        crop_px=crop_px,
        whole_images=whole_images,
        split=split,
        mpp=mpp,
        seed=seed,
        hot_spot=hot_spot,
        limit=limit,
        controls=controls,
        label_set=label_set,
        task=task,
        meanings=_meanings(meanings),
    )
    if as_json:
        return print_json(made)
    parts = [counted(made.images, "image")]
    parts += [f"{counted(made.passes, 'pass')} over {counted(made.fields, 'field')}"] if made.passes else []
    parts += [counted(made.cells, "imported cell")] if made.cells else []
    print(f"Made {out}: {listing(parts)}. Start it with: histobench review serve {out}")
    print_notes(made.notes)


@app.command()
def serve(
    project: Project,
    port: Annotated[int, Option(help="0 takes any free one.")] = 8765,
    host: Annotated[str, Option(help="The address to listen on. The default is this computer only.")] = "127.0.0.1",
    url: Annotated[str | None, Option(help="The address that readers use, if it is another.")] = None,
    certificate: Annotated[Path | None, Option(help="A PEM certificate, to serve HTTPS.")] = None,
    key: Annotated[Path | None, Option(help="The certificate's private key.")] = None,
    images: Annotated[Path | None, Option(help="The image table, if the images have moved.")] = None,
) -> None:
    """Start the app, and print each reader's private link."""
    from histobench.review.serve import serve_review

    serve_review(project, host=host, port=port, url=url, certificate=certificate, key=key, images=images)


@app.command()
def revoke(
    project: Project, reader: Annotated[str, Argument(help="The reader's name.")], as_json: AsJson = False
) -> None:
    """End a reader's link at once, and give them a new one."""
    from histobench.review.access import revoke_link

    token = revoke_link(project, reader)
    if as_json:
        return print_json({"reader": reader, "token": token})
    print(f"The old link of {reader} no longer works. The new one has the same address, and ends in #{token}")


@app.command()
def describe(project: Project, task: Task = None, meanings: Meanings = None, as_json: AsJson = False) -> None:
    """Show or change what readers are told of the task and of each class."""
    from histobench.review.instructions import describe_review

    told = describe_review(project, task=task, meanings=_meanings(meanings))
    if as_json:
        return print_json(told)
    print(
        told["task"], *(f"  {name}: {text or '(not explained)'}" for name, text in told["meanings"].items()), sep="\n"
    )


@app.command("add-reader")
def add_reader(
    project: Project,
    name: Name,
    panel: Annotated[bool, Option("--panel", help="Add them to the panel, which settles the disputes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a reader to a study that is under way, and say what that does to the statistics."""
    from histobench.review import people

    status = people.add_reader(project, name, panel=panel)
    _print_status(status, as_json)
    if not as_json:
        print(f"The link of {status.reader} has the same address as the others', and ends in #{status.token}")


@app.command("drop-reader")
def drop_reader(project: Project, name: Name, as_json: AsJson = False) -> None:
    """Go on without a reader or a member of the panel. Their votes are kept."""
    from histobench.review import people

    _print_status(people.drop_reader(project, name), as_json)


@app.command()
def reopen(
    project: Project,
    stage: Annotated[
        str | None, Option(help="screening, read, search, panel or consensus. Default: the one that closed last.")
    ] = None,
    readers: Annotated[str, Option(metavar="NAME,NAME", help="Only these have to hand in again.")] = "",
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Open a closed stage again, with all its votes."""
    from histobench.review.reopening import reopen_review

    _print_status(reopen_review(project, stage=stage, readers=names_in(readers), reason=reason), as_json)


@app.command()
def correct(
    project: Project,
    cell: Annotated[str, Argument(metavar="CELL", help="Its number in the vote table, or IMAGE:X,Y.")],
    label: Annotated[str | None, Option(help="The right class.")] = None,
    exclude: Annotated[bool, Option("--exclude", help="Take the cell out of the labels instead.")] = False,
    by: Annotated[str | None, Option(metavar="NAME", help="The reader who decided it.")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Correct the class of a settled cell. The votes on it stay."""
    from histobench.review.reopening import correct_cell

    if exclude == (label is not None):
        raise InputError("Give one of --label and --exclude.")
    _print_status(correct_cell(project, cell, label, by=by, reason=reason), as_json)


@app.command()
def propose(
    project: Project,
    source: Annotated[Path, Argument(metavar="RUN_OR_DETECTIONS", help="A detector's run, or detections.")],
    threshold: Annotated[float | None, Option(help="Keep scores above this. A run has its own default.")] = None,
    rescore: Annotated[bool, Option("--rescore", help="Order by a classifier trained on the labels so far.")] = False,
    assignments: SetValues = None,
    limit: Annotated[int | None, Option(help="Queue only this many, of the highest scores.")] = None,
    batch: Annotated[int, Option(help="Cells are shuffled in batches of this many.")] = 25,
    device: Annotated[str, Option(help="auto, cpu, cuda or mps.")] = "auto",
    format: Format = None,
    renames: Renames = None,
    columns: Columns = None,
    offsets: Offsets = None,
    as_json: AsJson = False,
) -> None:
    """Queue a model's finds that nobody has labelled, for every reader to judge blind."""
    from histobench.review.propose import propose_cells

    reading = Reading(format=format, map=renames, column=columns, offsets=offsets)
    if reading != Reading() and (source / "run.json").exists():
        raise InputError("--format, --map, --column and --offsets are for a file of detections, not for a run.")
    result = propose_cells(
        project,
        source if reading == Reading() else reading.read_detections(source, format),
        threshold=threshold,
        rescore=rescore,
        training=settings_from(assignments) if assignments else None,
        limit=limit,
        batch=batch,
        device=device,
    )
    if as_json:
        return print_json(result)
    dropped = [[f"Dropped: {reason.replace('_', ' ')}", n] for reason, n in result.dropped.items() if n]
    print_table(["", "Points"], [["Detections", result.detections], *dropped, ["Queued", result.queued]])
    print_notes(result.notes + ([f"The classifier is in {result.classifier}."] if result.classifier else []))
    if result.queued:
        print("Every reader now finds the candidates under their usual link.")


@app.command()
def status(
    project: Project,
    unblind: Annotated[bool, Option("--unblind", help="Also count the open round's votes. Not for readers.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show progress, agreement and the counts at each stage."""
    from histobench.review.status import review_status

    _print_status(review_status(project, unblind=unblind), as_json)


@app.command()
def export(
    project: Project,
    out: Annotated[Path, Option(help="The file to write, or a new folder for a format of a file per image.")],
    to: Annotated[
        str | None, Option(help="csv (default), tupac, sliderunner, midog, midog-submission, coco, geojson or votes.")
    ] = None,
    manual_only: Annotated[bool, Option("--manual-only", help="Leave out what the searches added.")] = False,
    unsettled: Annotated[str, Option(help="With unsettled cells: refuse, omit or unclassified.")] = "refuse",
    unblind: Annotated[bool, Option("--unblind", help="Also write votes that are blind. Not for readers.")] = False,
    votes_out: Annotated[Path | None, Option(help="The vote table. Default: --out, ending in .votes.csv.")] = None,
    images_out: Annotated[Path | None, Option(help="Also write the image table to this file.")] = None,
    offsets: Offsets = None,
    box_px: Annotated[float | None, Option(help="For coco and midog: the side of each square. Default: 50.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write the settled labels in any format, and every vote beside them."""
    from histobench.review.export import export_review

    result = export_review(
        project,
        out,
        to=to,
        manual_only=manual_only,
        unsettled=unsettled,
        unblind=unblind,
        votes_out=votes_out,
        images_out=images_out,
        offsets=offsets,
        box_px=box_px,
        overwrite=overwrite,
    )
    if as_json:
        return print_json(result)
    print(f"Wrote {out}: {listing((f'{n:,} {name}' for name, n in result.counts.items()), 10)}.")
    print(f"{result.votes_out} holds {counted(result.votes, 'vote')}.")
    print_reads(result.reads)
    print_notes(result.notes)
