"""The input pipeline alone on one core: from the PatchCamelyon subset to augmented, normalised batches."""

from collections.abc import Iterator
from functools import partial

from comparisons import champkit_side, our_side
from comparisons.harness import Options, Row
from comparisons.processes import jobs_in_turn

TURN_S = 2


def compare(options: Options) -> Iterator[Row | str]:
    data = options.folder("pcam")
    jobs = {
        "ours": partial(our_side.load_on_one_core, data=data, scratch=options.scratch),
        "baseline": partial(champkit_side.load_on_one_core, data=data),
    }
    yield Row("Input pipeline of fast, one core", "patches/s", **jobs_in_turn(jobs, options.rounds, TURN_S), goal=10)
