"""Small studies, run in this process: the real plan, scheduler, steps and store, with threads for Ray's workers."""

import cloudpickle

from orchestrator.cluster import datasets
from orchestrator.cluster.remote import Parcel, attempt
from orchestrator.engine.outcome import StepError
from orchestrator.engine.plan import Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import DatasetStep, Needs
from orchestrator.engine.store import Store
from orchestrator.study.cohorts import Cohorts
from orchestrator.study.declaration import Study
from orchestrator.study.grids import GridStudy
from orchestrator.study.options import Options
from sweeps.presets import DEMO

QUICK = DEMO.recipe.changed({"train.workers": 1, "train.epochs": 2})


class InProcess:
    def __init__(self, cpus=1, gpus=0, memory=1 << 40):
        self.size = Needs(1, cpus, gpus, memory)

    def machines(self):
        return [self.size]

    def warm(self, needs):
        return False

    def rest(self):
        pass

    def start(self, job, granted):
        return lambda: self.execute(job)

    def execute(self, job):
        if isinstance(job.step, DatasetStep):
            stages = cloudpickle.dumps(job.step.stages(job))
            try:
                for block in datasets.blocks_of(job.step.rows(), job.step.rows_per_block):
                    for batch in datasets.read(block, stages):
                        datasets.write(datasets.transform(batch, stages), stages)
            except RuntimeError as error:
                raise datasets.step_error_in(str(error)) from None
        outcome = attempt(cloudpickle.dumps(Parcel(job)), "cpu")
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
