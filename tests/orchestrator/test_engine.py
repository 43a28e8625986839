"""The engine, on steps that know nothing of ECGs."""

import shutil
import subprocess
import sys
import threading
import time

import pytest

from orchestrator.engine.garbage import garbage
from orchestrator.engine.journal import write_journal
from orchestrator.engine.lease import LAPSE_S, Lease, holders
from orchestrator.engine.redaction import redacted
from orchestrator.engine.store import Store
from tests.orchestrator.toy_steps import Add, Unrepeatable, chain, ran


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


def test_a_second_sigterm_lets_the_driver_finish_closing_its_runs():
    script = """
import signal
from orchestrator.cluster.interruption import Interruption, interruptible
with interruptible(Interruption()):
    signal.raise_signal(signal.SIGTERM)
signal.raise_signal(signal.SIGTERM)
print("closed")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "closed\n"
