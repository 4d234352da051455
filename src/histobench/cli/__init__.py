"""The `histobench` command. Each command parses its options, calls one function and prints the result.

Commands import what they need when they run, so that `--help` is quick and never loads PyTorch.
"""

import atexit
import gc
import logging
import sys
import warnings
from typing import Annotated

import typer

from histobench._version import __version__
from histobench.cli import cache, classify, data, detect, detector, labels, review, slides, sweep
from histobench.errors import HistobenchError
from histobench.training.memory import owning_the_process

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(classify.app)
app.add_typer(sweep.app)
app.add_typer(slides.app)
app.add_typer(data.app, name="data")
app.add_typer(labels.app, name="labels")
detect.app.add_typer(detector.app)
app.add_typer(detect.app, name="detect")
app.add_typer(review.app, name="review")
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"histobench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Is this histopathology model really better, and can the labels that say so be trusted?"""


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("histobench")
    log.handlers = [_Stderr()]
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # of damaged and huge images, which get a message of our own
    logging.getLogger("tifffile").disabled = True  # likewise
    atexit.register(gc.freeze)  # or leaving takes seconds, to collect what PyTorch's modules hold
    try:
        with owning_the_process():
            app(arguments, prog_name="histobench")
    except HistobenchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except MemoryError:
        print("error: Out of memory. Work on fewer images or points at once, or where there is more.", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        print(f"error: {error.strerror or error}{where}", file=sys.stderr)
        unusable_path = FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError
        sys.exit(2 if isinstance(error, unusable_path | PermissionError) else 1)
