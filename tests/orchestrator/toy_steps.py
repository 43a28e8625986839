"""Steps that know nothing of ECGs."""

import errno
from dataclasses import dataclass

from orchestrator.engine.plan import Plan
from orchestrator.engine.step import Needs, Step
from orchestrator.engine.store import Store
from tests.studies import finish


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Step):
    kind = "add"
    number: float
    terms: tuple = ()
    gpus: int = 0

    def run(self, job):
        if self.number == 28:
            raise OSError(errno.ENOSPC, "No space left on device")
        job.report(0.5, {}, now=True)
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
    finish(plan, nodes, cluster)
    return plan, [node.step.label for node in nodes]
