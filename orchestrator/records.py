"""What a study found, as plain types. Tracking stores them in MLflow and reports read them."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from ecgclip_core.evaluation.metric import metric_named
from ecgclip_core.explain.worked_example import WorkedExample
from ecgclip_core.model.lineage import Lineage

FORMAT_VERSION = 2

Reason = Literal["not applicable", "not assessed", "not run", "failed", "data absent", "too few cases"]
Origin = Literal["trained", "weights", "scores", "baseline"]
ScoredSplit = Literal["train", "test", "validation", "external"]  # the last is all of another cohort
CellAddress = tuple[str, str, str]  # a table's key, a row and a column
Role = Literal[
    "zero_shot",  # rows: tasks. Columns: the main models
    "probe",  # rows: tasks, also with a share of the labels. Columns: the main models
    "baseline",  # rows: baselines. Columns: tasks
    "per_class",  # rows: classes. Columns: the main models
    "ablation",  # rows: recipes
    "subgroup",  # rows: slices of the test set
    "external",  # rows: classes and macro averages on another cohort
    "difference",  # every cell is a paired difference between two models, with a p-value
    "gap",  # every cell is a difference between two subgroups, with a p-value
    "gain",  # every cell is a model with the real ECG minus its best control, with a p-value
    "result",  # any other values. The table names its axes
    "compute",
]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Cell(Record):
    """A value with its interval and its runs, or the reason why there is none."""

    row: str
    column: str
    metric: str
    title: str = ""  # of the metric. This and its digits are by default those of the table of metrics
    digits: int = 3
    value: float | None = None  # with several seeds, their mean
    low: float | None = None  # the 95% interval; compute cells have none
    high: float | None = None
    p: float | None = None  # after Holm's correction within the table
    p_raw: float | None = None
    n: int | None = None  # records scored
    positives: int | None = None  # where the cell is about one class
    seeds: int = 0
    spread: float | None = None  # standard deviation over seeds
    reason: Reason | None = None
    detail: str = ""  # goes with the reason: what to fetch, or why it failed
    runs: tuple[str, ...] = ()  # MLflow run ids, one for each seed; of both sides for a difference
    results: tuple[str, ...] = ()  # ids in the store of the results that the value was computed from
    sides: tuple[str, str] | None = None  # a difference is the first minus the second
    left_out: tuple[str, ...] = ()  # classes with no positives or no negatives, so not in the average
    rare: tuple[str, ...] = ()  # classes in the value that have under 20 positives
    supervision: str = ""  # such as "zero-shot, trained on reports"
    reads_labels: bool | None = None  # whether its models' training did; None if they differ or it is not known
    cohort: str = ""  # the key of the cohort that it was scored on
    baselines: tuple[CellAddress, ...] = ()  # cells of the same metric that it should be above
    published: float | None = None  # for comparison only

    @model_validator(mode="before")
    @classmethod
    def _with_the_metrics_title(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("title"):
            return fields
        metric = metric_named(fields["metric"])
        return {"digits": metric.digits} | fields | {"title": metric.title or metric.name}


class Table(Record):
    key: str  # unique in the study, and safe in a file name
    title: str
    role: Role
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    metrics: tuple[str, ...]
    cells: tuple[Cell, ...]  # one for each row, column and metric
    notes: tuple[str, ...] = ()
    axes: tuple[str, str] = ("Model", "")  # what its rows and its columns are
    unit: str = "record"  # what a cell's `n` counts
    source: str = ""  # what it was scored on, where that is not the cells' cohort
    split: ScoredSplit = "test"
    headline: bool = False  # summed up at the top of the card
    printed: bool = False  # at the end of a run


class ClassCurves(Record):
    """One class of the main task, scored zero-shot on the evaluation split."""

    name: str
    false_positive_rate: tuple[float, ...]
    true_positive_rate: tuple[float, ...]
    confidence: tuple[float, ...]  # mean probability in each calibration bin that is not empty
    frequency: tuple[float, ...]  # share of positives in it
    count: tuple[int, ...]


class Model(Record):
    """A model that the tables use: trained here, or brought by the user as weights or scores."""

    name: str  # such as "Main / Scalogram"
    run: str
    result: str
    origin: Origin
    status: Literal["finished", "running", "failed", "stopped", "not run"]
    main: bool = False  # one of the released models: a column of the zero-shot table, first seed
    column: str = ""
    release: str = ""  # a main model's file in an export, such as "main_scal.safetensors"
    lineage: Lineage | None = None
    seed: int | None = None
    settings: dict[str, Any] = {}  # flat, such as {"train.epochs": 4, "encoder.name": "resnet50.a1_in1k"}
    described: dict[str, str] = {}  # prose from the settings, keyed "Input", "ECG encoder", "Text encoder", "Loss"...
    parameters: int | None = None
    seconds: float | None = None
    device_hours: float | None = None
    hardware: str = ""
    best_epoch: int | None = None
    collapsed: bool = False  # it maps all ECGs to nearly one point, or its loss never fell
    history: dict[str, tuple[tuple[int, float], ...]] = {}  # "train_loss", "validation_loss": (epoch, value)
    curves: tuple[ClassCurves, ...] = ()  # main models only
    samples: tuple[str, ...] = ()  # inputs as base64 PNG. Main models only, and never from a private cohort


class Setting(Record):
    """A line of the configuration table."""

    name: str
    value: str
    source: Literal["published", "assumed", "changed", "own"]  # own: the published recipe has no such setting
    published: str = ""  # where this one is changed: the published or assumed value
    stated: bool | None = None  # and whether the publication states that


class CohortSummary(Record):
    key: str = ""  # unique in the study
    name: str
    title: str
    use: Literal["training", "external"]
    synthetic: bool = False
    private: bool = False
    partial: bool = False
    has_patient_ids: bool = True  # without them, it is split and resampled by record
    is_uneven: bool = False  # its records differ in length
    absent: str = ""  # why it could not be used, and what to fetch
    citation: str = ""  # a line for each work
    expected: int = 0
    kept: dict[str, int] = {}  # usable records in each split
    scored: dict[str, int] = {}  # those of them that are scored
    patients: dict[str, int] = {}  # among the scored
    positives: dict[str, int] = {}  # for each class of the main task, in the evaluation split
    exclusions: dict[str, int] = {}  # reason -> records
    excluded: tuple[str, ...] = ()  # ids, at most 50; none for a private cohort
    mapping: dict[str, tuple[str, ...]] = {}  # class -> SNOMED CT codes. Not clinically reviewed
    notes: tuple[str, ...] = ()


class Trial(Record):
    number: int
    settings: dict[str, Any]  # only the searched ones
    status: Literal["finished", "pruned", "failed", "running"]
    epochs: int
    score: float | None  # its best epoch's
    scores: tuple[float, ...] = ()  # by epoch
    run: str = ""


class SearchRecord(Record):
    objective: str  # higher is better
    trials: tuple[Trial, ...]
    winner: int | None  # a finished trial's number
    importance: dict[str, float] = {}  # setting -> share; empty with too few trials


class CardText(Record):
    """A study in its own words. The card adds what follows from its models, cohorts and tables."""

    title: str
    method: str = ""  # a paragraph
    facts: dict[str, str] = {}
    use: str = ""
    usage: str = ""  # code, for the folder of an export
    usage_language: str = "python"
    prompts: dict[str, tuple[str, ...]] = {}  # class -> prompts, of the model that this code loads
    limitations: tuple[str, ...] = ()
    reference: str = ""  # the published method that it builds on
    published_note: str = "Published values are for comparison only, and no result of ours."
    sources: tuple[str, ...] = ()  # of any data beyond the cohorts
    tags: tuple[str, ...] = ()  # for the Hub
    examples: tuple[WorkedExample, ...] = ()
    sheets: dict[str, dict[str, tuple[str, ...]]] = {}  # NAME.csv in the report's folder -> column -> cells


class Failure(Record):
    step: str
    cause: str
    log: str = ""  # relative to the store


class StudyRecord(Record):
    format: int = FORMAT_VERSION
    name: str
    preset: str
    run: str = ""
    experiment: str = ""
    mlflow_url: str = "http://127.0.0.1:5000"  # a run's page is {mlflow_url}/#/experiments/{experiment}/runs/{run}
    updated: str = ""  # ISO 8601, UTC
    complete: bool = False  # every step that can run has finished
    synthetic: bool = False
    evaluation_split: Literal["test", "validation"] = "test"
    seeds: int = 1
    resamples: int = 2000
    command: str = ""
    only: tuple[str, ...] = ()  # the part of the study that the command asked for
    provenance: dict[str, str] = {}  # "ecgclip", "commit", "python", "torch"...
    disclosures: tuple[str, ...] = ()  # sentences that the card must show, such as stale results kept
    configuration: tuple[Setting, ...] = ()
    card: CardText
    cohorts: tuple[CohortSummary, ...] = ()
    models: tuple[Model, ...] = ()
    tables: tuple[Table, ...] = ()
    search: SearchRecord | None = None
    failures: tuple[Failure, ...] = ()

    @property
    def prompts(self) -> dict[str, tuple[str, ...]]:
        return self.card.prompts
