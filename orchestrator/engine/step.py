"""A unit of work whose result is stored, and what it is given when it runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from orchestrator.engine.folder import Folder
from orchestrator.engine.progress import Reporter
from orchestrator.engine.store import Result

if TYPE_CHECKING:
    from polars import DataFrame

    from orchestrator.engine.shipment import Shipment

Value = TypeVar("Value")
Facts = dict[str, Any]  # a small JSON summary, kept in the manifest
Batch = dict[str, Any]  # a column's name -> its values, one for each row
PROCESS_BYTES = 1 << 29  # of a worker that has imported its libraries


@dataclass(frozen=True, eq=False)
class Data(Generic[Value]):
    """A step's argument that is too large for a manifest. Only its digest enters the id."""

    value: Value
    digest: str


@dataclass(frozen=True)
class Needs:
    workers: int = 1
    cpus: int = 1  # for each worker, as are GPUs and memory
    gpus: float = 0  # a fraction where a GPU is shared
    memory: int = field(default=0, repr=False)  # bytes. The scheduler fills it in


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """The fields of a subclass are part of the result's id. Those that hold steps are its inputs."""

    label: str
    spared: tuple[str, ...] = ()  # revisions of its code that change no number with these arguments
    kind: ClassVar[str]
    repeatable: ClassVar[bool] = True  # False if a second run may give other numbers, as training on a GPU does

    def run(self, job: Job) -> Facts:
        raise NotImplementedError

    def check(self) -> None:
        """Runs in the driver before anything starts, and raises InputError for what would fail later."""

    def reads(self) -> list[str]:
        """A sample of the files outside the store that every node must be able to read."""
        return []

    def loads(self) -> Sequence[Any]:
        """The pretrained models that the node which runs it must have."""
        return []

    def needs(self) -> Needs:
        return Needs()

    def memory_bytes(self) -> int:
        """Roughly, for each worker. It serves until a like step has been measured."""
        return PROCESS_BYTES

    def disk_bytes(self) -> int:
        return 0

    def work_bytes(self) -> int:
        """Of disk, only while it runs."""
        return 0

    def calls(self) -> int:
        """At most how many requests it makes of a model that may charge for them."""
        return 0

    def pace(self) -> tuple[Any, float]:
        """For forecasts: what decides this step's speed and memory, and its amount of work."""
        return None, 1

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.argument_names()}

    @classmethod
    def argument_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name not in ("label", "spared")]

    def inputs(self) -> Iterator[Step]:
        for value in self.arguments().values():
            yield from (item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Step))


@dataclass(frozen=True)
class Stages:
    """They are sent to every task, so they must not hold the step and its table."""

    read: Callable[[Batch], Iterator[Batch]]
    transform: Callable[[Batch], Batch]
    write: Callable[[Batch], None]  # it may get a batch twice, and must then overwrite its file


@dataclass(frozen=True, eq=False, kw_only=True)
class DatasetStep(Step):
    """Records that flow through a Ray Dataset. They get a column `row` with their position, which the stages keep."""

    rows_per_block: ClassVar[int] = 256

    def rows(self) -> DataFrame:
        raise NotImplementedError

    def stages(self, job: Job) -> Stages:
        raise NotImplementedError

    def blocks(self) -> int:
        return -(-len(self.rows()) // self.rows_per_block)

    def run(self, job: Job) -> Facts:
        """Called in the driver, once every batch is written."""
        return {"records": len(self.rows())}


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupStep(Step):
    """`run` is called in each worker of a Ray Train process group. The first worker's facts are kept."""

    repeatable: ClassVar[bool] = False

    def rehearse(self, job: Job) -> Facts:
        """In place of `run`, with no inputs: does a moment of the work, and returns the "seconds" that all will take."""
        raise NotImplementedError


@dataclass
class Job:
    step: Step
    results: Mapping[Step, Result]  # of the step's inputs
    output: Folder
    work: Folder  # survives an interruption, and is deleted once the result is complete
    device: str = "cpu"
    checkpoint_s: float | None = None  # None: as often as they cost little
    identity: Facts = field(default_factory=dict)
    shipment: Shipment | None = None
    has_user_code: bool = False  # in the step or in its inputs
    rehearsal: bool = False
    on_epoch: Callable[[Facts], None] | None = None  # to be called in every worker
    reporter: Reporter = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.reporter = Reporter(self.work, self.output.inside)

    def shared(self, name: str) -> Folder:
        """A folder of the store that all steps see and nothing cleans, for what must not be paid for twice."""
        return Folder(self.work.root) / name

    def report(self, share: float, details: Facts, *, now: bool = False) -> None:
        self.reporter.post({"share": share, **details}, now=now)
