"""A study of grids as an experiment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from ecgclip_core.data.cohort import MAIN_TASK
from ecgclip_core.errors import InputError
from ecgclip_core.model.supervision import ON_REPORTS
from ecgclip_core.text.prompts import prompt_texts
from orchestrator.experiment.context import Context
from orchestrator.experiment.spec import CellSpec, Experiment, TableSpec
from orchestrator.records import CardText
from orchestrator.studies.clip import prose
from orchestrator.studies.clip.graph import ClipGraph
from orchestrator.studies.clip.grids import Declared, GridTables
from orchestrator.studies.clip.models import ClipModels
from orchestrator.studies.clip.published import beside_the_published
from orchestrator.studies.clip.tables import Tables
from orchestrator.studies.clip.variants import Scores, Seeds, Variants, Weights


def clip_experiment(study: Declared, context: Context) -> Experiment:
    context.take("base"), context.take("seeds")
    if context.take("init_from"):  # columns and grids vary what the weights have already settled
        study = Declared(
            study.base,
            {"Fine-tuned": {}},
            {"Fine-tuned": "main"},
            study.subgroup_tables,
            study.externals,
            study.own_metrics,
        )
    columns, externals = dict(study.main), [*study.externals, *context.take("externals")]
    for option, kind in (("weights", Weights), ("scores", Scores)):
        for name, file in context.take(option):
            if name in columns:
                raise InputError(f'--{option}: the study has a model named "{name}" already.')
            columns[name] = kind(file)
    names = [source.name for source in externals]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'Two external cohorts are named "{repeated[0]}". Give each a name of its own.')
    variants, models = Variants(context, study.base), ClipModels(ClipGraph(context), study.releases)
    main = {column: variants.of(column, column, layer, main=True) for column, layer in columns.items()}
    context.refuse_unused_settings()
    tables = Tables(models, variants, main, study.own_metrics, study.published)
    tables.add_headline()
    grids = GridTables(tables, columns)
    for grid in study.grids:
        grids.add_grid(grid)
    for classes in study.class_tables:
        grids.add_classes(classes)
    for subgroups in study.subgroup_tables:
        grids.add_subgroups(subgroups)
    for source in externals:
        tables.add_external(source)
    return Experiment(
        models=[models.run(variant) for seeds in main.values() for variant in seeds],
        tables=tables.planned,
        card=partial(_card, models, main, (*_limitations(main, tables.planned), *tables.unchecked)),
        configuration=beside_the_published(
            context, [one[0].recipe for one in main.values() if one[0].origin == "trained"]
        ),
    )


def _limitations(main: Mapping[str, Seeds], tables: Sequence[TableSpec]) -> tuple[str, ...]:
    cells = (cell for table in tables for cell in table.cells.values() if isinstance(cell, CellSpec))
    on_reports = any(
        model.lineage and model.lineage.supervision == ON_REPORTS for cell in cells for model in cell.models
    )
    found = [prose.ON_REPORTS, prose.VALIDATION_LABELS] if on_reports else [prose.VALIDATION_LABELS]
    chosen = [
        name for name, (one, *_) in main.items() if one.origin == "trained" and one.recipe.train.keep == "best_auroc"
    ]
    return (*found, f"{prose.CHOSEN_BY_LABELS} {', '.join(chosen)}.") if chosen else tuple(found)


def _card(models: ClipModels, main: Mapping[str, Seeds], limitations: tuple[str, ...]) -> CardText:
    text: dict[str, object] = {"limitations": limitations}
    for variant, *_ in main.values():
        if (export := models.run(variant).export) and models.context.done(models.run(variant).step):
            prompts = models.graph.prompts(variant)[MAIN_TASK]
            text |= {
                "usage": prose.usage(export.file, type(variant.recipe.input).__name__.lower()),
                "prompts": {name: tuple(prompt_texts({name: texts})) for name, texts in prompts.items()},
            }
    return prose.CARD.model_copy(update=text)
