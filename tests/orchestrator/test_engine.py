"""The engine, on steps that know nothing of ECGs."""

import shutil
import subprocess
import sys

import pytest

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
