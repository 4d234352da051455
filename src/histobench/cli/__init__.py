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
from histobench.cli import cache, classify, data, detect, labels, review, robustness, slides, sweep
from histobench.cli.output import ALL_NOTES, unfolded
from histobench.errors import HistobenchError
from histobench.training.memory import owning_the_process

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(classify.app)
app.add_typer(robustness.app)
app.add_typer(sweep.app)
app.add_typer(slides.app)
app.add_typer(data.app, name="data")
app.add_typer(labels.app, name="labels")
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
    all_notes: Annotated[bool, typer.Option(ALL_NOTES, help="Fold no notes. It goes with any command.")] = False,
) -> None:
    """Is this histopathology model really better, and can the labels that say so be trusted?"""
    unfolded.set(all_notes)


def _with_shared_flags_first(words: list[str]) -> list[str]:
    """Move `--all-notes` to the front.

    Typer takes the program's own flags only before the command, and people add them at the end.
    """
    end = words.index("--") if "--" in words else len(words)
    return sorted(words[:end], key=lambda word: word != ALL_NOTES) + words[end:]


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
            app(_with_shared_flags_first(sys.argv[1:] if arguments is None else arguments), prog_name="histobench")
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
