from dataclasses import replace

import numpy as np
import pytest

from ecgclip_core.data.files.read import read_ecg
from orchestrator.experiment.export import export_models
from orchestrator.steps.score import SCORES
from sweeps.presets import DEMO
from sweeps.recipe import recipe
from tests.bundles import loaded
from tests.studies import QUICK, cell, main_models, main_node, one_model, plan_of, run

STUDY = recipe(replace(DEMO, recipe=QUICK))


def test_each_rung_keeps_the_changes_above_it_and_the_last_is_the_best_model(generated, tmp_path):
    program = plan_of(STUDY, tmp_path, generated, seeds=2)
    ladder = next(table for table in program.tables if table.key == "ladder-difference")
    rungs = [[model.step for model in one.models] for one in ladder.cells.values()]
    plain = main_node(plan_of(one_model(), tmp_path, generated))
    ids = [[program.plan.node(step).id for step in rung] for rung in rungs]
    assert ids[0][1] == plain.id and all(len(rung) == 2 for rung in ids)  # one seed of each side
    assert [second for _, second in ids[1:]] == [first for first, _ in ids[:-1]]
    assert (
        ids[-1][0] == program.plan.node(next(one.step for one in main_models(program) if one.column == "Waveform")).id
    )


@pytest.mark.slow
def test_the_best_recipe_trains_on_every_input_and_its_export_scores_alike(generated, tmp_path, monkeypatch):
    program = run(STUDY, tmp_path / "store", generated, only=("zero-shot", "unseen conditions"))
    record = program.snapshot().study
    assert cell(record, "zero-shot", "Superclass", "Label-supervised").supervision == "label-supervised"
    assert cell(record, "unseen-conditions", "LVH", "Unseen").supervision == "unseen"

    cohort, unseen = (
        program.cohorts.usable()[0],
        next(node for node in program.plan.nodes.values() if node.name.startswith("captions Unseen")),
    )
    captions = unseen.result.files.read_json("captions.json")
    for split in captions:
        held_out = cohort.split(split)["labels:subclass"].list.contains("LVH").to_numpy()
        assert held_out.any() and not np.array(captions[split], object)[held_out].any()
        assert any(captions[split]) and not any("hypertroph" in caption for caption in captions[split])

    names = export_models(program.plan.store, program.journal(), tmp_path)
    alone = loaded((tmp_path / "modeling_ecgclip.py").read_text(), tmp_path, "modeling_recipe", monkeypatch)
    signal = read_ecg(cohort.split("test")["file"][0]).signal_mv
    for name, model in zip(names, main_models(program), strict=True):
        stored = program.plan.node(model.export.scores).result.arrays(SCORES)["superclass/probabilities"][0]
        np.testing.assert_allclose(
            list(alone.zero_shot(alone.from_pretrained(tmp_path / name), signal, 100).values()), stored, atol=1e-3
        )
