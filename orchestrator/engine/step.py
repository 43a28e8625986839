"""A unit of work whose result is stored, and what it is given when it runs."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from orchestrator.engine.folder import Folder
from orchestrator.engine.store import Result

Value = TypeVar("Value")
Facts = dict[str, Any]  # a small JSON summary, kept in the manifest


@dataclass(frozen=True, eq=False)
class Data(Generic[Value]):
    """A step's argument that is too large for a manifest. Only its digest enters the id."""

    value: Value
    digest: str


@dataclass(frozen=True)
class Needs:
    workers: int = 1
    cpus: int = 1  # for each worker, as are GPUs
    gpus: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """Every field but the label is part of the result's id. Fields that hold steps are its inputs."""

    label: str
    kind: ClassVar[str]
    repeatable: ClassVar[bool] = True  # False if a second run may give other numbers, as training on a GPU does

    def run(self, job: Job) -> Facts:
        raise NotImplementedError

    def check(self) -> None:
        """Runs in the driver before anything starts, and raises InputError for what would fail later."""

    def reads(self) -> list[str]:
        """A sample of the files outside the store that every node must be able to read."""
        return []

    def needs(self) -> Needs:
        return Needs()

    def disk_bytes(self) -> int:
        return 0

    def calls(self) -> int:
        """At most how many requests it makes of a model that may charge for them."""
        return 0

    def pace(self) -> tuple[Any, float]:
        """For forecasts: what decides this step's speed, and its amount of work."""
        return None, 1

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "label"}

    def inputs(self) -> Iterator[Step]:
        for value in self.arguments().values():
            yield from (item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Step))


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedStep(Step):
    """Independent parts, spread over the cluster by Ray Data. A part may run twice, so it must overwrite its file."""

    def parts(self) -> int:
        raise NotImplementedError

    def run_part(self, job: Job, part: int) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupStep(Step):
    """`run` is called in each worker of a Ray Train process group. The first worker's facts are kept."""

    repeatable: ClassVar[bool] = False


class CancelledError(Exception):
    """The driver no longer wants this result."""


@dataclass
class Job:
    step: Step
    results: Mapping[Step, Result]  # of the step's inputs
    output: Folder
    work: Folder  # survives an interruption, and is deleted once the result is complete
    device: str = "cpu"
    reported_at: float = field(default=0.0, repr=False)

    def shared(self, name: str) -> Folder:
        """A folder of the store that all steps see and nothing cleans, for what must not be paid for twice."""
        return Folder(self.work.root) / name

    def report(self, share: float, details: Facts, *, now: bool = False) -> None:
        """Tells the driver how far the step is, at most every two seconds, and is where a cancellation arrives."""
        if now or time.monotonic() - self.reported_at > 2:
            self.reported_at = time.monotonic()
            self.work.write_json("progress.json", {"share": share, **details})
            if self.work.read_json("cancel.json") == self.output.inside:
                raise CancelledError
