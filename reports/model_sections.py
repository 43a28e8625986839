"""The sections about the models. Whatever describes one comes from its own record, never from the published recipe."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from orchestrator.records import Model, StudyRecord
from reports.authorship import Card
from reports.blocks import Block, Bullets, Code, Facts, Grid, Paragraph, Samples, Style, plain_grid
from reports.wording import counted, duration, listed, setting_text

_PREPROCESSING_PROSE = ("Signal", "Cleaning", "Preprocessing", "Captions")
_PREPROCESSING_SETTINGS = ("signal.", "input.", "captions.")
_MOST_MODELS_SIDE_BY_SIDE = 4


def main_models(study: StudyRecord) -> list[Model]:
    return [model for model in study.models if model.main]


def model_details(study: StudyRecord, card: Card) -> list[Block]:
    shared = _shared([model.described for model in main_models(study)])
    return [
        Paragraph(
            "An ECG encoder and a text encoder are trained to agree on pairs of ECG and caption. An ECG is then "
            "classified by its similarity to text prompts. The method re-implements the description of ECG-CLIP "
            "(see Citations). These are not its authors' weights, code or results."
        ),
        study_facts(study, card, {name: text for name, text in shared.items() if name not in _PREPROCESSING_PROSE}),
    ]


def study_facts(study: StudyRecord, card: Card, more: Mapping[str, str]) -> Facts:
    pairs = [
        ("Authors", ", ".join(card.authors) or "not stated"),
        ("Licence", card.licence or "not stated"),
        ("Repository", card.repository),
        ("Study", f"{study.name}, preset {study.preset}, {counted(study.seeds, 'seed')}"),
        *more.items(),
    ]
    return Facts([(name, text) for name, text in pairs if text])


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
    if blocks and study.seeds > 1:
        blocks.append(Paragraph(f"These are the first seed's models. The tables give means over {study.seeds} seeds."))
    return blocks


def intended_use(study: StudyRecord) -> list[Block]:
    if study.synthetic:
        return [Paragraph("Trying out and testing the pipeline. Models of synthetic ECGs have no other use.")]
    return [
        Paragraph(
            "Research on ECG representations: zero-shot and linear-probe classification of resting 12-lead ECGs, "
            "and comparison of inputs, encoders and training recipes."
        )
    ]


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
    released = [model for model in main_models(study) if model.release and model.status == "finished"]
    if not released:
        return [Paragraph("The study has no finished model to release.")] if study.tables else []
    model = released[-1]
    arguments = json.dumps(model.release)
    if model.representation:
        arguments += f", representation={json.dumps(model.representation)}"
    blocks: list[Block] = [
        Paragraph("In the folder that “ecgclip export” writes, with its requirements.txt installed:"),
        Code(
            "from modeling_ecgclip import from_pretrained, zero_shot\n"
            f"model = from_pretrained({arguments})\n"
            "probs = zero_shot(model, signal, fs=100)  # signal [T, 12] -> {class: probability}",
            "python",
        ),
        Paragraph("Classes are not exclusive, so the probabilities need not sum to one."),
    ]
    if study.prompts:
        rows = ((name, " ".join(f"“{prompt}”" for prompt in prompts)) for name, prompts in study.prompts.items())
        blocks.append(plain_grid((("Class", "label"), ("Prompts", "text")), rows, title="Prompts", folded=True))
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
    blocks: list[Block] = [Facts(facts)] if facts else []
    blocks += [replace(g, title="Preprocessing settings", folded=True) for g in _compared("Setting", models, settings)]
    source = ", from synthetic ECGs" if study.synthetic else ""
    return blocks + [Samples(f"Inputs of {m.name}{source}", m.samples) for m in models if m.samples]


def configuration(study: StudyRecord) -> list[Block]:
    if not study.configuration:
        return []
    rows = (
        (s.name, s.value, f"changed from {s.published}" if s.source == "changed" and s.published else s.source)
        for s in study.configuration
    )
    note = (
        "Published: as the cited description gives it. Assumed: the description is silent, and ecgclip chose. "
        "Changed: this study departs from the published or assumed value."
    )
    return [plain_grid((("Setting", "label"), ("Value", "text"), ("Source", "text")), rows, notes=[note])]


def hardware(study: StudyRecord) -> list[Block]:
    used = listed(model.hardware for model in study.models if model.hardware)
    return [Facts([("Hardware", used)])] if used else []


def all_models(study: StudyRecord) -> list[Block]:
    if not study.models:
        return []
    grid = plain_grid(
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


def _compared(corner: str, models: Sequence[Model], descriptions: Sequence[Mapping[str, str]]) -> list[Grid]:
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
    return [plain_grid(columns, rows)]
