"""The language study as an experiment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.language.connectors import Tower
from ecgclip_core.language.predictions import answers_to, read_predictions
from ecgclip_core.language.questions import QuestionSet
from ecgclip_core.language.recipe import LanguageRecipe
from orchestrator.experiment.configuration import configuration
from orchestrator.experiment.context import Changes, Context, file_stems
from orchestrator.experiment.spec import Experiment, NoValueError, TableSpec
from orchestrator.records import CardText
from orchestrator.studies.language.graph import QuestionGraph
from orchestrator.studies.language.tables import EVERY_TYPE, QuestionTables

STATED = ("signal.rate_hz", "model.rank", "model.alpha", "train.learning_rate")
CARD = CardText(
    title="Does the model read the ECG?",
    use="Research on how language models use an ECG, and on how to measure that.",
    usage_language="sh",
    reference=(
        "Han et al. (2026), encoder-free ECG-language models. arXiv:2601.18798. Its accuracy was 30.55 with the ECG and "
        "30.05 without."
    ),
    limitations=(
        "A model that shows no gain may still use the ECG a little: its interval says how much at most.",
        "Zeros and only text are inputs that the model never met in training, so they may understate what the question "
        "alone gives. The other controls do not.",
        "Stock phrases raise BLEU whether or not the answer is true.",
    ),
)


@dataclass(frozen=True)
class Comparison:
    questions: QuestionSet
    rows: Sequence[str] | None  # None: every model
    changes: Changes


def language_experiment(
    declared: LanguageRecipe, rows: Mapping[str, Changes], comparisons: Sequence[Comparison], context: Context
) -> Experiment:
    context.take("seeds")
    brought, files = context.take("weights"), context.take("scores")
    names = [*rows, *(name for name, _ in (*brought, *files))]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'The study has a model named "{repeated[0]}" already.')
    towers = {name: {"ecg": Tower(), "tower": file} for name, file in brought}
    rows, predictions = {**rows, **towers}, {name: (read_predictions(file), file) for name, file in files}
    base, graphs, tables, models = (
        context.changed(declared),
        list[QuestionGraph](),
        list[TableSpec](),
        dict[str, LanguageRecipe](),
    )
    for comparison in comparisons:
        name, shared = comparison.questions.name, context.changed(declared.changed(comparison.changes))
        chosen = rows if comparison.rows is None else [*comparison.rows, *towers]
        models |= (recipes := {row: shared.changed(rows[row]) for row in chosen})
        try:
            graphs.append(graph := QuestionGraph(context, comparison.questions, shared, recipes, file_stems(rows)))
        except DataAbsentError as error:
            context.say(f"data absent ({name}): {error}")
            cells = {(row, EVERY_TYPE, "accuracy"): NoValueError("data absent", str(error)) for row in recipes}
            title = f"Signal gain in accuracy: {name}"
            tables.append(
                TableSpec(f"{name}-gain-accuracy", title, dict(cells.items()), "gain", ("Model", "Questions"))
            )
            continue
        for row, (given, file) in predictions.items():
            if answers := answers_to([question.id for question in graph.reported.questions], name, given, file):
                graph.add_answers(row, answers)
        tables += QuestionTables(graph).planned()
    for row, (_, file) in predictions.items():
        if graphs and not any(row in graph.rows for graph in graphs):
            raise InputError(
                f"{file} answers none of the study's questions. Their ids are in the report's questions-*.csv."
            )
    if base.model.name is None:
        context.disclose("A tiny model that starts from scratch stands in for the pretrained language model.")
    ours, theirs = ([context.shown(recipe, ("cohort", "tower", "ecg"))] for recipe in (base, LanguageRecipe()))
    return Experiment(
        models=[model for graph in graphs for model in graph.models()],
        tables=tables,
        card=_card(base, models, graphs),
        configuration=configuration(ours, theirs, STATED),
    )


def _card(base: LanguageRecipe, models: Mapping[str, LanguageRecipe], graphs: Sequence[QuestionGraph]) -> CardText:
    facts = {"Language model": base.model.describe(), "Signal": base.signal.describe()}
    for name, recipe in models.items():
        parts = [recipe.ecg.describe(), *(["through a layer that depends on the question"] if recipe.ecg.gates else [])]
        facts[name] = ", ".join(parts) + (f"; {recipe.model.describe()}" if recipe.model != base.model else "")
    for graph in graphs:
        sizes = ", ".join(f"{len(sample.questions):,} {split}" for split, sample in graph.samples.items())
        facts[f"Questions of {graph.set.name}"] = f"{graph.set.title()}: {sizes}"
    file = next((model.export.file for graph in graphs for model in graph.models() if model.export), "")
    return CARD.model_copy(
        update={
            "facts": facts,
            "sources": tuple(dict.fromkeys(filter(None, (graph.set.citation() for graph in graphs)))),
            "usage": file and f'ecgclip ask {file} ECG_FILE "QUESTION"',
            "sheets": {f"questions-{graph.set.name}": graph.listed() for graph in graphs if not graph.private},
        }
    )
