"""Write what a paper needs beside the figures: `methods.md`, and the main tables as LaTeX."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from histobench.files.atomic import write_text
from histobench.report import label_tables
from histobench.report.methods import classifiers, detectors
from histobench.report.methods.citations import references
from histobench.report.methods.robustness import of_robustness
from histobench.report.robustness import shift_table, site_table
from histobench.report.run_parts import title_of
from histobench.report.table_formats import TextTable, as_markdown, latex_file
from histobench.runs.classifier import RunResult
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder
from histobench.runs.robustness import Robustness
from histobench.runs.scoring import Scores

_TO_ADD = (
    "Every statement above comes from this folder's records. They do not hold where the tissue came from, who labelled "
    "it, or the ethical approval: add those, and the papers on your data and on any model that is not cited. A run's "
    "config.yaml has all of its settings."
)


def write_methods(root: Path, sentences: Iterable[str]) -> None:
    paragraph = " ".join(filter(None, sentences))
    cited = "".join(f"- {as_markdown(work)}\n" for work in references(paragraph))
    parts = ["# Methods\n", f"{as_markdown(paragraph)}\n", *["## References\n", cited] * bool(cited)]
    write_text(root / "methods.md", "\n".join([*parts, "## Before you use it\n", f"{_TO_ADD}\n"]))


def write_latex(root: Path, name: str, tables: Iterable[TextTable], unit: str) -> None:
    """`name` begins each caption and label, so that the tables of several runs can stand in one paper."""
    named = [replace(table, title=f"{name}: {table.title}") for table in tables]
    write_text(root / "tables.tex", latex_file(named, f"In brackets are 95% intervals over {unit}."))


def _scores_table(title: str, first: str, parts: Mapping[str, Scores]) -> TextTable:
    """Return a row for each split or fold."""
    main = ("AUROC", "F1", "Balanced accuracy", "Patient-level AUROC")
    names = [name for name in main if all(name in scores.estimates() for scores in parts.values())]
    rows = [[part, f"{s.n:,}", *(str(s.estimates()[name]) for name in names)] for part, s in parts.items()]
    binary = all(scores.positive is not None for scores in parts.values())
    return TextTable(title, [first, "Patches", *names], rows, ["F1 and balanced accuracy are at 0.5."] * binary)


def _classifier_tables(result: RunResult) -> list[TextTable]:
    splits = {"out of fold": result.scores["test"]} if result.folds else result.scores
    tables = [_scores_table("Scores", "Split", splits)]
    tables += [_scores_table("Scores of each fold", "Fold", result.folds)] if result.folds else []
    if point := result.operating_point:
        figures = point.estimates()
        row = ["out of fold" if result.folds else result.main_split, *map(str, figures.values())]
        tables.append(TextTable("At the operating point", ["Split", *figures], [row], [f"At {point.summary()}."]))
    return tables


def write_for_paper(result: RunResult | DetectorResult | Robustness) -> None:
    """Write `methods.md` and `tables.tex` of one run, evaluation or robustness report."""
    if isinstance(result, Robustness):
        write_methods(result.report.parent, of_robustness(result))
        tables = filter(None, [site_table(result), shift_table(result)])
        return write_latex(result.report.parent, result.facts["run"], tables, "groups" if result.groups else "patches")
    run = RunFolder(result.path)
    name = run.record()["imported"]["name"] if "imported" in run.record() else title_of(run.path)
    if isinstance(result, DetectorResult):
        write_methods(run.path, detectors.of_run(run))
        write_latex(
            run.path, name, label_tables.score_sections(result.scores[result.main_split], in_full=True), "cases"
        )
    else:
        write_methods(run.path, classifiers.of_run(run))
        noun = classifiers.group_noun(run)
        write_latex(run.path, name, _classifier_tables(result), "patches" if noun == "patch" else f"{noun}s")
