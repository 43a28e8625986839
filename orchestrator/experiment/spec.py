"""What a study builds: its models, its tables, the words of its card, and what steers it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ecgclip_core.data.cohort import Cohort
from ecgclip_core.evaluation.bootstrap import Drawn
from ecgclip_core.evaluation.estimates import Estimate, contrast, pooled
from ecgclip_core.evaluation.metric import Metric
from ecgclip_core.model.lineage import Lineage
from ecgclip_core.model.supervision import Supervision
from ecgclip_core.settings import Settings
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.step import Step
from orchestrator.records import CardText, CellAddress, Origin, Reason, Role, ScoredSplit, SearchRecord, Setting

if TYPE_CHECKING:
    from orchestrator.experiment.context import Context

Place = tuple[str, str, str | Metric]  # row, column and metric
Files = Mapping[str, Callable[[], bytes]]


class Study(Protocol):
    @property
    def name(self) -> str: ...

    def build(self, context: Context) -> Experiment: ...


class NoValueError(Exception):
    """It stands in a table in place of a cell. A cell's reader may also raise it."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Export:
    file: str
    source: str = "weights.safetensors"  # among the files of the model's step
    header: Mapping[str, Any] = field(default_factory=dict)  # added to that of weights which ecgclip wrote
    scores: Step | None = None  # of an ECG-CLIP model: its calibration and the directions of its prompts
    components: Settings | None = None  # whose code goes with it


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelRun:
    """One seed of one model, or another step that gets a run in MLflow."""

    name: str
    step: Step
    settings: Mapping[str, Any] = field(default_factory=dict)
    use: str = ""  # tells apart runs of one step, as other prompts do
    origin: Origin | Literal["other"] = "trained"  # "other" is no model, and is not on the card
    main: bool = False
    column: str = ""
    seed: int | None = None
    described: Mapping[str, str] = field(default_factory=dict)
    lineage: Lineage | None = None
    export: Export | None = None
    chance_loss: Callable[[int], float | None] = lambda examples: None
    tags: Mapping[str, str] = field(default_factory=dict)
    files: Callable[[], Files] = dict  # for MLflow. This and the next are called again as results come
    details: Callable[[], Mapping[str, Any]] = dict  # further fields of its `records.Model`


@dataclass(frozen=True, kw_only=True)
class Value:
    """What a cell's reader returns. `records.Cell` explains the fields."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_raw: float | None = None
    n: int | None = None
    positives: int | None = None
    seeds: int = 0
    spread: float | None = None
    sides: tuple[str, str] | None = None
    left_out: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    reason: Reason | None = None
    detail: str = ""
    by_seed: Sequence[float] = ()  # for each of the cell's models. MLflow gets it under the names of table and column
    logged: Sequence[Mapping[str, float]] = ()  # or these metrics, under names of their own

    @staticmethod
    def of(found: Estimate | None, n: int, **more: Any) -> Value:
        if found is None:
            return Value(reason="too few cases", n=n or None, **more)
        fields = {name: value for name, value in vars(found).items() if name != "p"}
        return Value(**fields | more, p_raw=found.p, n=n)

    @staticmethod
    def mean(seeds: Sequence[Drawn | None], top: float | None = None) -> Value:
        """`top` is the upper end of a rate."""
        drawn = _all_drawn(seeds)
        if top and (outside := [seed.value for seed in drawn if not -1e-6 <= seed.value / top <= 1 + 1e-6]):
            raise ValueError(f"{outside[0]:g} is not between 0 and {top:g}, which is the metric's top")
        return Value.of(pooled(drawn, top), drawn[0].n, by_seed=[seed.value for seed in drawn])

    @staticmethod
    def difference(
        first: Sequence[Drawn | None], second: Sequence[Drawn | None], sides: tuple[str, str], top: float | None = None
    ) -> Value:
        return Value.of(contrast(_all_drawn(first), _all_drawn(second), top), _all_drawn(first)[0].n, sides=sides)


def _all_drawn(seeds: Sequence[Drawn | None]) -> list[Drawn]:
    if not seeds or None in seeds:
        raise NoValueError("too few cases")
    return [seed for seed in seeds if seed]


@dataclass(frozen=True, eq=False)
class CellSpec:
    steps: Sequence[Step]
    read: Callable[[], Value]  # called once, when the steps are done
    models: Sequence[ModelRun] = ()  # that the value is of, one for each seed; of both sides for a difference
    cohort: Cohort | None = None  # that it is scored on
    supervision: Supervision = Supervision()  # noqa: RUF009
    wanted: Sequence[Step] = ()  # made again if they are damaged, even while the value can be read
    baselines: Sequence[CellAddress] = ()  # that it should be above


@dataclass(frozen=True)
class TableSpec:
    """`records.Table` explains the fields."""

    key: str
    title: str
    cells: Mapping[Place, CellSpec | NoValueError]
    role: Role = "result"
    axes: tuple[str, str] = ("Model", "")
    split: ScoredSplit | None = None  # None: the one that the study reports
    unit: str = "record"
    source: str = ""
    headline: bool = False
    printed: bool = False
    notes: Sequence[str] = ()
    late_notes: Callable[[Callable[[CellSpec], Value]], Sequence[str]] = lambda value_of: ()
    published: Mapping[tuple[str, str, str], float] = field(default_factory=dict)


class Controller(Protocol):
    """Adds and cancels steps while the study runs."""

    key: str  # of the study's run

    def upcoming(self) -> Sequence[Step]:
        """While it has more steps to ask for: some that are typical of them."""

    def advance(self, scheduler: Scheduler) -> None:
        """Called between the scheduler's ticks."""

    def current(self) -> Experiment:
        """As it stands now."""


@dataclass(frozen=True, kw_only=True)
class Experiment:
    models: Sequence[ModelRun] = ()  # the first of several with one run names it. Those of cells need not be listed
    tables: Sequence[TableSpec] = ()
    card: CardText | Callable[[], CardText]
    configuration: Sequence[Setting] = ()
    controller: Controller | None = None
    search: SearchRecord | None = None
    failures: Mapping[str, str] = field(default_factory=dict)  # what could not even be planned -> why
