"""An attempt at a step, on the store's side: its claim, its folders, and its commit or its log."""

from __future__ import annotations

import contextlib
import datetime
import json
import traceback
from dataclasses import dataclass
from pathlib import Path

from ecgclip_core.redaction import publishable, redacted
from orchestrator.engine.digests import digest
from orchestrator.engine.lease import Lease, title_of
from orchestrator.engine.outcome import Outcome, StepError
from orchestrator.engine.plan import STAMP, Node, Plan
from orchestrator.engine.progress import ORDER, PROGRESS
from orchestrator.engine.shipment import check_unchanged
from orchestrator.engine.step import Facts, Job, Needs
from orchestrator.engine.store import MANIFEST, STORE_FORMAT, Result


@dataclass
class Attempts:
    plan: Plan
    lease: Lease
    provenance: Facts
    checkpoint_s: float | None = None

    def begin(self, node: Node) -> Job | None:
        """None if another driver has made the result, which the node then holds, or is making it."""
        holder = self.lease.claim(node.id)
        self.plan.catch_up(node)
        node.elsewhere = title_of(holder) if holder and not node.result else ""
        if holder or node.result:
            self.lease.release(node.id)
            return None
        loaded = {path for path in node.step.loads() if isinstance(path, Path)}
        given = {path: one for source in _lineage(node) for path, one in source.paths.items() if path in loaded}
        check_unchanged(given | node.paths | node.their_files(), self.plan.checksums)
        store, stamps = self.plan.store, {"stamp": node.stamp, "inputs": node.input_stamps}
        work, unfinished = store.work / node.id, store.unfinished_attempts(node.id)
        is_resumed = work.read_json(STAMP) == stamps
        if not self.lease.holds(node.id):  # then what was just listed may be another driver's
            return None
        if not is_resumed:  # checkpoints that were made from other inputs
            store.work.delete(node.id)
            work.write_json(STAMP, stamps)
            node.progress = {}
        if unfinished:  # the workers of a driver that is paused may still be at it
            work.write_json(ORDER, {(store.results / node.id / name).inside: "cancel" for name in unfinished})
        for name in unfinished:
            with contextlib.suppress(OSError):
                (store.results / node.id).delete(name)
        work.drop_partial_files()
        sources = zip(node.step.inputs(), node.inputs, strict=True)
        results = {step: source.result for step, source in sources if source.result}
        return Job(
            node.step,
            results,
            store.new_attempt(node.id),
            work,
            checkpoint_s=self.checkpoint_s,
            identity=node.identity,
            shipment=self.plan.shipment(node),
            has_user_code=bool(node.theirs),
        )

    def commit(self, node: Node, job: Job, granted: Needs, outcome: Outcome) -> bool:
        """False if the claim has gone to another driver."""
        check_unchanged(node.their_files(), self.plan.checksums)
        store, (pace, amount) = self.plan.store, node.step.pace()
        manifest = {
            "format": STORE_FORMAT,
            "id": node.id,
            "attempt": job.output.inside.rpartition("/")[2],
            "replaced": store.finished_attempts(node.id),  # another driver may still be reading them
            "files": job.output.sizes(),
            "label": redacted(node.step.label),
            "stamp": node.stamp,
            "input_stamps": node.input_stamps,
            "identity": node.identity | {"settings": publishable(node.identity["settings"])},
            "facts": outcome.facts,
            "finished": datetime.datetime.now(datetime.UTC).isoformat(),
            "seconds": outcome.facts.get("seconds", outcome.seconds),  # a resumed step knows its earlier time
            "hardware": outcome.hardware,
            "resources": vars(granted),
            "pace": {"key": digest(pace)[:12], "amount": amount},
            "provenance": self.provenance | {"versions": self.provenance.get("versions", {}) | outcome.versions},
        }
        if not self.lease.publish(node.id, store.results / node.id, MANIFEST, json.dumps(manifest).encode()):
            return False
        node.result = Result(job.output, manifest)
        with contextlib.suppress(OSError):  # NFS refuses while a worker still has a checkpoint open
            store.work.delete(node.id)
        self.lease.release(node.id)
        return True

    def abandon(self, node: Node, job: Job | None, *, with_checkpoints: bool = False) -> None:
        with contextlib.suppress(OSError):
            if job:  # the partial output may be what filled the disk
                (self.plan.store.results / node.id).delete(job.output.inside.rpartition("/")[2])
            names = set(job.work.names()) - {STAMP, PROGRESS} if job and with_checkpoints else ()
            for name in names if names and self.lease.holds(node.id) else ():
                (self.plan.store.work / node.id).delete(name)
        self.lease.release(node.id)

    def log(self, node: Node, error: BaseException) -> str:
        """Returns the cause."""
        cause, trace = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
        if isinstance(error, StepError):
            cause, trace = error.cause, error.trace
        with contextlib.suppress(OSError):
            (self.plan.store.root / "logs").write(
                f"{node.id}.log", redacted(f"{node.name}\n{cause}\n\n{trace}").encode()
            )
        return cause


def _lineage(node: Node) -> list[Node]:
    return [node, *(one for source in node.inputs for one in _lineage(source))]
