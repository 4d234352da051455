import runpy
import subprocess
import sys

import pytest

import histobench


def test_help_score_and_compare_never_import_pytorch(tmp_path):
    (tmp_path / "p.csv").write_text("id,label,prob_a,prob_b\nx,a,0.9,0.1\ny,b,0.2,0.8\n")
    script = """
import sys
from histobench.cli import main
for command in ("--help", "score p.csv", "compare p.csv p.csv", "data list"):
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stderr == b""


@pytest.mark.parametrize("name", histobench.__all__)
def test_every_public_name_exists_and_is_in_the_manual(name, request):
    assert getattr(histobench, name)
    assert f"`{name}" in (request.config.rootpath / "docs" / "reference" / "python.md").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "train absent --out run",
        "train pcam --out run",
        "train absent --out run --set lr",
        "train absent --out run --recipe slow",
        "evaluate absent",
        "score absent.csv",
        "report absent",
        "sweep absent.yaml --out run",
        "sweep champkit",
        "data prepare pcan",
        "demo --data absent",
        "predict absent absent.svs --out maps",
        "export absent --to onnx --out model",
        "detect predict absent absent.svs --out found",
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*command.split())
    assert (outcome.status, outcome.out, list(tmp_path.iterdir())) == (2, "", [])
    assert outcome.err.startswith("error: ") and outcome.err.count("\n") == 1


def test_the_command_reference_is_current(request):
    writer = runpy.run_path(request.config.rootpath / "docs" / "write_commands.py")
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"](), "run python docs/write_commands.py"
