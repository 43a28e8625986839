"""ECG-QA on PTB-XL (Oh et al. 2023): questions about one ECG or two."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ecgclip_core.errors import DataAbsentError
from ecgclip_core.language.questions import (
    LoadedQuestions,
    Question,
    QuestionSet,
    RowError,
    Surroundings,
    each_row,
    items_in,
    text_in,
)

if TYPE_CHECKING:
    from ecgclip_core.data.cohort import Split

Part = Literal["train", "valid", "test"]
SPLIT_OF: dict[Part, Split] = {"train": "train", "valid": "validation", "test": "test"}


class EcgQa(QuestionSet):
    name: str = "ecg-qa"
    path: Path | None = None  # the folder that holds template/ and paraphrased/. By default DATA/ecg-qa/ptbxl
    wording: Literal["template", "paraphrased"] = "template"
    parts: tuple[Part, ...] = ("train", "valid", "test")
    split: Literal["published", "folds"] = "published"  # PTB-XL's folds keep each patient on one side
    attributes: tuple[str, ...] = ()  # only these values of attribute_type, such as "noise"

    def title(self) -> str:
        about = f", {' and '.join(self.attributes)} questions" * bool(self.attributes)
        return f"ECG-QA ({self.wording}{about}{', split anew by patient' * (self.split == 'folds')})"

    def citation(self) -> str:
        return "Oh et al. (2023). ECG-QA. arXiv:2306.15681. CC BY 4.0."

    def read(self, around: Surroundings) -> LoadedQuestions:
        places = (
            [self.path]
            if self.path
            else [around.data / name / "ptbxl" for name in ("ecg-qa", "ecgqa", "ecg-qa/ecgqa") if around.data]
        )
        folder = next(
            (place.expanduser() / self.wording for place in places if (place.expanduser() / self.wording).is_dir()),
            None,
        )
        loaded = LoadedQuestions()
        for part in self.parts:
            if self.split == "published" and SPLIT_OF[part] not in around.sizes:
                continue
            if not (files := sorted(folder.glob(f"{part}/[!.]*.json")) if folder else []):
                raise DataAbsentError(
                    f"ECG-QA lacks ptbxl/{self.wording}/{part}/*.json. Put the ptbxl folder of "
                    'github.com/Jwoo5/ecg-qa in DATA/ecg-qa, or use the parts that are there with split="folds".'
                )
            for file in files:
                each_row(file, loaded, partial(self._take, around, loaded, part, file))
        if self.split == "folds":
            loaded.notes.append(
                f"ECG-QA's {' and '.join(self.parts)} files at hand are split anew by patient, along PTB-XL's folds. "
                "Results are not comparable with those on its published split."
            )
        return loaded

    def _take(
        self, around: Surroundings, loaded: LoadedQuestions, part: Part, file: Path, row: Mapping[str, Any], number: int
    ) -> None:
        if self.attributes and row.get("attribute_type") not in self.attributes:
            return
        text, kind = text_in(row.get("question"), "question"), text_in(row.get("question_type"), "question_type")
        answers = tuple(text_in(answer, "answer") for answer in items_in(row.get("answer"), "answer"))
        records = tuple(str(ecg_id).lstrip("0") for ecg_id in items_in(row.get("ecg_id"), "ecg_id"))
        if len(records) > 2:
            raise RowError("it names more than two ECGs")
        if unknown := [record for record in records if record not in around.tracings]:
            raise RowError(f"{around.cohort.title} has no record {unknown[0][:20]}")
        tracings = {record: tracing for record in records if (tracing := around.tracings[record])}
        splits = {tracing.split for tracing in tracings.values()} if self.split == "folds" else {SPLIT_OF[part]}
        if tracings.keys() != set(records):
            loaded.leave_out("an ECG is unusable, or in a fold that is left unread")
        elif len(splits) > 1:
            loaded.leave_out("the two ECGs are in different splits")
        elif split := splits.pop():
            key = f"{part}-{row.get('sample_id', f'{file.stem}-{number}')}"
            loaded.questions.append(
                Question(key, split, records, text, answers, kind, str(row.get("question_id", text)))
            )
            loaded.ecgs |= tracings
