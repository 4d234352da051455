import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from histobench.inference.raw import RawOutputs


def network(corners, asked):
    """A square at x, y gives x % 3 rows, each of x, y and its number."""

    def run(new):
        asked.extend(map(tuple, corners[new].tolist()))
        rows = [(x, y, n) for x, y in corners[new] for n in range(x % 3)]
        return corners[new, 0] % 3, np.array(rows, float).reshape(-1, 3)

    return run


@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, 2**20])), unique=True), max_size=4))
def test_any_squares_get_their_own_rows_and_none_is_run_twice(tmp_path_factory, requests):
    raw, asked = RawOutputs(tmp_path_factory.mktemp("raw") / "a.npz", "state"), []
    for request in requests:
        corners = np.array(request, np.int64).reshape(-1, 2)
        expected = network(corners, [])(np.ones(len(corners), bool))
        assert all(map(np.array_equal, raw.of(corners, network(corners, asked)), expected))
    assert sorted(asked) == sorted({corner for request in requests for corner in request})


def test_outputs_of_another_slide_a_higher_floor_or_a_damaged_file_are_not_used(tmp_path):
    file, corners, asked = tmp_path / "a.npz", np.array([[1, 0]]), []
    for state, floor, runs in [("a", 0.1, 1), ("a", 0.2, 1), ("a", 0, 2), ("b", 0, 3)]:
        RawOutputs(file, state).of(corners, network(corners, asked), floor)
        assert len(asked) == runs
    for runs, content in enumerate([file.read_bytes()[:200], b"", b"\x80\x04."], 4):
        file.write_bytes(content)
        RawOutputs(file, "b").of(corners, network(corners, asked))
        assert len(asked) == runs
