"""Run inside new network and process namespaces: a serial sweep, then the same on two Ray nodes, killing a worker."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ADDRESS = "127.0.0.1:6379"

interfaces = [name for _, name in socket.if_nameindex()]
assert os.getpid() == 1, "this must run in its own namespaces"
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
sweep = [sys.executable, "-m", "histobench", "sweep", "spec.yaml", "--out"]
subprocess.run([*sweep, "serial"], check=True)

with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:  # socket paths must be short
    start = [
        str(Path(sys.executable).with_name("ray")),
        "start",
        "--disable-usage-stats",
        "--num-cpus=1",
        "--num-gpus=0",
    ]
    start += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
    subprocess.run([*start, "--head", "--include-dashboard=false", f"--temp-dir={scratch}"], check=True)
    subprocess.run([*start, f"--address={ADDRESS}"], check=True)
    Path("armed").touch()
    driver, parents, killed = subprocess.Popen([*sweep, "ray", "--ray", ADDRESS]), set(), False
    while driver.poll() is None:
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cmdline").read_bytes().startswith(b"ray::_work"):
                    parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
                    if Path("/proc", parent, "comm").read_text().strip() == "raylet":  # and not a worker that forked
                        parents.add(parent)
            except OSError:
                continue
        if Path("stalled").exists() and not killed:
            os.kill(int(Path("stalled").read_text()), signal.SIGKILL)
            killed = True
        time.sleep(0.1)

Path("facts.json").write_text(json.dumps({"interfaces": interfaces, "nodes_used": len(parents), "killed": killed}))
sys.exit(driver.returncode)
