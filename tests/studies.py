"""Small studies, run in this process: the real plan, scheduler, steps and store, with threads for Ray's workers."""

from orchestrator.cluster import datasets
from orchestrator.cluster.remote import JobMessage, attempt
from orchestrator.engine.attempts import Attempts
from orchestrator.engine.lease import Lease
from orchestrator.engine.outcome import StepError
from orchestrator.engine.plan import Plan
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.shipment import packed
from orchestrator.engine.step import DatasetStep, Needs
from orchestrator.engine.store import Store
from orchestrator.experiment.context import Context
from orchestrator.experiment.options import Options
from orchestrator.experiment.runner import Runner
from orchestrator.studies.clip.declaration import Study
from reports.authorship import Card
from reports.card import render_card
from reports.document import compose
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
            stages = packed(job.step.stages(job), job.shipment)
            try:
                for block in datasets.blocks_of(job.step.rows(), job.step.rows_per_block):
                    for batch in datasets.read(block, stages):
                        datasets.write(datasets.transform(batch, stages), stages)
            except RuntimeError as error:
                raise datasets.step_error_in(str(error)) from None
        outcome = attempt(packed(JobMessage(job), job.shipment), "cpu")
        if isinstance(outcome, StepError):
            raise outcome
        return outcome


def finish(plan, nodes, cluster=None, on_change=lambda node: None, controller=None):
    with Lease(plan.store).held(print) as lease:
        scheduler = Scheduler(Attempts(plan, lease, {"command": "test"}), cluster or InProcess(), on_change)
        scheduler.add(nodes)
        while scheduler.busy or (controller and controller.upcoming()):
            if controller:
                controller.advance(scheduler)
            scheduler.tick(0.05)


def one_model(recipe=QUICK):
    return Study("one", base=recipe)


def plan_of(study, store, data, **options):
    options = Options(**{"preset": "demo", "data": data, "resamples": 200} | options)
    plan = Plan(Store(store), force=options.force, keep_stale=options.keep_stale, keep_edited=options.keep_edited)
    return Runner(study, Context(plan, options, print))


def main_models(runner):
    return [model for model in runner.experiment.models if model.main]


def main_node(runner):
    return runner.plan.node(main_models(runner)[0].step)


def pending(runner):
    return runner.plan.to_run(runner.targets)


def run(study, store, data, cluster=None, **options):
    runner = plan_of(study, store, data, **options)
    finish(runner.plan, pending(runner), cluster, controller=runner.controller)
    return runner


def cell(record, table, row, column, metric="auroc"):
    cells = next(found for found in record.tables if found.key == table).cells
    return next(found for found in cells if (found.row, found.column, found.metric) == (row, column, metric))


def card_of(runner):
    record = runner.snapshot().study
    return render_card(record, Card(), compose(record, Card(), {}))
