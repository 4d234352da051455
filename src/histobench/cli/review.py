"""`histobench review`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histobench.cli.label_options import Format, Offsets, Overwrite, Reading, Renames
from histobench.cli.options import SetValues, names_in, settings_from
from histobench.cli.output import AsJson, print_json, print_notes, print_table
from histobench.errors import InputError, counted, listing

app = Typer(no_args_is_help=True, help="Label cells in the browser: screening, a blinded read, consensus and search.")

Project = Annotated[Path, Argument(metavar="PROJECT", help="The project file.")]
Columns = Annotated[list[str] | None, Option("--column", metavar="ROLE=NAME", help="A table's column for a role.")]


@app.command()
def init(
    images: Annotated[Path, Argument(metavar="IMAGES.csv", help="An image table: image, and optional case and mpp.")],
    out: Annotated[Path, Option(help="The project file to make.")],
    readers: Annotated[str, Option(metavar="NAME,NAME", help="Two or more. The first one screens.")],
    classes: Annotated[
        str, Option(metavar="NAME,NAME", help="The class sought comes first.")
    ] = "mitosis,hard-negative",
    panel: Annotated[str, Option(metavar="NAME,NAME", help="Further readers, who settle the disputes.")] = "",
    protocol: Annotated[str, Option(help="blinded, or independent: everyone screens, as in TUPAC16.")] = "blinded",
    labels: Annotated[Path | None, Option(help="Start from these labels, in any format.")] = None,
    labels_as: Annotated[str, Option(help="The first reader's marks; cells for all to read; or settled.")] = "marks",
    passes: Annotated[int | None, Option(help="Screening passes. Default: 2, or 0 with --labels.")] = None,
    radius_px: Annotated[float | None, Option(help="Points this near can be one cell. Default: 25.")] = None,
    radius_um: Annotated[float | None, Option(help="The same in micrometres.")] = None,
    field_px: Annotated[int, Option(help="A field's width. Its height is three quarters of that.")] = 800,
    overlap_px: Annotated[int, Option(help="The least overlap of neighbouring fields.")] = 64,
    crop_px: Annotated[int, Option(help="The side of the picture of a cell.")] = 128,
    whole_images: Annotated[bool, Option("--whole-images", help="Screen bare glass too.")] = False,
    split: Annotated[str | None, Option(help="Keep only this split of the image table.")] = None,
    mpp: Annotated[float | None, Option(help="Micrometres per pixel, for every image.")] = None,
    seed: Annotated[int, Option(help="The seed of the reading orders.")] = 0,
    format: Format = None,
    renames: Renames = None,
    columns: Columns = None,
    offsets: Offsets = None,
    as_json: AsJson = False,
) -> None:
    """Make a project from an image table, readers and classes."""
    from histobench.review.create import init_review

    reading = Reading(format=format, map=renames, column=columns, offsets=offsets)
    if labels is None and reading != Reading():
        raise InputError("--format, --map, --column and --offsets go with --labels.")
    made = init_review(
        images,
        out,
        readers=names_in(readers),
        classes=names_in(classes),
        panel=names_in(panel),
        protocol=protocol,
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
    from histobench.review.status_tables import headline, tables

    result = review_status(project, unblind=unblind)
    if as_json:
        return print_json(result)
    print(headline(result), end="\n\n")
    for table in tables(result):
        print_table(table.header, table.rows, title=table.title)
    print_notes(result.notes)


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
    box_px: Annotated[float, Option(help="For coco and midog: the side of each point's square.")] = 50,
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
    print_notes(result.notes)
