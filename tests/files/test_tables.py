import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histobench.errors import InputError
from histobench.files.tables import read_headerless, read_table, write_table

CLEAN = "image,x,score\nMüller,1540.5,0.25\n007,-3,1\n"


@pytest.fixture
def table_of(tmp_path):
    def read(content, required=("image", "x")):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, required)

    return read


SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'image,x,score\nMüller,"1540,5","0,25"\n007,-3,1\n',
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Mitoses; second reading,,\n,,\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,\n\n"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("image,x,score", "Image,X,SCORE"),
    "R's row names": '"","image","x","score"\n"1","Müller",1540.5,0.25\n"2","007",-3,1\n',
    "joined files": CLEAN.replace("007", "image,x,score\n007"),
    "percent and minus sign": "image,x,score\nMüller,1.5405E+03,25%\n007,\N{MINUS SIGN}3,100 %\n",
    "thousands by comma": CLEAN.replace("1540.5", '"1,540.5"'),
    "thousands by point": "image;x;score\nMüller;1.540,5;0,25\n007;-3;1\n",
    "thousands by space": "image;x;score\nMüller;1\N{NO-BREAK SPACE}540,5;0,25\n007;-3;1\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_table_reads_as_the_clean_one(table_of, how):
    table = table_of(SAVED[how])
    assert table.text("image").tolist() == ["Müller", "007"]
    assert table.numbers("x").tolist() == [1540.5, -3]
    assert table.numbers("score").tolist() == [0.25, 1]


@pytest.mark.parametrize("name", ["€", "é€", "µm", "肿瘤", "Сопо", "NA", "1e5", "null"])
def test_a_name_stays_as_written(table_of, name):
    assert table_of(f"image,x\n{name},1\n").text("image").tolist() == [name]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no header row with the columns image, x. It is empty"),
        ("a,b\n1,2\n", "It starts with: a,b"),
        ("image,x\na,1\n\nb,NaN\n", "line 4: x is 'NaN', not a finite number"),
        ("image,x\na,1e999\n", "line 2: x is '1e999'"),
        ("image,x\na,NA\n", "line 2: x is 'NA'"),
        ("image,x\na,1_000\n", "line 2: x is '1_000'"),
        ("image,x\na,12 34\n", "line 2: x is '12 34'"),
        ("image,x\na,1\nb\n", "line 3: x is empty"),
        ("image,x\na,1,5\n", "line 2: 3 cells, where 2 are expected"),
        ('image,x\na,"1,540"\nb,12\n', "line 2: x is '1,540', where the mark could separate thousands"),
        ("image;x\na;1.540\n", "could separate thousands or decimals"),
        ("image;x\na;1,5\nb;2.5\n", "could separate thousands or decimals"),
        ('image,x\n"a,1\nb,2\nc,3\n', "line 2: a quotation mark is never closed"),
        ("image,x,x\na,1,2\n", "more than one column named x"),
        ("image,x\na,1\nb,2\nTotal,3\n", "line 4: the row Total holds totals"),
        (b"PK\x03\x04\x00\x00\x81\x8d", "is not a text file"),
    ],
)
def test_a_bad_table_is_named_with_its_line(table_of, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        table_of(content).numbers("x")


def test_an_optional_number_may_be_empty_or_rs_na(table_of):
    values = table_of("image,x\na,\nb,NA\nc,2\n").numbers("x", allow_empty=True)
    np.testing.assert_array_equal(values, [np.nan, np.nan, 2])


@pytest.mark.parametrize("text", ["70,1782.5 \n", "70;1782,5\r\n\r\n", "70\t1782.5", "sep=,\n70,1782.5,,\n"])
def test_a_table_without_a_header(tmp_path, text):
    (tmp_path / "01.csv").write_text(text)
    table = read_headerless(tmp_path / "01.csv", ["y", "x", "score"])
    assert (table.numbers("y").tolist(), table.numbers("x").tolist()) == ([70], [1782.5])


names = st.text("a1 '\",;=+-@é\t|", min_size=1, max_size=6).filter(lambda name: name == name.strip())


@given(st.lists(st.tuples(names, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=5))
def test_writing_and_reading_keeps_every_name_and_digit(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(path, pd.DataFrame(rows, columns=["image", "x"]))
    table = read_table(path, ["image", "x"])
    assert list(zip(table.text("image"), table.numbers("x"), strict=True)) == rows


def test_a_spreadsheet_does_not_run_a_name(tmp_path):
    write_table(tmp_path / "t.csv", pd.DataFrame({"=name": ["=1+1", "@a", "-5"], "x": [-1, 2, 3]}))
    assert (tmp_path / "t.csv").read_text() == "'=name,x\n'=1+1,-1\n'@a,2\n-5,3\n"


def test_an_empty_file_is_read_without_a_word(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("logging.root.handlers", [])
    (tmp_path / "01.csv").touch()
    assert (len(read_headerless(tmp_path / "01.csv", ["y", "x"])), capsys.readouterr().err) == (0, "")
