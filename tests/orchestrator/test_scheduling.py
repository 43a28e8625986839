import errno
import random
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestrator.engine import folder, scheduler
from orchestrator.engine.attempts import Attempts
from orchestrator.engine.demand import Peak
from orchestrator.engine.lease import Lease
from orchestrator.engine.outcome import Outcome, StepError
from orchestrator.engine.placement import place, room_for, within_memory
from orchestrator.engine.plan import Plan
from orchestrator.engine.step import GroupStep, Needs
from orchestrator.engine.store import Store
from tests.orchestrator.toy_steps import Add, chain, ran
from tests.studies import InProcess

GB = 10**9


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(GroupStep):
    kind = "model"
    number: int
    workers: int = 1
    gpus: int = 1
    estimate: int = GB
    after: tuple = ()

    def needs(self):
        return Needs(self.workers, 1, self.gpus)

    def memory_bytes(self):
        return self.estimate

    def pace(self):
        return [self.workers, self.estimate], 1


def models(count, **fields):
    return [Model(label=str(number), number=number, **fields) for number in range(count)]


class Watched(InProcess):
    """Its steps sleep. It notes what was running as each began, and lets `outcome` say how each ends."""

    def __init__(self, *machines, outcome=lambda granted, beside: Peak()):
        self.all, self.outcome, self.lock = list(machines), outcome, threading.Lock()
        self.running, self.seen = [], []

    def machines(self):
        return self.all

    def start(self, job, granted):
        with self.lock:
            self.running.append(granted)
            self.seen.append(list(self.running))

        def execute():
            try:
                time.sleep(0.1)
                return Outcome({}, 0, "", self.outcome(granted, len(self.running) - 1))
            finally:
                with self.lock:
                    self.running.remove(granted)

        return execute

    def most(self, amount=lambda granted: 1):
        return max(sum(map(amount, running)) for running in self.seen)


def states(folder, steps, cluster):
    return [node.state for node in ran(folder, *steps, cluster=cluster)[0].nodes.values()]


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_fill_the_cluster_and_never_exceed_it(tmp_path, seed):
    steps, generator, cluster = [], random.Random(seed), Watched(Needs(1, 6, 4, 100 * GB))
    for number in range(24):
        terms = tuple(generator.sample(steps, min(len(steps), generator.choice([0, 0, 1, 2]))))
        steps.append(Add(label=str(number), number=number, terms=terms, gpus=generator.random() < 0.6))
    assert set(states(tmp_path, steps, cluster)) == {"done"}
    assert cluster.most(lambda one: one.workers * one.cpus) <= 6
    assert cluster.most(lambda one: one.workers * one.gpus) == 4


@pytest.mark.parametrize("seed", range(50))
def test_a_placement_takes_what_is_needed_and_no_machine_gives_more_than_it_has(seed):
    number = random.Random(seed).randint
    machines = [Needs(1, number(1, 8), number(0, 4), number(1, 40)) for _ in range(number(1, 5))]
    needs = within_memory(Needs(number(1, 4), number(1, 2), number(0, 1), number(0, 60)), machines)
    bare = Needs(needs.workers, needs.cpus, needs.gpus)
    for together in (False, True):
        left = place(needs, machines, together=together)
        rooms = [room_for(bare, [machine]) for machine in machines]
        assert (left is not None) == ((max if together else sum)(rooms) >= needs.workers)
        if left:
            assert min(min(one.cpus, one.gpus, one.memory) for one in left) >= 0
            taken = [before.cpus - after.cpus for before, after in zip(machines, left, strict=True)]
            assert (max if together else sum)(taken) == needs.workers * needs.cpus


@pytest.mark.parametrize(("gpus", "most"), [((3, 3), 2), ((1, 1, 1, 1), 2), ((2, 1, 1), 1)])
def test_a_job_is_split_over_nodes_only_if_none_can_hold_it(tmp_path, gpus, most):
    cluster = Watched(*(Needs(1, 8, count, 100 * GB) for count in gpus))
    assert states(tmp_path, models(4, workers=2), cluster) == ["done"] * 4
    assert cluster.most() == most


@pytest.mark.parametrize(("estimate", "most"), [(GB, 6), (4 * GB, 2), (50 * GB, 1)])
def test_memory_limits_how_many_run_at_once_but_never_keeps_one_from_running(tmp_path, estimate, most):
    cluster = Watched(Needs(1, 8, 0, 10 * GB))
    assert states(tmp_path, models(6, gpus=0, estimate=estimate), cluster) == ["done"] * 6
    assert cluster.most() == most


def test_what_a_like_step_used_replaces_the_estimate(tmp_path):
    cluster, first = Watched(Needs(1, 8, 0, 10 * GB), outcome=lambda *_: Peak(4 * GB)), tuple(models(1, gpus=0))
    assert states(tmp_path, models(6, gpus=0, after=first), cluster) == ["done"] * 7
    assert cluster.most() == 2


@pytest.mark.parametrize(
    ("workers", "share", "count", "expected"),
    [(1, 0.05, 8, 0.25), (1, 0.05, 4, 0.5), (1, 0.05, 2, 1), (1, 0.2, 8, 0.5), (1, 0.3, 8, 1), (2, 0.05, 3, 1)],
)
def test_small_models_of_one_worker_share_gpus_when_there_are_too_few(tmp_path, workers, share, count, expected):
    cluster = Watched(Needs(1, 16, 2, 100 * GB), outcome=lambda *_: Peak(0, share))
    first = tuple(models(1, workers=workers))
    assert set(states(tmp_path, models(count, workers=workers, after=first), cluster)) == {"done"}
    assert [running[-1].gpus for running in cluster.seen[:2]] == [1, expected]
    assert cluster.most(lambda one: one.workers * one.gpus) == 2


@pytest.mark.parametrize(("fault", "gpus"), [("memory", 0), ("gpu memory", 1)])
def test_a_step_that_others_crowd_out_is_tried_with_more_room(tmp_path, fault, gpus):
    def outcome(granted, beside):
        if granted.gpus == 0.25 or (not gpus and granted.memory < 2 * GB and beside):
            raise StepError("Out of memory.", "", fault)
        return Peak(0, 0.01)

    cluster, first = Watched(Needs(1, 8, 1, 4 * GB), outcome=outcome), tuple(models(1, gpus=gpus))
    assert set(states(tmp_path, models(4, gpus=gpus, after=first), cluster)) == {"done"}
    assert len(cluster.seen) > 5


@pytest.mark.parametrize("fault", ["step", "memory", "gpu memory"])
def test_a_step_that_fails_with_all_the_room_is_not_tried_again(tmp_path, fault):
    def outcome(granted, beside):
        raise StepError("The cause.", "", fault)

    cluster = Watched(Needs(1, 8, 1, 4 * GB), outcome=outcome)
    assert states(tmp_path, models(1), cluster) == ["failed"] and len(cluster.seen) == 1


@pytest.mark.parametrize(("losses", "saves", "state"), [(3, False, "done"), (4, False, "failed"), (9, True, "done")])
def test_a_passing_fault_is_retried_while_checkpoints_get_further_and_is_named_at_last(tmp_path, losses, saves, state):
    class Flaky(InProcess):
        tries = 0

        def execute(self, job):
            self.tries += 1
            if self.tries > losses:
                return super().execute(job)
            job.work.write_json("progress.json", {"share": self.tries / 10, "saved": self.tries if saves else 0})
            raise StepError("The store could not be reached.", "", "passing")

    step = Add(label="one", number=1)
    node = ran(tmp_path, step, cluster=Flaky())[0].node(step)
    cause = f"The store could not be reached. That happened {scheduler.ATTEMPTS} times in a row."
    assert (node.state, node.cause) == (state, cause if state == "failed" else "")


@pytest.mark.parametrize(("name", "number", "failures"), [("progress", errno.EACCES, 99), ("total", errno.ESTALE, 2)])
def test_neither_progress_that_cannot_be_written_nor_a_stale_handle_fails_a_step(
    tmp_path, monkeypatch, name, number, failures
):
    errors, write = [OSError(number, "not now")] * failures, Path.write_bytes

    def flaky(path, content):
        if name in path.name and errors:
            raise errors.pop()
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", flaky)
    monkeypatch.setattr(folder, "PAUSES_S", (0, 0, 0))
    assert ran(tmp_path, last := chain())[0].node(last).result.facts == {"total": 1.75}
    assert len(errors) < failures


@pytest.mark.parametrize(
    ("fault", "state", "words"), [("paused", "stopped", 1), ("passing", "stopped", 2), (None, "done", 1)]
)
def test_a_stop_keeps_a_model_that_ends_meanwhile_and_says_if_no_checkpoint_came(tmp_path, fault, state, words):
    class Pausing(InProcess):
        def execute(self, job):
            while job.reporter.order != "pause":
                job.report(0.5, {}, now=True)
                time.sleep(0.01)
            job.reporter.close()
            time.sleep(0.2)
            if fault:
                raise StepError("", "", fault)
            return Outcome({}, 0, "")

    plan, said = Plan(Store(tmp_path)), []
    with Lease(plan.store).held(print) as lease:
        driven = scheduler.Scheduler(Attempts(plan, lease, {}), Pausing(), lambda node: None)
        driven.add([node := plan.node(*models(1, gpus=0))])
        while not node.progress:
            driven.tick(0.01)
        driven.stop()
        driven.await_checkpoints(60, said.append)
    assert (node.state, len(said), plan.store.result(node.id) is not None) == (state, words, state == "done")
