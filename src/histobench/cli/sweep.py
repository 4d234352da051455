"""`histobench sweep`, `report` and `demo`."""

import typer

app = typer.Typer()
