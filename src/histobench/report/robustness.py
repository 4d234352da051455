"""The tables and the page of `robustness`."""

from histobench.errors import counted, value_text
from histobench.files.documents import write_json
from histobench.report import charts
from histobench.report.answers import Answer
from histobench.report.page import write_page
from histobench.report.table_formats import TextTable
from histobench.runs.robustness import METRICS, Robustness, RobustnessFolder
from histobench.stats.intervals import p_text

_LIMIT = (
    "The shifts are simulated, one at a time, and a site in the features need not be one that the model uses. Only "
    "patches from another laboratory show how it does there."
)


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def subject(found: Robustness) -> str:
    facts, patients = found.facts, f" from {counted(found.groups, 'patient')}" if found.groups else ""
    split = "out-of-fold " if facts["folds"] else "" if facts["split"] == "all" else f"{facts['split']} "
    return f"{facts['model']} was tested on {counted(found.n, f'{split}patch')}{patients} of {facts['data']}."


def site_table(found: Robustness) -> TextTable | None:
    accuracy, index, rows = found.site_accuracy, found.robustness_index, []
    if accuracy:
        level, from_label = value_text(accuracy.chance), value_text(found.site_accuracy_from_label)
        level += f", or {from_label} from the label" * (from_label != level)
        rows.append([f"Site recovered, of {len(found.sites)}: balanced accuracy", str(accuracy), level])
    if index:
        rows.append(["Robustness index", str(index), value_text(index.chance)])
    if found.auroc_within_sites:
        rows.append(["AUROC between patches of one site", str(found.auroc_within_sites), value_text(0.5)])
    return TextTable("Sites", ["Figure", "Value [95% interval]", "By chance"], rows) if rows else None


def shift_table(found: Robustness) -> TextTable:
    rows = [["None", *(cell for key in METRICS for cell in (value_text(found.unshifted[key].value), "", ""))]]
    for row in found.shifts:
        changes = [getattr(row, key) for key in METRICS]
        cells = [(value_text(one.value), str(one.change), p_text(one.p_value)) for one in changes]
        rows.append([_capital(row.description), *(cell for three in cells for cell in three)])
    header = ["Shift", *(name for metric in METRICS.values() for name in (_capital(metric), "Change", "Holm's p"))]
    return TextTable("Shifts", header, rows)


def _shift_chart(found: Robustness, key: str) -> charts.Chart | None:
    changes = {_capital(row.description): getattr(row, key) for row in found.shifts}
    if found.unshifted[key].value is None:
        return None
    return charts.interval_chart(
        f"change in {METRICS[key]}",
        f"The change in {METRICS[key]} from its unshifted {found.unshifted[key]:.3f}, with 95% intervals. A filled "
        "mark is a fall of 0.02 or more that holds after Holm's correction.",
        {name: one.change for name, one in changes.items()},
        f"Change in {METRICS[key]}",
        guide=0,
        muted=[name for name, one in changes.items() if not one.is_fall],
    )


def write_robustness_report(folder: RobustnessFolder, *, figure_files: bool = False) -> Robustness:
    """Write `metrics.json` and the page from the folder's tables, and return the figures."""
    found = folder.result()
    write_json(folder.metrics_file, {key: value for key, value in found.to_dict().items() if key != "report"})
    write_page(
        folder.report_file,
        "robustness.html",
        title=found.facts["run"],
        kind="Robustness",
        answer=Answer(subject(found), found.sentence, found.notes, found.facts["synthetic"], _LIMIT),
        facts={"Model": found.facts["model"], "Data": found.facts["data"]}
        | ({"Folds": found.facts["folds"]} if found.facts["folds"] else {"Split": found.facts["split"]}),
        figure_files=figure_files,
        found=found,
        sites=site_table(found),
        shifts=shift_table(found),
        charts=[_shift_chart(found, key) for key in METRICS],
    )
    return found
