"""The engine, on steps that know nothing of ECGs."""

import errno
import random
import shutil
import threading
import time
from dataclasses import dataclass

import pytest

from orchestrator.cluster.remote import step_error, what_is_hidden
from orchestrator.engine import scheduler
from orchestrator.engine.garbage import garbage
from orchestrator.engine.journal import write_journal
from orchestrator.engine.lease import LAPSE_S, Lease, holders
from orchestrator.engine.plan import Plan
from orchestrator.engine.redaction import redacted
from orchestrator.engine.scheduler import LostWorkerError, Outcome
from orchestrator.engine.step import Needs, Step
from orchestrator.engine.store import Store
from tests.studies import InProcess, finish


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Step):
    kind = "add"
    number: float
    terms: tuple = ()
    gpus: int = 0

    def run(self, job):
        if self.number == 28:
            raise OSError(errno.ENOSPC, "No space left on device")
        total = 1 / self.number + sum(job.results[term].files.read_json("total.json") for term in self.terms)
        job.output.write_json("total.json", total)
        return {"total": total}

    def needs(self):
        return Needs(2, 1, 1) if self.gpus else Needs()


@dataclass(frozen=True, eq=False, kw_only=True)
class Unrepeatable(Add):
    repeatable = False


def chain(first=1, kind=Add):
    return Add(
        label="last", number=4, terms=(kind(label="middle", number=2, terms=(Add(label="first", number=first),)),)
    )


def ran(folder, *targets, cluster=None, **options):
    plan = Plan(Store(folder), **options)
    nodes = plan.to_run(targets)
    finish(plan.store, nodes, cluster)
    return plan, [node.step.label for node in nodes]


def test_equal_steps_run_once_and_a_second_run_computes_nothing(tmp_path):
    plan, labels = ran(tmp_path / "a", chain(), chain())
    assert labels == ["first", "middle", "last"]
    assert plan.node(chain()).result.facts == {"total": 1.75}
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert ran(tmp_path / "b", chain())[1] == []


def test_forcing_a_step_reruns_what_follows_even_after_an_interruption(tmp_path):
    ran(tmp_path, chain())
    assert ran(tmp_path, chain().terms[0], force=["*middle"])[1] == ["middle"]
    assert ran(tmp_path, chain())[1] == ["last"]


@pytest.mark.parametrize(("kind", "expected"), [(Add, ["middle"]), (Unrepeatable, ["middle", "last"])])
def test_a_truncated_result_is_made_again_and_so_is_what_may_now_differ(tmp_path, kind, expected):
    last = chain(kind=kind)
    plan, _ = ran(tmp_path, last)
    plan.node(last.terms[0]).result.files.write("total.json", b"1")
    assert ran(tmp_path, last.terms[0], last)[1] == expected


def test_a_failure_blocks_only_what_needs_it(tmp_path):
    broken, full, sound = chain(first=0), Add(label="full", number=28), chain(first=5)
    plan, _ = ran(tmp_path, broken, full, sound)
    failed = plan.node(broken.terms[0].terms[0])
    assert [plan.node(step).state for step in (broken, sound)] == ["blocked", "done"]
    assert (failed.cause, plan.node(broken).cause) == ("ZeroDivisionError: division by zero", "add first failed")
    assert "1 / self.number" in (tmp_path / "logs" / f"{failed.id}.log").read_text()
    assert "disk is full" in plan.node(full).cause


@pytest.mark.parametrize(("losses", "state"), [(scheduler.ATTEMPTS - 1, "done"), (scheduler.ATTEMPTS, "failed")])
def test_lost_workers_are_retried_but_not_for_ever(tmp_path, losses, state):
    class Flaky(InProcess):
        left = losses

        def execute(self, job):
            self.left -= 1
            if self.left >= 0:
                raise LostWorkerError
            return super().execute(job)

    step = Add(label="one", number=1)
    assert ran(tmp_path, step, cluster=Flaky())[0].node(step).state == state


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_fill_the_cluster_and_never_exceed_it(tmp_path, seed):
    lock, used, peaks, generator = threading.Lock(), [0, 0], [], random.Random(seed)

    class Counting(InProcess):
        def execute(self, job):
            needs = job.step.needs()
            for sign in (1, -1):
                with lock:
                    used[:] = used[0] + sign * needs.workers * needs.cpus, used[1] + sign * needs.workers * needs.gpus
                    peaks.append(tuple(used))
                time.sleep(0.04 * (sign > 0))
            return Outcome({}, 0, "")

    steps = []
    for number in range(30):
        terms = tuple(generator.sample(steps, min(len(steps), generator.choice([0, 0, 1, 2]))))
        steps.append(Add(label=str(number), number=number, terms=terms, gpus=generator.random() < 0.6))
    plan, _ = ran(tmp_path, *steps, cluster=Counting(cpus=6, gpus=4))
    assert {node.state for node in plan.nodes.values()} == {"done"}
    assert max(cpus for cpus, _ in peaks) <= 6
    assert max(gpus for _, gpus in peaks) == 4


def test_garbage_is_what_no_plan_uses(tmp_path):
    old, _ = ran(tmp_path, chain(first=5))
    new, _ = ran(tmp_path, chain())
    write_journal(new, "latest", [], {"lease": ""})
    assert {item.path for item in garbage(new.store)} == {f"results/{name}" for name in old.nodes}
    assert len(garbage(new.store, frozenset(["latest"]))) == 7


def test_one_driver_at_a_time_holds_the_store(tmp_path):
    inside, most, said = [], [], []

    def drive():
        with Lease(Store(tmp_path)).held(said.append):
            inside.append(1)
            time.sleep(0.1)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=drive) for _ in range(3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert most == [1, 1, 1]
    assert "Waiting for the store" in said[0]


def test_another_machines_lease_lapses(tmp_path):
    store = Store(tmp_path)
    for name, age in (("fresh", 1), ("old", LAPSE_S + 1)):
        (store.root / "leases").write_json(name, {"space": "elsewhere", "renewed": time.time() - age})
    assert list(holders(store)) == ["fresh"]


def test_secrets_are_removed_from_text(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghijk")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:p%40ssword1@host")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "innocent")
    text = "hf_abcdefghijk p@ssword1 s3://key:a/b+c@bucket/x?secret_key=zz&region=eu text.max_tokens=64 innocent"
    assert redacted(text) == "*** *** s3://***@bucket/x?secret_key=***&region=eu text.max_tokens=64 innocent"


def test_running_out_of_memory_is_explained():
    for error in (MemoryError(), RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")):
        assert "Lower train.batch_size" in step_error(error).cause


def test_a_node_says_whether_it_lacks_the_store_or_the_data(tmp_path):
    leases, record = Store(tmp_path).root / "leases", str(tmp_path / "00001_lr")
    assert what_is_hidden(leases, "mine", [record]) == "the store"
    leases.write_json("mine", {})
    assert what_is_hidden(leases, "mine", [record]) == f"the data ({record})"
    (tmp_path / "00001_lr.hea").touch()
    assert what_is_hidden(leases, "mine", [record]) == ""
