"""The time to a validation AUROC of 0.90 on the PatchCamelyon subset: one run of each side, whatever the rounds."""

from collections.abc import Iterator

import timm

from comparisons import champkit_side, our_side
from comparisons.harness import Options, Row
from comparisons.processes import in_new_process

AUROC, CAP_S = 0.9, 120


def compare(options: Options) -> Iterator[Row | str]:
    data = options.folder("pcam")
    timm.create_model("resnet18", pretrained=True)  # no side pays for the download
    sides = {
        "fast": (our_side.train_until, data, options.scratch, True),
        "ChampKit's settings": (champkit_side.train_until, data),
        "fast in float32": (our_side.train_until, data, options.scratch, False),
    }
    for name, side in sides.items():
        seconds, epochs, reached = in_new_process(*side, AUROC, CAP_S)
        outcome = "reached" if reached >= AUROC else f"did not reach (cap {CAP_S} s)"
        yield f"{name} {outcome} {AUROC:.2f}: {reached:.3f} after {seconds:.0f} s, {epochs:.2g} epochs"
