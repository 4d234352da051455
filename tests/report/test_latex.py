"""LaTeX tables, compiled with a real engine."""

import re
import shutil
import subprocess

import pytest

from histobench import write_report
from histobench.notes import Remark
from histobench.report.latex import as_latex
from histobench.report.table_formats import TextTable, latex_file

NAMES = ["β-catenin ≥ 10% & Ki_67", r"[x] *a* #1 $2$ ~^ \input{x} a--b", "Müller Łódź µm² “q” «ą»", "病理"]


def compiled(folder, latex, preamble=""):
    """Return the log of pdfLaTeX on a document that holds `latex`, and the labels that it defines."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    packages = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}{preamble}"
    (folder / "paper.tex").write_text(f"{packages}\\begin{{document}}\\listoftables\n{latex}\n\\end{{document}}\n")
    for _ in range(2):  # the second pass reads the captions back
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    labels = re.findall(r"\\newlabel\{(.+?)\}", (folder / "paper.aux").read_text())
    return (folder / "paper.log").read_text(errors="replace"), labels


@pytest.mark.parametrize("preamble", [r"\usepackage{lmodern}", r"\usepackage[T1]{fontenc}\usepackage{lmodern}"])
def test_any_name_compiles_in_a_caption_a_header_a_cell_and_a_note(tmp_path, preamble):
    ranges = (0x20, 0x180), (0x391, 0x3CF), (0x2000, 0x20B0), (0x2190, 0x2270)
    every = [[" ".join(map(chr, range(start, start + 16)))] for r in ranges for start in range(*r, 16)]
    tables = [TextTable(name, [name, "AUROC"], [[name, "0.8 [0.7, 0.9]"]] * 2, [name]) for name in NAMES * 2]
    log, labels = compiled(tmp_path, latex_file([*tables, TextTable("All", ["a"], every)], "95% intervals."), preamble)
    assert len(set(labels)) == len(labels) == 8 + 2 and "tab:catenin-10-ki-67" in labels
    assert not re.findall("Missing character|Overfull|Float too large|multiply.defined", log)


def test_the_tables_of_a_leaderboard_and_of_a_run_compile(tmp_path, classifier, without_pages):
    table = classifier.predictions().replace({"tumour": NAMES[0]}).rename(columns={"prob_tumour": f"prob_{NAMES[0]}"})
    table.attrs.clear()
    write_report(dict.fromkeys(NAMES, table), out=tmp_path / "board")
    write_report(table, out=tmp_path / "one")
    log, labels = compiled(tmp_path, r"\input{board/leaderboard} \input{one/tables}", r"\usepackage{lmodern}")
    assert labels[:2] == ["tab:predictions-test-split", "tab:predictions-against-the-best-auroc"]
    assert labels[-1] == "tab:table-1-scores"
    assert "Overfull" not in log and as_latex(NAMES[0]) in (tmp_path / "board/leaderboard.tex").read_text()


def test_signs_become_the_commands_that_print_them():
    assert as_latex(NAMES[0]) == r"\ensuremath{\beta}-catenin \ensuremath{\geq} 10\% \& Ki\_67"
    assert as_latex("é 病") == r"\'{e} {[}U+75C5{]}"


def test_a_wide_table_is_continued_with_the_columns_that_name_its_rows_and_only_weighty_notes():
    header, cells = ["Model", "Fold", *"abcdef"], [f"0.{n}00 [0.000, 1.000]" for n in range(6)]
    notes = ["Only 9 patients.", Remark("A remark."), "--by site shows more, or use --column."]
    latex = latex_file([TextTable("Wide", header, [["m", fold, *cells] for fold in "12"], notes)], "")
    assert re.findall(r"Model & .*\w", latex) == ["Model & Fold & a & b & c & d", "Model & Fold & e & f"]
    assert "Wide (continued)" in latex and latex.count("Only 9") == 1 and "remark" not in latex and "site" not in latex
