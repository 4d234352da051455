import doctest
import inspect

import pytest

import histobench

NAMES = ["compare_label_sets", "count_cells", "crop_cells", "find_consensus", "model_among_readers", "write_consensus"]


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_names_each_argument_and_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    function = getattr(histobench, name)
    assert [word for word in inspect.signature(function).parameters if f" {word}: " not in function.__doc__] == []
    (example,) = doctest.DocTestFinder().find(function)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
