"""Calls from the driver to its gateway process."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

from orchestrator.cluster.quiet import Log
from orchestrator.engine.outcome import ClusterLostError

# Ray would put the script's folder and the working directory first on its workers' path, and so before the snapshot.
_START = (
    "import json, os, sys; sys.path[:], folder, descriptor = json.loads(sys.argv[1]); os.chdir(folder); "
    "from orchestrator.cluster.gateway import serve; serve(descriptor)"
)


class Link:
    def __init__(self, log: Log, folder: str) -> None:
        """The gateway works in `folder`."""
        self._socket, theirs = socket.socketpair()
        with theirs:
            start = json.dumps([list(map(os.path.abspath, sys.path)), folder, theirs.fileno()])
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, start],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        self._connection, self._log = Connection(self._socket.dup().detach()), log
        self._numbers, self._lock, self._sending = itertools.count(), threading.Lock(), threading.Lock()
        self._awaited: dict[int, Future[Any]] = {}
        self._lost = False
        for work in (self._receive, lambda: log.writelines(self._process.stdout or ())):
            threading.Thread(target=work, daemon=True).start()

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._lost:
                future.set_exception(self._loss())
                return future
            self._awaited[number := next(self._numbers)] = future
        with self._sending, contextlib.suppress(OSError):  # then `_receive` fails the future
            self._connection.send((number, method, arguments))
        return future

    def _loss(self) -> ClusterLostError:
        return ClusterLostError(f"its connection to Ray has ended ({self._log.path} may say why)")

    def _receive(self) -> None:
        try:
            while True:
                number, value, error = self._connection.recv()
                future = self._awaited.pop(number)
                future.set_exception(error) if error else future.set_result(value)
        except (EOFError, OSError):
            pass
        finally:
            with self._lock:
                self._lost = True
            for future in self._awaited.values():
                future.set_exception(self._loss())

    def close(self) -> None:
        with contextlib.suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
