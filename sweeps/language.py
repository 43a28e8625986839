"""Does an ECG-language model read the ECG, or guess from the question? Each model beside five controls.

python sweeps/language.py
python sweeps/language.py --data DIR --preset cpu --seeds 3
"""

from typing import Any

from sweeps.api import (
    EcgChat,
    EcgQa,
    LanguageRecipe,
    LanguageStudy,
    Patches,
    Picture,
    Preset,
    Pulse,
    StatementQuestions,
    Tower,
    main,
)
from sweeps.recipe import best_recipe

ON_CPUS: dict[str, Any] = {
    "signal.rate_hz": 100,
    "model.ecg_position": "after",
    "model.system": "",
    "train.device": "cpu",
    "train.batch_size": 2,
    "group": 8,
}
CHANGES: dict[str, dict[str, Any]] = {
    "paper": {},
    "cpu": ON_CPUS
    | {"train.workers": 1, "train.learning_rate": 4e-4, "model.longest_answer": 24}
    | {"questions": {"train": 1400, "validation": 200, "test": 600}},
    "demo": ON_CPUS
    | {"model.name": None, "model.longest_answer": 4, "train.learning_rate": 3e-3, "train.epochs": 3}
    | {"questions": {"train": 640, "validation": 80, "test": 200}},
}


def language(preset: Preset) -> LanguageStudy:
    few_tokens = preset.name != "paper"
    base = LanguageRecipe(cohort=preset.recipe.cohort, tower=best_recipe(preset)).changed(CHANGES[preset.name])
    study = LanguageStudy(
        "language",
        base,
        {
            "One token": {},
            "Time patches": {"ecg": Patches(count=4 if few_tokens else 50)},
            "Sheet": {"ecg": Picture(px_per_mm=1, rows=4, columns=1) if few_tokens else Picture()},
            "ECG-CLIP tower": {"ecg": Tower()},
            "Gated tower": {"ecg": Tower(gates=32)},
        },
    )
    ends = ["One token", "Gated tower"]
    if preset.name == "demo":
        study.compare(StatementQuestions(choose=0, query=0))
        study.compare(StatementQuestions(name="given-away", choose=0, query=0, give_away=True), rows=["Gated tower"])
    elif preset.name == "cpu":
        study.compare(StatementQuestions())
        noise = EcgQa(name="ecg-qa-noise", parts=("train",), attributes=("noise",), split="folds")
        study.compare(noise, rows=ends, changes={"questions.train": 800})
        reports = {"questions.train": 256, "questions.validation": 64, "model.longest_answer": 48}
        study.compare(Pulse(), rows=ends, changes=reports)
    else:
        for questions in (StatementQuestions(), EcgQa(), Pulse(), EcgChat()):
            study.compare(questions)
    return study


if __name__ == "__main__":
    main(language)
