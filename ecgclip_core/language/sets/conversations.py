"""Conversations about an ECG: PULSE's ECG-Instruct and ECG-Bench, and ECG-Chat Instruct."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from ecgclip_core.data.sources.mimic import MimicRecords, mimic_record
from ecgclip_core.errors import DataAbsentError
from ecgclip_core.language.questions import (
    LoadedQuestions,
    Question,
    QuestionSet,
    RowError,
    Surroundings,
    Tracing,
    each_row,
    text_in,
    tracings_of,
    turns_of,
)
from ecgclip_core.text.captions import Captions

if TYPE_CHECKING:
    from ecgclip_core.data.cohort import Split


class _Item(NamedTuple):
    id: str
    ecg: str
    turns: list[tuple[str, str]]
    is_test: bool


def _files(given: Path | None, data: Path | None, pattern: str) -> list[Path]:
    if given is None:
        return sorted(data.glob(pattern)) if data else []
    path = given.expanduser()
    kinds = (".json", ".jsonl", ".parquet")
    return sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in kinds) if path.is_dir() else [path]


def _add(loaded: LoadedQuestions, items: list[_Item], split_of: Callable[[_Item, Tracing], Split]) -> None:
    seen = Counter[str]()
    for item in items:
        if not (tracing := loaded.ecgs.get(item.ecg)):
            loaded.leave_out("the ECG is unusable, or in a split that is left unread", len(item.turns))
            continue
        for text, answer in item.turns:
            seen[item.id] += 1  # a later turn, or a later row with the same id
            key = item.id + f"#{seen[item.id]}" * (seen[item.id] > 1)
            loaded.questions.append(Question(key, split_of(item, tracing), (item.ecg,), text, (answer,), "open", text))


def _mimic_tracings(around: Surroundings, folder: Path | None, records: set[str]) -> dict[str, Tracing]:
    return tracings_of(around.open(MimicRecords(path=folder, records=tuple(sorted(records))))) if records else {}


class Pulse(QuestionSet):
    name: str = "pulse"
    free_text: bool = True
    test: Path | None = None  # ECG-Bench: a file or a folder. By default DATA/pulse/*test*.json
    train: Path | None = None  # ECG-Instruct. By default DATA/pulse/ECGInstruct.json, or else the cohort's own reports
    images: Path | None = None  # where the images' paths start. By default beside each file
    mimic: Path | None = None  # MIMIC-IV-ECG, for the items that name its records

    def title(self) -> str:
        return "PULSE ECG-Bench"

    def citation(self) -> str:
        return "Liu et al. (2024). PULSE: ECG-Instruct and ECG-Bench. arXiv:2410.19008."

    def read(self, around: Surroundings) -> LoadedQuestions:
        from ecgclip_core.data.listing import split_by_patient

        tests = _files(self.test, around.data, "pulse/[!.]*test*.json")
        trains = _files(self.train, around.data, "pulse/ECGInstruct.json")
        if not tests:
            raise DataAbsentError(
                "PULSE's ECG-Bench is not there. Put its JSON files in DATA/pulse, or name them with test=."
            )
        loaded, items, images = LoadedQuestions(), list[_Item](), dict[str, Path | None]()
        for file in (*trains, *tests):
            each_row(file, loaded, partial(self._take, around, items, images, file, file in tests))
        named = {ecg: ecg.partition(" ")[0] for ecg in images}
        known = {
            **around.tracings,
            **_mimic_tracings(around, self.mimic, {r for r in named.values() if r.startswith("files/")}),
        }
        for ecg, image in images.items():
            if not named[ecg]:
                stem = re.sub(r"-\d+$", "", Path(ecg.strip()).stem)
                loaded.ecgs[ecg] = Tracing(None, "", stem, split_by_patient([stem])[0], image)
            elif tracing := known.get(named[ecg]):
                loaded.ecgs[ecg] = tracing._replace(image=image)

        def split_of(item: _Item, tracing: Tracing) -> Split:
            return "test" if item.is_test else "validation" if tracing.split == "validation" else "train"

        _add(loaded, [item for item in items if "test" in around.sizes or not item.is_test], split_of)
        if not trains and items:
            self._add_reports(
                around, loaded, Counter(text for item in items for text, _ in item.turns).most_common(1)[0][0]
            )
        if drawn := sum(tracing.image is None for key, tracing in loaded.ecgs.items() if key in images):
            loaded.notes.append(f"{drawn:,} of PULSE's images are absent. The records that they name are used.")
        return loaded

    def _take(
        self,
        around: Surroundings,
        items: list[_Item],
        images: dict[str, Path | None],
        file: Path,
        is_test: bool,
        row: Mapping[str, Any],
        number: int,
    ) -> None:
        path, turns = PurePosixPath(text_in(row.get("image_path") or row.get("image"), "image")), list(turns_of(row))
        if path.is_absolute() or ".." in path.parts:
            raise RowError("its image lies outside the folder of images")
        image = (self.images.expanduser() if self.images else file.parent) / path
        record, has_image = "", image.is_file()
        if ptb_xl := re.match(r"0*(\d{1,5})_[hl]r\b", path.name):
            record = ptb_xl[1] if ptb_xl[1] in around.tracings else ""
        elif self.mimic:
            record = mimic_record(self.mimic, str(path))
        if not record and (around.needs_signals or not has_image):
            raise RowError(
                f"there is no record for {path.name[:40]}, in {around.cohort.title} or in the folder that mimic= names"
            )
        ecg = f"{record} {path}" if has_image else record
        images[ecg] = image if has_image else None
        items.append(_Item(str(row.get("id", f"{file.stem}-{number}")), ecg, turns, is_test))

    def _add_reports(self, around: Surroundings, loaded: LoadedQuestions, text: str) -> None:
        records = around.cohort.records.select("record", "split", "report")
        records = records.filter(records["split"] != "test")
        for (record, split, _), report in zip(
            records.iter_rows(), Captions(normalise=True)(records["report"].to_list()), strict=True
        ):
            if report and (tracing := around.tracings[record]):
                answer = re.sub(r"(?:^|(?<=\. ))\w|\becg\b", lambda found: found[0].upper(), report)
                loaded.questions.append(Question(f"report-{record}", split, (record,), text, (answer,), "open", text))
                loaded.ecgs[record] = tracing
        loaded.notes.append(
            f"ECG-Instruct is absent, so the models are trained and validated on the reports of {around.cohort.title}, "
            "put into English by model-labelled rules. Their wording differs from that of the test answers."
        )


class EcgChat(QuestionSet):
    """The file has no splits, so its patients are dealt into them."""

    name: str = "ecg-chat"
    free_text: bool = True
    path: Path | None = None  # by default DATA/ecg-chat/ecg_instruct_45k.json
    mimic: Path | None = None  # the folder that holds files/. By default DATA/mimic-iv-ecg*

    def title(self) -> str:
        return "ECG-Chat Instruct (split by patient)"

    def citation(self) -> str:
        return "Zhao et al. (2024). ECG-Chat. arXiv:2408.08849. Its signals are MIMIC-IV-ECG's."

    def read(self, around: Surroundings) -> LoadedQuestions:
        files = _files(self.path, around.data, "ecg-chat/ecg_instruct_45k.json")
        mimic = self.mimic or next(iter(sorted(around.data.glob("mimic-iv-ecg*/")) if around.data else ()), None)
        if not files or mimic is None:
            raise DataAbsentError(
                "ECG-Chat needs DATA/ecg-chat/ecg_instruct_45k.json, and MIMIC-IV-ECG in DATA/mimic-iv-ecg."
            )
        loaded, items = LoadedQuestions(), list[_Item]()

        def take(file: Path, row: Mapping[str, Any], number: int) -> None:
            name, turns = text_in(row.get("ecg"), "ecg"), list(turns_of(row))
            if not (record := mimic_record(mimic, name)):
                raise RowError(f"MIMIC-IV-ECG has no record {name[-60:]}")
            items.append(_Item(str(row.get("id", f"{file.stem}-{number}")), record, turns, is_test=False))

        for file in files:
            each_row(file, loaded, partial(take, file))
        loaded.ecgs = _mimic_tracings(around, mimic, {item.ecg for item in items})
        _add(loaded, items, lambda item, tracing: tracing.split or "train")
        return loaded
