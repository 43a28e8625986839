"""The process that is connected to Ray, on behalf of the driver.

When its node's raylet or object store goes, Ray ends the connected process at once, with no exception. So that
process is not the driver, which still has runs to close.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from ecgclip_core.allocator import collect_rarely
from ecgclip_core.errors import InputError
from orchestrator.cluster import datasets
from orchestrator.cluster.causes import ray_error
from orchestrator.cluster.remote import attempt
from orchestrator.cluster.session import Session, connect
from orchestrator.engine.folder import Folder
from orchestrator.engine.outcome import Outcome, StepError
from orchestrator.engine.progress import Reporter
from orchestrator.engine.step import Needs

if TYPE_CHECKING:
    from orchestrator.cluster.group import WorkerGroup
    from orchestrator.cluster.node_checks import Finding, Wanted
    from orchestrator.cluster.tuning import Tuning

MEMORY_SHARE = 0.95  # of a node's, for steps. A job that asked for all would wait for ever beside Tune's trials
KEPT_WORKER_BYTES = 2 << 30  # a worker that has used more exits after its task, to give the memory back
_importing = threading.Lock()  # Ray's libraries import each other in circles, which two threads can deadlock on


def working_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


class Gateway:
    """Each call comes on a thread of its own."""

    def __init__(self, code: list[str], scratch: Path, bookkeeping: Folder) -> None:
        self._session, self.bookkeeping = connect(code, scratch), bookkeeping
        import ray

        self._kept, self._exiting = (ray.remote(max_retries=0, max_calls=calls)(attempt) for calls in (0, 1))
        self._groups: dict[str, WorkerGroup] = {}
        self._tuning: Tuning | None = None

    def session(self) -> Session:
        return self._session

    def machines(self) -> list[Needs]:
        resources = [node["Resources"] for node in working_nodes()]
        return [
            Needs(1, int(r["CPU"]), int(r.get("GPU", 0)), int(MEMORY_SHARE * r.get("memory", 0))) for r in resources
        ]

    def run_task(self, name: str, message: bytes, granted: Needs) -> Outcome | StepError:
        import ray

        task = self._exiting if granted.gpus or granted.memory > KEPT_WORKER_BYTES else self._kept
        options = {"num_cpus": granted.cpus, "num_gpus": granted.gpus, "memory": granted.memory}
        return ray.get(task.options(name=name, **options).remote(message, "cuda" if granted.gpus else "cpu"))

    def run_dataset(self, blocks: list[Any], stages: bytes, granted: Needs, reporter: Reporter) -> Outcome:
        with _importing:
            import ray.data  # noqa: F401

        started, hardware, ends = time.perf_counter(), "", {block["row"][-1].as_py() for block in blocks}
        with contextlib.closing(reporter):
            for row in datasets.written(blocks, stages, granted.workers, granted.memory).iter_rows():
                ends, hardware = ends - {row["block_end"]}, row["hardware"]
                reporter.post({"share": 1 - len(ends) / len(blocks)})
        return Outcome({}, time.perf_counter() - started, hardware)

    def run_group(self, name: str, message: bytes, granted: Needs, together: bool) -> Outcome | StepError:
        """In the Ray Train run of that name, which is started if there is none."""
        with _importing:
            from orchestrator.cluster.group import WorkerGroup

        if name not in self._groups:
            self._groups[name] = WorkerGroup(name, granted, self.bookkeeping, together=together)
        return self._groups[name].run(message)

    def end_group(self, name: str) -> None:
        if group := self._groups.pop(name, None):
            group.end()

    def check_nodes(self, wanted: Wanted) -> list[Finding]:
        from orchestrator.cluster.node_checks import check_nodes

        return check_nodes(working_nodes(), wanted)

    def start_tuning(self, options: dict[str, Any]) -> None:
        with _importing:
            from orchestrator.cluster.tuning import Tuning

        self._tuning = Tuning(**options)

    def tuning_news(self) -> Any:
        assert self._tuning is not None
        return self._tuning.news()


def _portable(error: Exception) -> Exception:
    """The driver does not import Ray, so it cannot unpickle Ray's errors."""
    if isinstance(error, InputError | StepError):
        return error
    text = "".join(traceback.format_exception(error))
    if any(kind.__module__.startswith("ray.") for kind in type(error).__mro__):
        return datasets.step_error_in(text) or ray_error(text)
    return StepError(f"{type(error).__name__}: {error}", text)


def _leave(gateway: Gateway | None) -> None:
    """Threads may still wait on Ray, so Python's orderly exit would hang or crash."""
    threading.Timer(15, os._exit, [0]).start()
    if gateway and not gateway.session().private:
        import ray

        ray.shutdown()
    family = psutil.Process().children(recursive=True)
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.terminate() if process.name() == "srun" else process.kill()  # srun ends the other nodes first
    psutil.wait_procs([process for process in family if process.is_running() and process.ppid() == os.getpid()], 10)
    os._exit(0)


def serve(descriptor: int) -> None:
    """Until the driver closes the connection, or dies."""
    collect_rarely()
    connection, sending, gateway = Connection(descriptor), threading.Lock(), None
    os.set_inheritable(descriptor, False)

    def reply(number: int, value: Any, error: Exception | None) -> None:
        with sending, contextlib.suppress(OSError):
            connection.send((number, value, error and _portable(error)))

    def answer(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            reply(number, getattr(gateway, method)(*arguments), None)
        except Exception as error:
            reply(number, None, error)

    try:
        number, _, arguments = connection.recv()
        try:
            gateway = Gateway(*arguments)  # on the main thread, as Ray wants
        except Exception as error:
            reply(number, None, error)
            return
        # The driver decides what they mean. But a SIGTERM that comes here has also reached a private cluster.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit() if gateway.session().private else None)
        answer(number, "session", ())
        while True:
            threading.Thread(target=answer, args=connection.recv(), daemon=True).start()
    except (EOFError, OSError):
        pass
    finally:
        try:
            _leave(gateway)
        finally:
            os._exit(0)
