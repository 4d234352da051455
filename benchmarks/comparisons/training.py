"""Training steps of ResNet18 on the PatchCamelyon subset."""

from collections.abc import Iterator
from functools import partial

from comparisons import champkit_side, our_side
from comparisons.harness import Options, Row
from comparisons.processes import jobs_in_turn

TURN_S = 4


def compare(options: Options) -> Iterator[Row | str]:
    where = {"data": options.folder("pcam"), "scratch": options.scratch}
    ours = partial(our_side.train, **where)
    jobs = {
        "in memory": partial(our_side.step_on_one_batch, **where),
        "fast": ours,
        "float32": partial(ours, amp=False),
        "baseline": partial(champkit_side.train, data=where["data"]),
        "champkit-code": partial(ours, recipe="champkit-code"),
        "224 px": partial(ours, amp=False, img_size=224),
    }
    rates = jobs_in_turn(jobs, options.rounds, TURN_S)
    for work, name, against, goal in [
        ("fast, against ChampKit's settings", "fast", "baseline", 7),
        ("fast in float32, against the same", "float32", "baseline", 7),
        ("fast in float32 at 224 px, against the same", "224 px", "baseline", None),
        ("champkit-code, against the same (both float32)", "champkit-code", "baseline", 1.1),
        ("fast, against a batch in memory", "fast", "in memory", 0.9),
    ]:
        yield Row(work, "patches/s", rates[name], rates[against], goal)
