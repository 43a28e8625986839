"""Several drivers on one store, on steps that know nothing of ECGs."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecgclip_core.errors import InputError
from orchestrator.engine import lease as leasing
from orchestrator.engine.attempts import Attempts
from orchestrator.engine.folder import Folder
from orchestrator.engine.lease import LAPSE_S, Lease, live_drivers
from orchestrator.engine.outcome import Outcome
from orchestrator.engine.plan import Plan
from orchestrator.engine.step import Needs
from orchestrator.engine.store import Store
from tests.orchestrator.toy_steps import Add, Unrepeatable, chain, ran
from tests.studies import InProcess, finish


class Counting(InProcess):
    def __init__(self):
        super().__init__()
        self.labels = []

    def execute(self, job):
        self.labels.append(job.step.label)
        time.sleep(0.02)
        return super().execute(job)


@pytest.mark.parametrize("seed", range(3))
def test_eight_drivers_with_overlapping_graphs_run_each_step_once_and_agree_on_every_stamp(tmp_path, seed):
    draw, steps, cluster = random.Random(seed), [], Counting()
    for number in range(1, 21):
        terms = tuple(draw.sample(steps, min(len(steps), draw.randrange(3))))
        steps.append(draw.choice([Add, Unrepeatable])(label=str(number), number=number, terms=terms))
    plans = [Plan(Store(tmp_path)) for _ in range(8)]
    wanted = [plan.to_run(draw.sample(steps, 5)) for plan in plans]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(finish, plans, wanted, [cluster] * 8))
    assert Counter(cluster.labels) == Counter({node.step.label for nodes in wanted for node in nodes})
    later = Plan(Store(tmp_path))
    for node in (node for nodes in wanted for node in nodes):
        assert node.result.manifest == later.node(node.step).result.manifest
    assert len({plan.store.id for plan in plans}) == 1
    assert not [*tmp_path.glob("claims/*"), *tmp_path.glob("leases/*"), *tmp_path.glob("work/*")]


def lapse(lease):
    file = lease.store.local / "leases" / lease.name
    file.write_text(json.dumps(json.loads(file.read_text()) | {"renewed": time.time() - LAPSE_S - 1}))


@pytest.mark.parametrize("paused_in", ["training", "write", "names", "move"])
def test_a_driver_that_wakes_after_another_has_finished_commits_nothing(tmp_path, monkeypatch, paused_in):
    step, plan = Unrepeatable(label="model", number=2), Plan(Store(tmp_path))
    taken = []

    def take_over():
        monkeypatch.undo()
        lapse(lease)
        taken.append(ran(tmp_path, step)[0].node(step).result)

    with Lease(plan.store).held(print) as lease:
        attempts, node = Attempts(plan, lease, {}), plan.node(step)
        job = attempts.begin(node)
        if paused_in == "training":
            take_over()
        else:
            action = getattr(Folder, paused_in)

            def after_a_pause(folder, *arguments):
                take_over() if folder.inside == "/claims" else None
                return action(folder, *arguments)

            monkeypatch.setattr(Folder, paused_in, after_a_pause)
        assert not attempts.commit(node, job, Needs(), Outcome({}, 0, ""))
        attempts.abandon(node, job, with_checkpoints=True)
        assert attempts.begin(node) is None
    assert node.result == taken[0] == plan.store.result(node.id)
    assert node.result.files.read_json("total.json") == 0.5


def test_the_workers_of_a_paused_driver_are_told_to_stop_and_it_takes_the_other_drivers_result(tmp_path, monkeypatch):
    step, began, ends = Unrepeatable(label="model", number=2), threading.Event(), []

    class Endless(InProcess):
        def execute(self, job):
            began.set()
            while job.reporter.order != "cancel":
                job.report(0.5, {}, now=True)
                time.sleep(0.01)
            job.reporter.close()
            ends.append("cancelled")
            raise RuntimeError

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ran, tmp_path, step, cluster=Endless())
        began.wait(30)
        (name,) = live_drivers(Store(tmp_path))
        is_live = leasing._live
        monkeypatch.setattr(leasing, "_live", lambda store, one: None if one == name else is_live(store, one))
        second, _ = ran(tmp_path, step)
        assert first.result(30)[0].node(step).result.manifest["stamp"] == second.node(step).stamp
    assert ends == ["cancelled"]


def test_forcing_a_step_leaves_the_files_that_another_driver_is_reading(tmp_path):
    reader = ran(tmp_path, last := chain())[0].node(last).result
    for _ in range(2):
        ran(tmp_path, chain(), force=["add"])
    assert reader.files.read_json("total.json") == 1.75


def test_a_claim_has_one_holder_at_a_time_and_gc_has_the_store_to_itself(tmp_path):
    inside, seen = Counter(), []

    def drive(number):
        with (
            Lease(Store(tmp_path)).held(print) as lease,
            lease.alone(print) if number == 2 else lease.exclusively("thing"),
        ):
            inside["claim"] += 1
            time.sleep(0.05)
            seen.append(inside["claim"])
            inside["claim"] -= 1

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(drive, range(5)))
    assert seen == [1] * 5


def test_another_machines_lease_lapses_and_the_users_files_among_the_leases_stay(tmp_path):
    store = Store(tmp_path)
    for name, age in (("a" * 32, 1), ("b" * 32, LAPSE_S + 1)):
        (store.root / "leases").write_json(name, {"space": "elsewhere", "renewed": time.time() - age, "shares": True})
    (store.root / "leases").write("flat.pdf", b"[]")
    assert list(live_drivers(store)) == ["a" * 32]
    with Lease(store).held(print):
        pass
    assert (store.root / "leases").names() == ["a" * 32, "flat.pdf"]


@pytest.mark.parametrize("content", ['{"format": 1, "id": "ab', '{"shop": "shoes"}', "[]"])
def test_a_store_file_that_is_damaged_or_not_ours_is_not_overwritten(tmp_path, content):
    (tmp_path / "store.json").write_text(content)
    with pytest.raises(InputError, match="is not ecgclip's, or is cut short"):
        Store(tmp_path)
