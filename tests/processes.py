"""Real processes for the system tests: drivers, Ray nodes and servers, all on loopback."""

import contextlib
import csv
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from orchestrator.cluster.session import EVERYWHERE, LOOPBACK, PRIVATE

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PATIENCE_S = 600


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A command with its output in a file. It remembers its descendants, so that strays can be found."""

    def __init__(self, command, folder, env=None, cwd=None):
        self.log = folder / f"process-{time.monotonic_ns()}.log"
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
        with self.log.open("w") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                cwd=cwd or folder,
                start_new_session=True,
            )
        self.family = set()

    @property
    def output(self):
        return self.log.read_text()

    def descendants(self):
        with contextlib.suppress(psutil.Error):
            self.family.update(psutil.Process(self.popen.pid).children(recursive=True))
        return [process for process in self.family if alive(process)]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            assert self.popen.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.01)
        self.descendants()
        return found

    def wait(self, code=0):
        deadline = time.monotonic() + PATIENCE_S
        while self.popen.poll() is None:
            assert time.monotonic() < deadline, self.output
            self.descendants()
            time.sleep(0.3)
        assert self.popen.returncode == code, self.output
        return self.output

    def strays(self):
        deadline = time.monotonic() + 90
        while (left := self.descendants()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return [" ".join(process.cmdline())[:200] for process in left]

    def end(self):
        family = self.descendants()
        self.popen.kill()
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.popen.wait()


class RayNodes:
    """`ray start`, with a home folder of its own so that it asks no cloud metadata address."""

    def __init__(self, start, folder, env=None):
        self.start, self.port, self.dashboard = start, free_port(), free_port()
        (folder / "home").mkdir()
        (folder / "home/ray_bootstrap_config.yaml").write_text("{}")
        self.env = (
            EVERYWHERE
            | PRIVATE
            | LOOPBACK
            | {"HOME": str(folder / "home"), "RAY_AUTH_TOKEN": "a-token-for-the-tests"}
            | (env or {})
        )
        self.env["RAY_TMPDIR"] = tempfile.mkdtemp(
            dir="/tmp"
        )  # short, for sockets' paths; and no clash with a user's Ray
        self.client_env = self.env | {"RAY_ADDRESS": f"127.0.0.1:{self.port}"}

    def _node(self, address, *options, cwd=None, env=None, prefix=()):
        ports = ["--dashboard-agent-listen-port", free_port(), "--min-worker-port", 0, "--max-worker-port", 0]
        command = [
            *prefix,
            "ray",
            "start",
            "--block",
            "--node-ip-address",
            address,
            "--object-store-memory",
            100 << 20,
            *ports,
            *options,
        ]
        joins = {} if "--head" in options else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        node = self.start(command, env=self.env | joins | (env or {}), cwd=cwd)
        node.until(lambda: "--block" in node.output or "Ray runtime started" in node.output)
        return node

    def head(self, *options, dashboard=False, **how):
        web = ["--dashboard-port", self.dashboard] if dashboard else ["--include-dashboard=false"]
        return self._node(
            "127.0.0.1", "--head", "--port", self.port, "--ray-client-server-port", free_port(), *web, *options, **how
        )

    def node(self, *options, **how):
        return self._node("127.0.0.2", "--address", f"127.0.0.1:{self.port}", *options, **how)

    def job(self, command, *arguments, cwd=None):
        return self.start(
            ["ray", "job", command, "--address", f"http://127.0.0.1:{self.dashboard}", *arguments],
            env=self.env,
            cwd=cwd,
        )


def documented_study(folder, page="studies"):
    """The example of a page of the manual, as a file outside the checkout."""
    file = folder / "my_study.py"
    file.write_text(re.search(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)[1])
    return file


def cells(report):
    with (report / "cells.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def numbers(report):
    found = {
        (c["table"], c["row"], c["column"], c["metric"]): (c["value"], c["low"], c["high"])
        for c in cells(report)
        if c["low"]
    }
    assert found
    return found


def statuses(database):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return sorted(connection.execute("SELECT name, status FROM runs"))
