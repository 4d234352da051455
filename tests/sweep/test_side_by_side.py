import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from histobench.runs.folder import RunFolder, failure_file, state_of
from histobench.sweep import jobs


def test_a_second_sweep_waits_for_a_run_that_the_first_has_in_hand(tmp_path, monkeypatch, caplog, wait_for):
    begun, may_end, folder = threading.Event(), threading.Event(), tmp_path / "run"

    def run(config, data, path):
        with RunFolder(path).locked():
            begun.set()
            may_end.wait()
            RunFolder(path).mark_finished()

    caplog.set_level("INFO", "histobench")
    monkeypatch.setitem(jobs._KINDS, "classifier", (dict, None, run))
    job, data = jobs.Job("a run", "classifier", {}, str(folder), "data"), SimpleNamespace(fingerprint="data")
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(jobs.carry_out, job, data)
        begun.wait()
        second = pool.submit(jobs.carry_out, job, data)
        wait_for(lambda: second.done() or "Waiting for it" in caplog.text)
        may_end.set()
        first.result(), second.result()
    assert state_of(folder) == ("finished", None) and not failure_file(folder).exists()


def test_a_run_ends_with_its_sweep_and_no_thread_reads_its_stdin():
    """A library that touched stdin while a thread was reading it would hang on Windows."""
    code = (
        "import os, time; from histobench.workers.processes import end_with_the_command; end_with_the_command();"
        "print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"True"
        process.stdin.close()
        assert process.wait() == 1
