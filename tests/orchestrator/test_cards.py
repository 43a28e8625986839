"""Each kind of card against what really ran."""

import re

import numpy as np
import polars as pl
import pytest
from huggingface_hub import ModelCard

from ecgclip_core.data.cohort import SUPERCLASSES
from ecgclip_core.data.files.read import read_ecg
from ecgclip_core.data.synthetic import generate
from ecgclip_core.errors import InputError
from ecgclip_core.inference import from_pretrained
from orchestrator.experiment.export import export_models
from orchestrator.steps.measure import Measure
from reports.escaping import markdown
from sweeps.ablations import ablations
from sweeps.api import Chapman, Encoder, LabelCaptions, Manifest, ResNet1d, Study, Waveform, Weights, WfdbFolder
from sweeps.presets import DEMO
from tests.studies import QUICK, card_of, cell, main_models, main_node, one_model, plan_of, run

SMALL = QUICK.changed({"input": Waveform(), "encoder": ResNet1d(widths=(8, 16), blocks=1, stem_stride=4)})


def section(card, title):
    return re.split(r"\n#{2,3} ", card.split(f"# {markdown(title)}", 1)[1])[0]


def manifest(records, folder, name, **columns):
    """Of copies of `records`, as a hospital's own files."""
    folder.mkdir()
    for number, file in enumerate(records["file"]):
        np.save(folder / f"{number}.npy", read_ecg(file).signal_mv)
    table = records.select(
        file=pl.int_range(pl.len()).cast(str) + ".npy",
        labels=pl.col("labels:superclass").list.join(";"),
        patient="own-" + pl.col("patient"),
        rate=100,
        units=pl.lit("mV"),
        **columns,
    )
    table.write_csv(folder / "manifest.csv")
    return Manifest(path=folder / "manifest.csv", name=name)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Records that are in no other cohort of these tests."""
    folder = tmp_path_factory.mktemp("others")
    generate(folder, records=150, external_records=10, seed=5)
    cohort = plan_of(one_model(), folder / "store", folder).cohorts.usable()[0]
    return cohort.records.filter("scored")


@pytest.fixture(scope="module")
def parent(generated, tmp_path_factory):
    """A label-supervised model with prompts of its own, and its export."""
    folder = tmp_path_factory.mktemp("parent")
    changes = {"captions": LabelCaptions(), "loss": "Sigmoid", "prompts.relative": False, "prompts.templates": ["{}"]}
    runner = run(one_model(SMALL.changed(changes)), folder / "store", generated, only=("zero-shot",))
    return runner, folder / export_models(runner.plan.store, runner.journal(), folder)[0]


@pytest.mark.slow
def test_each_table_names_the_cohort_split_and_count_that_its_steps_measured(generated, others, tmp_path):
    site = manifest(others.head(37), tmp_path / "site", "My_Site")
    study = Study("odd", base=SMALL)
    study.models({"A | B": {}, "A": {"train.seed": 1}})
    study.external(Chapman())
    study.external(site)
    runner = run(study, tmp_path / "store", generated)
    record, card = runner.snapshot().study, card_of(runner)
    titles = {"external-chapman": "Synthetic Chapman-Shaoxing", "external-my-site": site.title}
    checked = set()
    for table, planned in zip(record.tables, runner.tables, strict=False):
        sizes = {
            int(step.truth.value.include.sum())
            for one in planned.cells.values()
            for step in getattr(one, "steps", ())
            if isinstance(step, Measure)
        }
        (size,) = sizes
        where = titles.get(table.key.removesuffix("-difference"), "the test split of Synthetic PTB-XL")
        text = section(card, table.title)
        assert f"scored on {size} records of {markdown(where)}." in text, table.key
        assert ("not clinically reviewed" in text) == table.key.startswith("external-chapman"), table.key
        checked.add(size)
    assert 37 in checked
    for model in main_models(runner):
        assert f"{runner.context.result(model.step).facts['parameters']:,}" in section(card, "Variants")


def test_given_weights_keep_their_prompts_and_their_supervision(parent, generated, tmp_path):
    origin, file = parent
    study = one_model()
    study.models({"Given": Weights(file)})
    runner = run(study, tmp_path, generated, only=("zero-shot",))
    given, own = (
        cell(one.snapshot().study, "zero-shot", "Superclass", column)
        for one, column in ((runner, "Given"), (origin, "Model"))
    )
    assert given.value == pytest.approx(own.value, abs=1e-6) and given.supervision.startswith("label-supervised")
    for card in map(card_of, (runner, origin)):
        assert {result.task_type for result in ModelCard(card).data.eval_results} == {"other"}
        assert "### Classification by prompts" in card and "Zero-shot" not in card


def test_a_fine_tuned_model_has_its_parents_size_data_and_supervision(parent, others, tmp_path):
    origin, file = parent
    ward = manifest(others, tmp_path / "ward", "ward", report="report", split="split")
    tuned = one_model(QUICK.starting_from(file).changed({"cohort": ward}))
    runner = run(tuned, tmp_path / "store", None, only=("zero-shot",))
    card, (model,) = card_of(runner), (one for one in runner.snapshot().study.models if one.main)
    assert model.parameters == main_node(origin).result.facts["parameters"]
    details = section(card, "Model details")
    assert "**Fine-tuned from**: a model trained on Synthetic PTB-XL (label-supervised)" in details
    assert "from scratch" not in details and "**Supervision**: label-supervised" in details
    assert "Untrained" not in card and "tower before training" in card
    assert "trained on synthetic ECGs" in card

    (name,) = export_models(runner.plan.store, runner.journal(), tmp_path / "out")
    again = one_model()
    again.models({"Again": Weights(tmp_path / "out" / name)})
    lineage = main_models(plan_of(again, tmp_path / "store", None, overrides={"cohort": ward}))[0].lineage
    assert [one.trained_on.name for one in lineage.generations()] == ["ward", "ptb-xl"]
    assert list(from_pretrained(tmp_path / "out" / name).thresholds) == list(SUPERCLASSES)


def test_the_data_of_a_parent_is_credited(parent, generated, tmp_path):
    study = one_model()
    study.models({"Given": Weights(parent[1])})
    runner = plan_of(study, tmp_path, generated)
    model = main_models(runner)[0]
    real = model.lineage.trained_on.model_copy(update={"synthetic": False, "citation": "Wagner et al. (2020)."})
    object.__setattr__(model, "lineage", model.lineage.model_copy(update={"trained_on": real}))
    assert "Data: Wagner et al. (2020)." in section(card_of(runner), "Citations")


def test_a_folder_of_records_is_not_said_to_be_split_by_patient(generated, tmp_path):
    changes = {"cohort": WfdbFolder(path=generated / "ecg-arrhythmia"), "captions": LabelCaptions(), "loss": "Sigmoid"}
    card = card_of(run(one_model(SMALL.changed(changes)), tmp_path, None, only=("zero-shot",)))
    assert "split by record" in card and "resamples of records" in card and "Patients scored" not in card


class Pretrained(Encoder):
    def build(self, shape, pretrained):
        raise NotImplementedError


def test_an_encoder_that_may_be_pretrained_is_not_called_untrained(generated, tmp_path):
    card = card_of(plan_of(one_model(SMALL.changed({"encoder": Pretrained()})), tmp_path, generated))
    assert "Model tower before training, probe" in card and "Untrained" not in card


def test_each_setting_has_its_true_source(generated, tmp_path):
    def sources(study):
        runner = plan_of(study, tmp_path, generated)
        return {line.name: line for line in runner.snapshot().study.configuration}, card_of(runner)

    for study in (ablations(DEMO), one_model(SMALL.changed({"loss": "Sigmoid"}))):
        lines, card = sources(study)
        assert (lines["train.epochs"].source, lines["train.epochs"].published) == ("changed", "50")
        assert lines["text.name"].stated and lines["signal.highpass_hz"].source == "published"
        assert "This is not the published recipe" in card and "re-implement" not in card
    assert (lines["loss.kind"].source, lines["encoder.widths"].source) == ("changed", "own")
    lines, card = sources(ablations(DEMO))
    assert lines["input.low_hz"].source == lines["input.high_hz"].source == "published"
    assert re.search(r"\| ViT, tiny \| \*not run\* \|  \|", card)  # ViT-B/16's figures are not this row's


def test_a_fine_tuned_model_claims_no_starting_temperature(parent, generated, tmp_path):
    study = one_model(QUICK.starting_from(parent[1]))
    card = card_of(plan_of(study, tmp_path, generated))
    assert "loss.temperature" not in card and "temperature from its parent's" in card
    with pytest.raises(InputError, match="temperature of its weights"):
        plan_of(study, tmp_path, generated, overrides={"loss.temperature": 0.5})


def test_a_card_says_that_it_cannot_check_what_given_weights_saw(parent, generated, tmp_path):
    study = one_model()
    study.models({"Own": {}, "Given": Weights(parent[1])})
    study.external(Chapman())
    card = card_of(plan_of(study, tmp_path, generated))
    for title in ("Limitations", "External validation: Synthetic Chapman-Shaoxing"):
        assert "cannot check which records Given" in section(card, title)
