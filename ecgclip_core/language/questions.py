"""A set of questions about ECGs: what a reader returns, and what is checked of it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ecgclip_core.errors import InputError
from ecgclip_core.settings import Component

if TYPE_CHECKING:
    from ecgclip_core.data.cohort import Cohort, Split
    from ecgclip_core.data.source import Source

LONGEST_TEXT = 8000  # characters, of a question or an answer


class Question(NamedTuple):
    id: str
    split: Split
    ecgs: tuple[str, ...]  # keys of `LoadedQuestions.ecgs`
    text: str
    answers: tuple[str, ...]
    type: str
    meaning: str  # equal for paraphrases of one question

    @property
    def answer(self) -> str:
        return ", ".join(self.answers)


class Tracing(NamedTuple):
    """Where an ECG is: a cohort's record, an image of its sheet, or both."""

    cohort: Cohort | None
    record: str
    patient: str
    split: Split | None  # in its cohort
    image: Path | None = None


@dataclass
class LoadedQuestions:
    questions: list[Question] = field(default_factory=list)
    ecgs: dict[str, Tracing] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # each as "FILE, row N: cause"
    left_out: dict[str, int] = field(default_factory=dict)  # reason -> questions that are sound but cannot be used
    notes: list[str] = field(default_factory=list)
    sampled: bool = False  # it has the sizes that were asked for already

    def leave_out(self, reason: str, count: int = 1) -> None:
        if count:
            self.left_out[reason] = self.left_out.get(reason, 0) + count


@dataclass(frozen=True)
class Surroundings:
    """What a reader may use."""

    data: Path | None
    cohort: Cohort  # the study's, which is usually PTB-XL
    tracings: Mapping[str, Tracing | None]  # every record that it lists. None: unusable, or in a split not opened
    sizes: Mapping[Split, int | None]
    open: Callable[[Source], Cohort]
    needs_signals: bool  # False if every model reads images


class QuestionSet(Component):
    name: str  # in the keys of its tables, and for --accept-partial
    free_text: bool = False  # its answers are prose, so the gain is also given in BLEU

    def title(self) -> str:
        return self.name

    def citation(self) -> str:
        return ""

    def read(self, around: Surroundings) -> LoadedQuestions:
        raise NotImplementedError(f"{type(self).__name__} must define read(around).")


class RowError(ValueError):
    """One row of a file cannot be used."""


def tracings_of(cohort: Cohort) -> dict[str, Tracing]:
    return {row[0]: Tracing(cohort, *row) for row in cohort.records.select("record", "patient", "split").iter_rows()}


def json_rows(path: Path) -> list[Any]:
    """The rows of a JSON list, of JSON Lines or of a Parquet table."""
    try:
        if path.suffix.lower() == ".parquet":
            import polars as pl

            # ECG-Bench's tables hold each image beside its path.
            table = pl.scan_parquet(path)
            return table.drop(["image"] if "image_path" in table.collect_schema() else []).collect().to_dicts()
        content = path.read_bytes()
        lines = path.suffix.lower() == ".jsonl"
        rows = [json.loads(line) for line in content.splitlines() if line.strip()] if lines else json.loads(content)
    except Exception as error:  # polars has errors of its own
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if not isinstance(rows, list):
        raise InputError(f"{path} must hold a list of rows.")
    return rows


def each_row(path: Path, loaded: LoadedQuestions, take: Callable[[Mapping[str, Any], int], None]) -> None:
    """Gives `take` each row with its number, and notes those that it refuses."""
    for number, row in enumerate(json_rows(path), 1):
        try:
            if not isinstance(row, dict):
                raise RowError("it is not an object")
            take(row, number)
        except RowError as error:
            loaded.problems.append(f"{path}, row {number}: {error}")


def text_in(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise RowError(f"its {name} is missing, empty or not text")
    if len(value) > LONGEST_TEXT:
        raise RowError(f"its {name} is longer than {LONGEST_TEXT:,} characters")
    return value.strip()


def items_in(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, list) or not value:
        raise RowError(f"its {name} is missing, empty or not a list")
    return value


def turns_of(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each question of a conversation with its answer. Earlier turns are not kept: they would tell what the ECG shows."""
    turns = items_in(row.get("conversations") or row.get("conversation"), "conversation")
    speakers = [str(turn.get("from")).lower() if isinstance(turn, dict) else "" for turn in turns]
    if len(turns) % 2 or not (set(speakers[::2]) <= {"human", "user"} and set(speakers[1::2]) <= {"gpt", "assistant"}):
        raise RowError("its conversation does not alternate between a user and an assistant")
    for asked, answered in zip(turns[::2], turns[1::2], strict=True):
        question, answer = (
            ", ".join(map(str, value)) if isinstance(value := turn.get("value"), list) else value
            for turn in (asked, answered)
        )
        question = text_in(question, "question").replace("<image>", "").replace("<ecg>", "")
        yield text_in(question, "question"), text_in(answer, "answer")
