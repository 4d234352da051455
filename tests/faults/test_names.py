"""Names that a browser or a spreadsheet would run."""

import csv

from histobench import score


def test_names_stay_text_in_every_file_of_a_sweep(cli, as_flags, write_patches, tiny, tmp_path):
    classes = ["<b>x", "=1+1"]
    data = write_patches(tmp_path / "=<b>data", classes=classes)
    for file in list(data.rglob("*.png")):
        file.rename(file.with_name(f"@<b>{file.name}"))
    (tmp_path / "spec.yaml").write_text("datasets: ['=<b>data']\nmodels: [{name: '+<b>m'}]\nepochs: 1\nlr: 1.0e-9\n")
    settings = tiny | {"group_pattern": r"(@<b>P\w+)_"}
    outcome = cli("sweep", tmp_path / "spec.yaml", "--out", tmp_path / "out", *as_flags(settings))
    assert outcome.status == 0 and "+<b>m" in outcome.out
    pages, tables = (list((tmp_path / "out").rglob(pattern)) for pattern in ("*.html", "*.csv"))
    assert len(pages) == 2 and len(tables) >= 6
    for page in pages:
        assert "&lt;b&gt;" in page.read_text() and not any(f"<b>{name}" in page.read_text() for name in "xmdP")
    for table in tables:
        cells = [cell for row in csv.reader(table.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    (predictions,) = (tmp_path / "out").rglob("test.csv")
    assert list(score(predictions).per_class) == classes
