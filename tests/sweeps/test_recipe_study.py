from dataclasses import replace

import numpy as np
import pytest

from ecgclip_core.data.files.read import read_ecg
from orchestrator.steps.score import SCORES
from orchestrator.study.export import export_models
from sweeps.presets import DEMO
from sweeps.recipe import recipe
from tests.bundles import loaded
from tests.studies import QUICK, cell, plan_of, run

STUDY = recipe(replace(DEMO, recipe=QUICK))


def test_each_rung_keeps_the_changes_above_it_and_the_last_is_the_best_model(generated, tmp_path):
    program = plan_of(STUDY, tmp_path, generated, seeds=2)
    ladder = next(table for table in program.tables if table.key == "ladder-difference")
    rungs = [ladder.quantities[row, "Ladder"] for row in ladder.rows]
    assert rungs[0].second.arm[0].recipe == QUICK
    assert [rung.second.arm[0].recipe for rung in rungs[1:]] == [rung.first.arm[0].recipe for rung in rungs[:-1]]
    assert list(rungs[-1].first.arm) == list(program.arms.main["Waveform"][:1])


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
    for name, arm in zip(names, program.arms.main.values(), strict=True):
        stored = program.plan.node(program.wiring.scoring(arm[0]).step).result.arrays(SCORES)[
            "superclass/probabilities"
        ][0]
        np.testing.assert_allclose(
            list(alone.zero_shot(alone.from_pretrained(tmp_path / name), signal, 100).values()), stored, atol=1e-3
        )
