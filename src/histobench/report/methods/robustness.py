"""The methods of a robustness report."""

from histobench.errors import counted
from histobench.report.answers import quoted
from histobench.report.methods.citations import cite
from histobench.report.methods.classifiers import SYNTHETIC
from histobench.report.methods.records import every, file_name, intervals, software
from histobench.runs.robustness import Robustness


def of_robustness(found: Robustness) -> list[str]:
    facts, unit = found.facts, "group" if found.groups else "patch"
    split = "" if facts["split"] == "all" or facts["folds"] else f"the {facts['split']} split of "
    groups = f" from {counted(found.groups, 'group')} (patients or slides)" if found.groups else ""
    tested = any(row.auroc.p_value is not None for row in found.shifts)
    return [
        f"The model {quoted(facts['model'])} of the run {quoted(facts['run'])} was tested, with no further training, "
        f"on {counted(found.n, 'patch')}{groups} of {split}{file_name(facts['data'])}.",
        f"They were drawn from {facts['drawn_from'] or 0:,}, evenly from the classes."
        * ((facts["drawn_from"] or 0) > found.n),
        f"The run was cross-validated in {facts['folds']} folds, and each patch was predicted by the model that did "
        "not see its fold." * bool(facts["folds"]),
        SYNTHETIC * facts["synthetic"],
        f"Each patch was predicted as it was, and with each of these: {every(r.description for r in found.shifts)}.",
        "Changes in AUROC and in balanced accuracy were paired with the unshifted patches.",
        f"They were tested with Holm's correction{cite('holm')} for all shifts and both figures." * tested,
        f"A logistic regression, cross-validated by {unit}, was fitted to tell {len(found.sites)} sites apart "
        f"from the model's features of {counted(found.site_patches, 'patch')}." * bool(found.site_accuracy),
        f"The robustness index{cite('robustness')} counts a patch's nearest neighbours that are of the "
        "same class and another site, as a share of those together with the ones of the same site and another class."
        * bool(found.robustness_index),
        intervals(found.groups or found.n, unit),
        *software([]),
    ]
