"""Small studies, run in this process: the real plan, scheduler, steps and store, with threads for Ray's workers."""

from ray import cloudpickle

from orchestrator.cluster.remote import run_parts, run_whole
from orchestrator.engine.plan import Plan
from orchestrator.engine.scheduler import Scheduler, StepError
from orchestrator.engine.step import Needs, ShardedStep
from orchestrator.engine.store import Store
from orchestrator.study.cohorts import Cohorts
from orchestrator.study.declaration import Study
from orchestrator.study.grids import GridStudy
from orchestrator.study.options import Options
from sweeps.presets import DEMO

QUICK = DEMO.recipe.changed({"train.workers": 1, "train.epochs": 2})


class InProcess:
    def __init__(self, cpus=1, gpus=0):
        self.size = Needs(1, cpus, gpus)

    def machines(self):
        return [self.size]

    def warm(self, needs):
        return False

    def rest(self):
        pass

    def start(self, job, granted):
        return lambda: self.execute(job)

    def execute(self, job):
        parcel = cloudpickle.dumps(job)
        if isinstance(job.step, ShardedStep):
            row = run_parts({"id": range(job.step.parts())}, parcel)
            if row["cause"][0]:
                raise StepError(row["cause"][0], row["trace"][0])
        outcome = run_whole(parcel, 0)
        if isinstance(outcome, StepError):
            raise outcome
        return outcome


def finish(store, nodes, cluster=None):
    store.initialise()
    scheduler = Scheduler(store, cluster or InProcess(), {"command": "test"}, lambda node: None)
    scheduler.add(nodes)
    while scheduler.busy:
        scheduler.tick(0.05)


def one_model(recipe=QUICK):
    return Study("one", base=recipe)


def plan_of(study, store, data, **options):
    options = Options(**{"preset": "demo", "data": data, "resamples": 200} | options)
    plan = Plan(Store(store), force=options.force, keep_stale=options.keep_stale)
    cohorts = Cohorts(options, plan.store.local / "cache", print)
    return GridStudy(study, plan, cohorts) if isinstance(study, Study) else study.program(plan, cohorts)


def pending(program):
    return program.plan.to_run(program.targets)


def run(study, store, data, **options):
    program = plan_of(study, store, data, **options)
    finish(program.plan.store, pending(program))
    return program


def cell(record, table, row, column, metric="auroc"):
    cells = next(found for found in record.tables if found.key == table).cells
    return next(found for found in cells if (found.row, found.column, found.metric) == (row, column, metric))
