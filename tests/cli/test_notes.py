from histobench.files.documents import read_yaml, write_yaml
from histobench.notes import Alert, Remark, about, fold


def test_warnings_are_never_folded_and_alerts_come_first():
    notes = about("f", [Remark("a"), "b", Remark("c"), Alert("d"), "b", Alert("e")])
    assert fold(notes) == (["f: d", "f: e", "f: b"], ["f: a", "f: c"])


def test_one_note_always_shows_and_a_single_one_is_not_folded():
    assert fold(map(Remark, "abc")) == (["a"], ["b", "c"])
    assert fold(["a", Remark("b")]) == (["a", "b"], [])
    assert fold([]) == ([], [])


def test_notes_are_stored_as_text(tmp_path):
    write_yaml(tmp_path / "a.yaml", {"notes": [Alert("a")]})
    assert read_yaml(tmp_path / "a.yaml") == {"notes": ["a"]}


def test_a_command_folds_its_remarks_unless_asked(cli, tmp_path):
    (tmp_path / "votes.csv").write_text("path,patient,Ann,Bo\n1.png,p,a,a\n2.png,q,b,b\n")
    command = ["labels", "agreement", tmp_path / "votes.csv", "--map", "c=d"]

    def notes(*words):
        lines = cli(*words).out.splitlines()
        return [line.removeprefix("note: ") for line in lines if line.startswith(("note: ", "("))]

    every = cli(*command, "--json").json["notes"]
    assert sorted(notes(*command, "--all-notes")) == sorted(notes("--all-notes", *command)) == sorted(every)
    first, second, folded = notes(*command)
    assert "has no effect" in first and second.startswith("No intervals") and folded.startswith("(2 more notes")
