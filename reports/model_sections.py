"""The sections about the models. Whatever describes one comes from its own record, never from the published recipe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from orchestrator.records import Model, Setting, StudyRecord
from reports.authorship import Card
from reports.blocks import Block, Bullets, Code, FactList, Paragraph, Samples, Style, TextTable, plain_table
from reports.wording import counted, duration, listed, setting_text

_PREPROCESSING_PROSE = ("Signal", "Cleaning", "Preprocessing", "Captions")
_PREPROCESSING_SETTINGS = ("signal.", "input.", "captions.")
_MOST_MODELS_SIDE_BY_SIDE = 4


def main_models(study: StudyRecord) -> list[Model]:
    return [model for model in study.models if model.main]


def model_details(study: StudyRecord, card: Card) -> list[Block]:
    shared = _shared([model.described for model in main_models(study)])
    pairs = [
        ("Authors", ", ".join(card.authors) or "not stated"),
        ("Licence", card.licence or "not stated"),
        ("Repository", card.repository),
        ("Study", f"{study.name}, preset {study.preset}, {counted(study.seeds, 'seed')}"),
        *study.card.facts.items(),
        *((name, text) for name, text in shared.items() if name not in _PREPROCESSING_PROSE),
    ]
    return [*_paragraphs(study.card.method), FactList([(name, text) for name, text in pairs if text])]


def _paragraphs(text: str) -> list[Block]:
    return [Paragraph(text)] if text else []


def variants(study: StudyRecord) -> list[Block]:
    models = main_models(study)
    shared = _shared([model.described for model in models])
    descriptions = [
        {
            "Weights": model.release if model.status == "finished" else "",
            **{k: v for k, v in model.described.items() if k not in shared and k not in _PREPROCESSING_PROSE},
            "Parameters": "" if model.parameters is None else f"{model.parameters:,}",
            "Best epoch": "" if model.best_epoch is None else str(model.best_epoch),
            "Seed": "" if model.seed is None else str(model.seed),
            "Status": _status(model),
        }
        for model in models
    ]
    blocks: list[Block] = [*_compared("Variant", models, descriptions)]
    if blocks and study.seeds > 1 and len({model.seed for model in models} - {None}) == 1:
        blocks.append(Paragraph(f"These are the first seed's models. The tables give means over {study.seeds} seeds."))
    return blocks


def intended_use(study: StudyRecord) -> list[Block]:
    if study.synthetic:
        return [Paragraph("Trying out and testing the pipeline. Models of synthetic ECGs have no other use.")]
    return _paragraphs(study.card.use)


def out_of_scope() -> list[Block]:
    return [
        Bullets(
            [
                "Clinical use of any kind: diagnosis, screening, triage, monitoring or a decision about a patient.",
                "Reduced-lead input, such as a wearable's single lead.",
            ]
        )
    ]


def how_to_use(study: StudyRecord) -> list[Block]:
    if not study.card.usage:
        return []
    blocks: list[Block] = [
        Paragraph("In the folder that “ecgclip export” writes:"),
        Code(study.card.usage, study.card.usage_language),
    ]
    if study.prompts:
        rows = ((name, " ".join(f"“{prompt}”" for prompt in prompts)) for name, prompts in study.prompts.items())
        blocks.append(plain_table((("Class", "label"), ("Prompts", "text")), rows, title="Prompts", folded=True))
    return blocks


def preprocessing(study: StudyRecord) -> list[Block]:
    models = main_models(study)
    prose = [{k: v for k, v in m.described.items() if k in ("Input", *_PREPROCESSING_PROSE)} for m in models]
    settings = [
        {name: setting_text(value) for name, value in m.settings.items() if name.startswith(_PREPROCESSING_SETTINGS)}
        for m in models
    ]
    shared = _shared(prose)
    facts = list(shared.items()) + [
        (f"{name}, {_label(model)}", text)
        for model, described in zip(models, prose, strict=True)
        for name, text in described.items()
        if name not in shared
    ]
    blocks: list[Block] = [FactList(facts)] if facts else []
    blocks += [replace(g, title="Preprocessing settings", folded=True) for g in _compared("Setting", models, settings)]
    source = ", from synthetic ECGs" if study.synthetic else ""
    return blocks + [Samples(f"Inputs of {m.name}{source}", m.samples) for m in models if m.samples]


def configuration(study: StudyRecord) -> list[Block]:
    if not study.configuration:
        return []
    columns: list[tuple[str, Style]] = [("Setting", "label"), ("Value", "text")]
    if all(setting.source == "own" for setting in study.configuration):
        return [plain_table(columns, ((setting.name, setting.value) for setting in study.configuration))]

    def source(setting: Setting) -> str:
        if setting.source != "changed" or not setting.published:
            return setting.source
        which = {True: "the published ", False: "the assumed ", None: ""}[setting.stated]
        return f"changed from {which}{setting.published}"

    note = (
        "Published: as the cited description gives it. Assumed: the description is silent, and ecgclip chose. "
        "Changed: this study departs from that value. Own: the published recipe has no such setting."
    )
    rows = ((setting.name, setting.value, source(setting)) for setting in study.configuration)
    return [plain_table([*columns, ("Source", "text")], rows, notes=[note])]


def hardware(study: StudyRecord) -> list[Block]:
    used = listed(model.hardware for model in study.models if model.hardware)
    return [FactList([("Hardware", used)])] if used else []


def all_models(study: StudyRecord) -> list[Block]:
    if not study.models:
        return []
    grid = plain_table(
        (("Model", "label"), ("Seed", "number"), ("Status", "text"), ("Time", "number"), ("MLflow run", "code")),
        (
            (m.name, "" if m.seed is None else str(m.seed), _status(m), duration(m.seconds) if m.seconds else "", m.run)
            for m in study.models
        ),
        title=f"Runs of {counted(len(study.models), 'model')}",
        folded=True,
    )
    linked = (
        (*row[:-1], replace(row[-1], runs=(model.run,) if model.run else ()))
        for row, model in zip(grid.rows, study.models, strict=True)
    )
    return [replace(grid, rows=tuple(linked))]


def _label(model: Model) -> str:
    return model.column or model.name


def _status(model: Model) -> str:
    origin = {"weights": ", from given weights", "scores": ", from given scores", "baseline": ", a baseline"}
    return model.status + origin.get(model.origin, "") + (", collapsed" if model.collapsed else "")


def _shared(descriptions: Sequence[Mapping[str, str]]) -> dict[str, str]:
    first = descriptions[0] if descriptions else {}
    return {name: text for name, text in first.items() if all(other.get(name) == text for other in descriptions)}


def _compared(corner: str, models: Sequence[Model], descriptions: Sequence[Mapping[str, str]]) -> list[TextTable]:
    """Models side by side, or one under the other where they are many."""
    names = list(dict.fromkeys(name for texts in descriptions for name, text in texts.items() if text))
    if not names:
        return []
    lines: Iterable[Sequence[str]] = [
        (corner, *names),
        *((_label(m), *(texts.get(name, "") for name in names)) for m, texts in zip(models, descriptions, strict=True)),
    ]
    headers, *rows = zip(*lines, strict=True) if len(models) <= _MOST_MODELS_SIDE_BY_SIDE else lines
    columns: list[tuple[str, Style]] = [(header, "text" if index else "label") for index, header in enumerate(headers)]
    return [plain_table(columns, rows)]
