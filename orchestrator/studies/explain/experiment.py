"""The explanation study as an experiment."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial

from ecgclip_core.data.cohort import MAIN_TASK
from ecgclip_core.explain.chat import Chat
from ecgclip_core.explain.chats.endpoint import Endpoint
from ecgclip_core.explain.chats.stand_in import StandIn
from ecgclip_core.explain.gallery import worked_example
from ecgclip_core.explain.recipe import ExplainRecipe
from ecgclip_core.explain.worked_example import WorkedExample
from orchestrator.experiment.configuration import configuration
from orchestrator.experiment.context import Changes, Context
from orchestrator.experiment.spec import Experiment
from orchestrator.records import CardText
from orchestrator.studies.explain.classifiers import Classifiers
from orchestrator.studies.explain.graph import GUIDED, UNGUIDED, reporting
from orchestrator.studies.explain.tables import ReportTables

STATED = (
    *(
        "encoder.name",
        "encoder.pretrained",
        "train.epochs",
        "train.batch_size",
        "train.learning_rate",
        "subset",
        "ecgs",
    ),
    *("writing.temperature", "writing.top_k", "writing.max_tokens", "rounds", "bertscore.text.name", "bertscore.layer"),
)
CARD = CardText(
    title="Guide-grounded ECG reports",
    use="Research on how language models explain an ECG, and on how to measure that.",
    usage="ecgclip explain classifier.safetensors ECG_FILE --out page.html",
    usage_language="sh",
    reference="Enhancing Explainable Cardiac Diagnosis with Guide-Grounded Multimodal LLMs.",
    published_note="Published values are the cited authors', for their own models and data, and no result of ours.",
    limitations=(
        "No clinician has read the reports. The judge's verdicts are model-labelled.",
        "Grad-CAM shows where the classifier found support, at the coarse scale of its last feature map. It does not "
        "show that a finding is there.",
        "The published reports were written by gemini-2.5-flash-lite. The guide won 62% of verdicts with Gemini as the "
        "judge, and 76% with GPT-4o-mini.",
    ),
)
EXAMPLES = 3


def explain_experiment(declared: ExplainRecipe, backbones: Mapping[str, Changes], context: Context) -> Experiment:
    recipe, split = context.changed(declared), context.options.split
    context.refuse_unused_settings()
    classifiers = Classifiers(context, recipe)
    reports = ReportTables(
        context, reporting(recipe, classifiers.cohort, split, classifiers.main[0].step), classifiers.cohort
    )
    roles = {"writer": recipe.writer, "judge": recipe.judge}
    roles |= {"translator": recipe.translator} if recipe.translator and not recipe.translations else {}
    roles |= {"condenser": recipe.condenser} if recipe.references else {}
    if stand_ins := [role for role, chat in roles.items() if isinstance(chat, StandIn)]:
        none = "No language model is used. " if len(stand_ins) == len(roles) else ""
        context.disclose(f"{none}Fixed rules stand in as the {', '.join(stand_ins)}.")
    if recipe.bertscore.text.name is None:
        context.disclose("BERTScore uses an untrained encoder, so it measures little more than shared words.")
    for role, chat in roles.items():
        if isinstance(chat, Endpoint):
            sent = {"writer": "ECG sheets", "condenser": "your references"}.get(role, "the ECGs' reports")
            context.say(f"The {role} is an endpoint: {sent} go to {chat.url}.")
    tables = [classifiers.per_class(split, "classifier", "Classifier")]
    if split == "test":
        tables.append(classifiers.per_class("validation", "classifier-validation", "Classifier, on validation"))
    hidden = ("cohort", "guide", "references", "translations", "writer", "judge", "condenser", "translator")
    ours, theirs = ([context.shown(one, hidden)] for one in (recipe, ExplainRecipe()))
    card, examples = _card(recipe, roles, len(reports.steps.records)), cache(partial(_examples, reports))

    def with_examples() -> CardText:
        is_shown = not classifiers.cohort.private and context.done(*reports.written)
        return card.model_copy(update={"examples": examples()}) if is_shown else card

    return Experiment(
        models=classifiers.main,
        tables=[*tables, *classifiers.backbones(backbones), *reports.planned()],
        card=with_examples,
        configuration=configuration(ours, theirs, STATED),
    )


def _examples(reports: ReportTables) -> tuple[WorkedExample, ...]:
    """The first ECGs of the sample, so none is picked for how it turned out."""
    return tuple(
        worked_example(
            f"{reports.cohort.title}, record {record['record']}",
            reports.evidence[at],
            {arm: reports.reports(arm)[at] for arm in (GUIDED, UNGUIDED)},
            {"True classes": ", ".join(record[f"labels:{MAIN_TASK}"]), "Reference report": record["report"]},
        )
        for at, record in enumerate(reports.steps.records.head(EXAMPLES).iter_rows(named=True))
    )


def _card(recipe: ExplainRecipe, roles: Mapping[str, Chat], ecgs: int) -> CardText:
    guide = (
        "condensed from the user's references, so model-written" if recipe.references else "built in and model-written"
    )
    english = "from a file, which the sample is drawn from" if recipe.translations else "by model-labelled rules"
    scorer = recipe.bertscore.text.title() if recipe.bertscore.text.name else "untrained"
    facts = {
        "Signal": recipe.signal.describe(),
        "Input": recipe.input.describe(),
        "Classifier": f"{recipe.encoder.describe()}; {recipe.train.describe()}; the best validation AUROC is kept",
        "Reports": f"{ecgs:,} ECGs drawn at random, from the first seed's classifier",
        "Guide": "the user's own" if recipe.guide else f"{guide}, and not clinically reviewed",
        **{role.capitalize(): chat.describe() for role, chat in roles.items()},
        **({} if "translator" in roles else {"Translations": english}),
        "BERTScore": f"{scorer}, layer {recipe.bertscore.layer}",
    }
    return CARD.model_copy(update={"facts": facts})
