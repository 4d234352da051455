import pytest

from histobench import InputError
from histobench.files.atomic import replacing
from histobench.files.documents import read_json, read_yaml

LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 1\nlr: 2", "line 2.*lr is given twice"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a:\n\tb: 1", "line 2"),
        ("a:\xa01\nb: 2", "no-break spaces"),
        ("- a", "key: value"),
        ("", "key: value"),
        pytest.param(LAUGHS, "limit", id="aliases"),
        pytest.param("a: " + "[" * 3000, "nested too deeply", id="nesting"),
    ],
)
def test_bad_yaml(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "a.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"name": "Färbung"}', encoding=encoding)
    assert read_json(tmp_path / "a.json") == read_yaml(tmp_path / "a.json") == {"name": "Färbung"}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as scratch:
        scratch.write_text("ne")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]
