"""Seeded study records in the shapes that the studies produce."""

import base64
import io
import random
from types import SimpleNamespace

import pytest
from PIL import Image

from orchestrator.records import (
    Cell,
    ClassCurves,
    CohortSummary,
    Model,
    SearchRecord,
    Setting,
    StudyRecord,
    Table,
    Trial,
)
from orchestrator.studies.clip import prose

CLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
MAIN = ("Spectrogram", "Scalogram")
FOUR = ("auroc", "auprc", "f1", "ece")
ABLATIONS = ("No abbreviation expansion", "500 Hz input", "ViT", "STFT window 1.28 s", "Raw waveform, 1D ResNet")
ZERO_SHOT = "zero-shot, trained on reports"


def table(key, role, rows, columns, metrics=("auroc",), fill=None, title=None, notes=(), **more):
    """`fill(row, column, metric)` gives a cell's fields."""
    is_external = role == "external"
    cells = [
        Cell(row=r, column=c, metric=m, **{"cohort": "second" if is_external else "first"} | fill(r, c, m))
        for r in rows
        for c in columns
        for m in metrics
    ]
    defaults = {"headline": role in ("difference", "gap") or key == "per-class", "axes": ("Row", "Model")}
    defaults |= {"printed": role in ("zero_shot", "ablation"), "split": "external" if is_external else "test"}
    shape = {"rows": rows, "columns": columns, "metrics": metrics, "cells": cells}
    return Table(key=key, title=title or key, role=role, notes=notes, **shape, **defaults | more)


def study(*tables, prompts=None, **fields):
    card = prose.CARD.model_copy(
        update={"usage": prose.usage("main_scal.safetensors", "scalogram"), "prompts": prompts or {}}
    )
    return StudyRecord(
        **{"name": "ablations", "preset": "cpu", "complete": True, "tables": tables, "card": card} | fields
    )


def model(name, rng, **fields):
    epochs = range(1, 7)
    floor = rng.uniform(2, 3)
    history = {
        "train_loss": [(epoch, floor + 2 / epoch) for epoch in epochs],
        "validation_loss": [(epoch, floor + 1.6 / epoch + rng.uniform(0.2, 0.35)) for epoch in epochs],
    }
    defaults = {"origin": "trained", "status": "finished", "seed": 2025, "history": history, "best_epoch": 5}
    defaults |= {"seconds": rng.uniform(300, 900), "hardware": "2 CPU workers", "parameters": 1_234_567}
    return Model(name=name, run=f"{rng.getrandbits(128):032x}", result="train-0a1b", **defaults | fields)


def main_model(column, rng):
    image = io.BytesIO()
    Image.frombytes("L", (48, 48), rng.randbytes(48 * 48)).save(image, "PNG")
    steps = [step / 100 for step in range(101)]
    bins = [(step + 0.5) / 15 for step in range(12)]
    curves = [
        ClassCurves(
            name=name,
            false_positive_rate=steps,
            true_positive_rate=[step**power for step in steps],
            confidence=bins,
            frequency=[value ** (power + 0.6) for value in bins],
            count=[400 // (index + 1) for index in range(12)],
        )
        for name, power in zip(CLASSES, (rng.uniform(0.2, 0.9) for _ in CLASSES), strict=True)
    ]
    return model(
        f"Main / {column}",
        rng,
        main=True,
        column=column,
        release=f"main_{column[:4].lower()}.safetensors",
        settings={"signal.rate_hz": 100, "input.kind": column, "train.epochs": 6},
        described={"Input": f"{column}, 96 pixels", "ECG encoder": "resnet10t", "Text encoder": "a tiny BERT"},
        curves=curves,
        samples=[base64.b64encode(image.getvalue()).decode()] * 3,
    )


def full_study(seed=0, seeds=1, **fields):
    rng = random.Random(seed)
    models = [main_model(column, rng) for column in MAIN]
    models += [model(f"{row} / {column}", rng) for row in ABLATIONS[:3:2] for column in MAIN]

    def score(low=0.55, high=0.85, **more):
        value, half = rng.uniform(low, high), rng.uniform(0.01, 0.04)
        runs = [rng.choice(models).run for _ in range(seeds)]
        spread = half / 3 if seeds > 1 else None
        cell = {"value": value, "low": value - half, "high": value + half, "n": 2158, "seeds": seeds, "runs": runs}
        return cell | {"spread": spread, "supervision": ZERO_SHOT, "reads_labels": False} | more

    def difference(first, second):
        cell = score(-0.07, 0.07, sides=(first, second))
        p = 0.0005 if cell["low"] > 0.01 or cell["high"] < -0.01 else rng.uniform(0.06, 1)
        return cell | {"p": p, "p_raw": p / 2, "runs": [*cell["runs"], models[0].run]}

    def task(row, column, metric, **more):
        published = rng.uniform(0.1, 0.7) if row in ("Superclass", "Subclass") else None
        return score(published=published, rare=("PMI", "SEHYP") if row == "Subclass" else (), **more)

    def ablation(fields, row, column):
        if (column == "Waveform") != row.startswith("Raw") or (row.startswith("STFT") and column == "Scalogram"):
            return {"reason": "not applicable"}
        if row == "500 Hz input":
            return {"reason": "data absent", "detail": "Fetch them: ecgclip data fetch ptb-xl --rate 500"}
        return fields

    def one_class(row, *_):
        positives = random.Random(row).choice([3, 14, 96, 262, 550])
        return score(0.42, 0.9, positives=positives, rare=(row,) if positives < 20 else ())

    def cost(row, column, metric):
        return {"value": rng.uniform(300, 5000) if metric == "seconds" else rng.random(), "runs": [models[0].run]}

    tasks = ("Superclass", "Subclass", "Subclass, 20 or more positives")
    shares = tuple(f"{name}, {share}% of labels" for name in tasks[:2] for share in (10, 1))
    baselines = ("Always yes", "Age and sex", *(f"Untrained {column} tower, probe" for column in MAIN))
    groups = {"Male": 1110, "Female": 1048, "Age to 50": 558, "Age 51-65": 635, "Age 66 and over": 965}
    three = (*MAIN, "Waveform")
    supervised = {"supervision": "label-supervised"}
    # fmt: off
    tables = (
        table("zero-shot", "zero_shot", tasks, MAIN, FOUR, task, "Zero-shot classification"),
        table("linear-probe", "probe", tasks + shares, MAIN, FOUR, lambda *at: task(*at, **supervised), "Linear probe"),
        table("baselines", "baseline", baselines, tasks[:2], FOUR, lambda *_: score(0.5, 0.7, **supervised),
              "Baselines"),
        table("difference", "difference", tasks[:2], ("Scalogram - Spectrogram",), title="Paired difference",
              fill=lambda *_: difference("Scalogram", "Spectrogram") | {"published": 0.063}),
        table("per-class", "per_class", CLASSES, MAIN, title="Per-class AUROC",
              fill=lambda *at: one_class(*at) | {"published": rng.random()}),
        table("per-subclass", "per_class", [f"SUB{i}" for i in range(23)], MAIN, fill=one_class, title="Subclasses"),
        table("ablations", "ablation", ("Main", *ABLATIONS), three, title="Ablations",
              fill=lambda r, c, _: ablation(score(published=0.5 if r == "Main" else None), r, c)),
        table("ablations-difference", "difference", ABLATIONS, three, title="Ablations against main",
              fill=lambda r, c, _: ablation(difference(f"{r} / {c}", f"Main / {c}"), r, c)),
        table("subgroups", "subgroup", tuple(groups), MAIN, fill=lambda r, *_: score(n=groups[r]), title="Subgroups"),
        table("subgroups-gap", "gap", ("Female - Male", "Age 66 and over - Age to 50"), MAIN, title="Subgroup gaps",
              fill=lambda r, *_: difference(*r.split(" - "))),
        table("external-chapman", "external", (*CLASSES, "Macro", "Macro, strict NORM", "Macro without HYP"), MAIN,
              fill=lambda r, *_: (one_class(r) if r in CLASSES else score()) | {"n": 596}, title="Chapman-Shaoxing"),
        table("compute", "compute", (*(m.name for m in models), "Whole study"), ("Cost",), ("seconds", "device_hours"),
              cost, "Time and device-hours", notes=("Shared steps count once.",)),
    )
    cohorts = (
        CohortSummary(key="first", name="ptb-xl",
                      title="PTB-XL 1.0.3", use="training", citation="Wagner et al. 2020", expected=1000,
                      kept={"train": 798, "validation": 100, "test": 100}, scored={"validation": 98, "test": 97},
                      patients={"validation": 90, "test": 91}, positives=dict.fromkeys(CLASSES, 25),
                      exclusions={"unreadable": 2}, excluded=("17", "204")),
        CohortSummary(key="second", name="chapman",
                      title="Chapman-Shaoxing", use="external", partial=True, expected=10247,
                      kept={"test": 596}, scored={"test": 596}, positives={"MI": 3, "CD": 72},
                      exclusions={"missing": 9651}, mapping={"MI": ("164865005",), "CD": ("59118001", "164909002")}),
    )
    # fmt: on
    configuration = (
        Setting(name="Weight decay", value="0.2", source="published"),
        Setting(name="STFT hop", value="0.08 s", source="assumed"),
        Setting(name="Epochs", value="6", source="changed", published="50", stated=True),
    )
    defaults = {"run": "5" * 32, "experiment": "7", "seeds": seeds, "command": "ecgclip run ablations --preset cpu"}
    defaults |= {"models": models, "cohorts": cohorts, "configuration": configuration, "provenance": {"torch": "2.14"}}
    defaults["prompts"] = {name: (f"an ECG with {name}", name) for name in CLASSES}
    return study(*tables, **defaults | fields)


def search_study(count=12, seed=0, **fields):
    rng = random.Random(seed)
    trials = []
    for number in range(count):
        status = ("finished", "pruned", "pruned", "failed")[number % 4]
        top = rng.uniform(0.6, 0.85)
        scores = [top - 0.15 / epoch for epoch in range(1, {"finished": 7, "pruned": 3, "failed": 1}[status])]
        settings = {"train.learning_rate": 10 ** rng.uniform(-5, -2), "input.kind": rng.choice(MAIN)}
        score = max(scores, default=None)
        fields_of_trial = {"epochs": len(scores), "score": score, "scores": scores, "run": f"run{number}"}
        trials.append(Trial(number=number, settings=settings, status=status, **fields_of_trial))
    winner = max((trial for trial in trials if trial.status == "finished"), key=lambda trial: trial.score).number
    importance = {"input.kind": 0.2, "train.learning_rate": 0.8}
    search = SearchRecord(objective="validation AUROC", trials=trials, winner=winner, importance=importance)
    return study(**{"name": "search", "search": search, "evaluation_split": "validation", "experiment": "7"} | fields)


def large_study():
    rng = random.Random(0)
    models = {f"Recipe {index}": model(f"Recipe {index}", rng) for index in range(1000)}

    def fill(row, *_):
        value = rng.uniform(0.4, 0.8)
        return {"value": value, "low": value - 0.02, "high": value + 0.02, "seeds": 1, "runs": [models[row].run]}

    grid = table("grid", "ablation", tuple(models), MAIN, fill=fill)
    paired = table("paired", "difference", tuple(models), MAIN, fill=lambda *at: fill(*at) | {"p": rng.random()})
    return study(grid, paired, models=tuple(models.values()), experiment="7")


LABELS = (
    "a | b *c* _d_ `e` ~~f~~",
    "<script>alert(1)</script>",
    "[red]a[/b] <b>c</b>",
    "![x](http://example.test)",
    r"\input{nothing} 50% & #1",
    r"$\frac{$ x^2 ~y",
    "=SUM(A1:A9)",
    "--set a",
    "_two\n---\nlines: {{ 1 }}\x1b",
    '* "Größe" ≥ 5 \N{GREEK SMALL LETTER MU}V, 心',
)


def awkward_study():
    """Every text that a user can choose means something in one format or another."""
    rng, every = random.Random(0), " ".join(LABELS)

    def fill(row, *_):
        return {"value": -0.05, "p": 0.01, "detail": row, "sides": (row, "B"), "supervision": row, "rare": (row,)}

    return study(
        table("zero-shot", "zero_shot", LABELS, ["A"], fill=fill, title=every, notes=LABELS),
        table("a/b c", "difference", LABELS, ["A"], fill=fill, title=every),
        name=every,
        command=f"```\n{every}",
        disclosures=LABELS,
        prompts=dict.fromkeys(LABELS, LABELS),
        models=[model(label, rng, main=True, described={label: label}) for label in LABELS],
        cohorts=[CohortSummary(key="first", name=every, title=every, use="training", notes=LABELS, citation=every)],
    )


@pytest.fixture(scope="session")
def make():
    studies = {"full": full_study, "search": search_study, "large": large_study, "awkward": awkward_study}
    return SimpleNamespace(table=table, study=study, labels=LABELS, **studies)
