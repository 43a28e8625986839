"""What the card says, given what the record holds."""

import pytest
from huggingface_hub import ModelCard

from orchestrator.records import Cell, CohortSummary, Failure, Table
from reports.authorship import Card
from reports.card import render_card
from reports.document import compose
from reports.findings import table_findings


def card_of(study, card=None):
    card = card or Card()
    return render_card(study, card, compose(study, card, {}))


def section(text, title):
    return text.split(f"\n## {title}\n")[1].split("\n## ")[0]


def scores(make, role, cells, column="Scalogram", metric="auroc"):
    """One column, from row -> (value, low, high) or row -> fields."""

    def fill(row, *_):
        fields = cells[row]
        return {"seeds": 1} | (
            fields if isinstance(fields, dict) else dict(zip(("value", "low", "high"), fields, strict=True))
        )

    return make.table(role, role, tuple(cells), (column,), (metric,), fill)


def test_the_hub_reads_the_results_of_the_record(make):
    study = make.full()
    data = ModelCard(card_of(study)).data
    results = {(r.task_type, r.dataset_type, r.dataset_split, r.metric_name): r.metric_value for r in data.eval_results}
    for key, dataset in (("zero-shot", "ptb-xl"), ("external-chapman", "chapman")):
        (table,) = (table for table in study.tables if table.key == key)
        for cell in table.cells:
            name = f"{cell.metric.upper()}, {cell.row} ({cell.column})"
            assert results["zero-shot-classification", dataset, "test", name] == pytest.approx(cell.value, abs=5e-5)
    assert {r.dataset_name for r in data.eval_results} == {"PTB-XL 1.0.3", "Chapman-Shaoxing (partial)"}


def test_synthetic_results_are_claimed_for_no_real_data_set(make):
    text = card_of(make.full(synthetic=True))
    assert {result.dataset_type for result in ModelCard(text).data.eval_results} == {"synthetic"}
    assert "ptb" not in text.split("\n---\n")[0].lower()
    assert "synthetic" in ModelCard(text).text.strip().splitlines()[0]


def test_another_models_scores_are_not_in_the_metadata(make):
    study = make.full()
    foreign = study.models[0].model_copy(update={"origin": "scores"})
    data = ModelCard(card_of(study.model_copy(update={"models": (foreign, *study.models[1:])}))).data
    cells = [cell for table in study.tables if table.role in ("zero_shot", "probe", "external") for cell in table.cells]
    own = [round(cell.value, 4) for cell in cells if foreign.run not in cell.runs]
    assert [result.metric_value for result in data.eval_results] == own and len(own) < len(cells)


def test_the_card_has_every_section_and_table_and_invents_no_author(make):
    study = make.full()
    text = card_of(study)
    for title in ("Model details", "Variants", "Intended use", "Out of scope", "Training data", "Preprocessing"):
        assert section(text, title).strip()
    assert all(f"### {table.title}" in text for table in study.tables)
    assert 'from_pretrained("main_scal.safetensors", representation="scalogram")' in section(text, "How to use")
    assert "| Epochs | 6 | changed from the published 50 |" in section(text, "Configuration")
    assert "| CD | 72 | 59118001, 164909002 |" in text and "not clinically reviewed" in text
    assert text.count("Fidan") == section(text, "Citations").count("Fidan") == 1
    assert ModelCard(text).data.license is None and "**Authors**: not stated" in text


def test_a_small_preset_cannot_pass_for_the_published_one(make):
    text = card_of(make.full())
    assert "resnet10t" in section(text, "Model details")
    assert "ResNet-50" not in text and "ClinicalBERT" not in text
    assert "not the published recipe. It differs in: Epochs" in section(text, "Limitations")


def test_a_published_value_never_stands_in_for_a_result(make):
    text = card_of(make.study(scores(make, "zero_shot", {"Superclass": {"published": 0.421}}, metric="f1")))
    assert "| Row | Scalogram | Published Scalogram |" in text
    assert "| Superclass | *not run* | 0.421 |" in text
    assert text.count("0.421") == 1 and "F1 rests on unknown thresholds" in text


def test_a_class_below_chance_is_named_with_the_verdict_of_its_interval(make):
    cells = {"CD": (0.44, 0.41, 0.47), "MI": (0.49, 0.46, 0.52), "HYP": (0.51, 0.48, 0.54)}
    table = scores(make, "per_class", cells).model_copy(update={"headline": True})
    summary = section(card_of(make.study(table)), "Summary")
    assert "excludes 0.5, for CD 0.440 [0.410, 0.470]." in summary
    assert "includes 0.5, for MI 0.490 [0.460, 0.520]." in summary
    assert "HYP" not in summary


@pytest.mark.parametrize(("value", "said"), [(0.59, "do not overlap"), (0.68, "intervals overlap"), (0.75, None)])
def test_zero_shot_below_age_and_sex_is_said(make, value, said):
    bar = ("baseline", "Age and sex", "Superclass")
    cell = {"value": value, "low": value - 0.02, "high": value + 0.02, "baselines": [bar]}
    zero_shot = scores(make, "zero_shot", {"Superclass": cell})
    baseline = scores(make, "baseline", {"Age and sex": (0.69, 0.67, 0.71)}, "Superclass")
    summary = section(card_of(make.study(zero_shot, baseline)), "Summary")
    assert ("below the baseline “Age and sex”" in summary) == bool(said)
    assert said is None or said in summary


@pytest.mark.parametrize(
    ("value", "p", "said"),
    [
        (0.06, 0.0009, "significantly higher for A than for B (+0.060 [+0.040, +0.080], p < 0.001)"),
        (-0.06, 0.01, "significantly lower for A than for B"),
        (0.03, 0.0498, "higher for A than for B (+0.030 [+0.010, +0.050], p < 0.050)"),
        (0.03, 0.08, "p = 0.080), although the uncorrected interval excludes zero."),
        (0.01, 0.4, "A and B do not differ significantly in AUROC (+0.010 [\N{MINUS SIGN}0.010, +0.030], p = 0.400)."),
    ],
)
def test_significance_follows_the_corrected_p(make, value, p, said):
    cell = {"value": value, "low": value - 0.02, "high": value + 0.02, "p": p, "p_raw": 0.0001, "sides": ("A", "B")}
    text = card_of(make.study(scores(make, "difference", {"Superclass": cell}, "A - B")))
    assert said in section(text, "Summary") and "Holm's correction" in text


@pytest.mark.parametrize(("p", "said"), [(0.01, "differs significantly between subgroups: F - M"), (0.3, "No gap in")])
def test_a_subgroup_gap_is_a_limitation(make, p, said):
    gap = scores(make, "gap", {"F - M": {"value": 0.05, "p": p, "sides": ("F", "M")}})
    assert said in section(card_of(make.study(gap)), "Limitations")


def test_troubles_come_before_any_number_and_only_when_there_are_some(make):
    study = make.full(cohorts=())
    assert ">" not in card_of(study).split("## Summary")[0]
    troubled = study.model_copy(
        update={
            "complete": False,
            "evaluation_split": "validation",
            "disclosures": ("Stale results were kept.",),
            "failures": (Failure(step="train ViT", cause="The loss is NaN.", log="logs/vit.log"),),
            "models": (study.models[0].model_copy(update={"collapsed": True}), *study.models[1:]),
            "cohorts": make.full().cohorts,
            "tables": [table.model_copy(update={"split": "validation"}) for table in study.tables],
        }
    )
    text = card_of(troubled)
    top = text.split("## Summary")[0]
    for said in ("unfinished", "1 step failed", "chose checkpoints and thresholds", "Stale results were kept."):
        assert said in top
    assert "collapsed for Main / Spectrogram" in top and "596 of 10,247" in top
    assert "Training collapsed (" in section(text, "Results")
    assert "| train ViT | The loss is NaN. | logs/vit.log |" in text
    assert {r.dataset_split for r in ModelCard(text).data.eval_results if r.dataset_type == "ptb-xl"} == {"validation"}


def test_data_left_out_is_counted_and_a_private_cohort_lists_no_id(make):
    fields = {"use": "training", "expected": 400, "kept": {"train": 397}, "exclusions": {"too short": 3}}
    own = CohortSummary(name="own", title="Own", private=True, excluded=("MRN-4711",), **fields)
    absent = CohortSummary(name="far", title="Far", use="external", absent="Fetch it first.")
    text = card_of(make.study(cohorts=(own, absent)))
    assert "3 of 400 records (0.75%)" in text and "too short (3)" in text and "Far could not be used" in text
    assert "MRN" not in text


def test_intervals_say_what_they_cover(make):
    one, three = card_of(make.full()), card_of(make.full(seeds=3))
    assert "test sampling only" in one and "±" not in one
    assert "test sampling only" not in three and "means over 3 seeds" in three
    half_done = make.study(scores(make, "ablation", {"ViT": {"value": 0.6, "seeds": 2, "spread": 0.01}}), seeds=3)
    assert "0.600 ± 0.010" in card_of(half_done) and "Only 2 of 3 seeds (ViT)" in card_of(half_done)


def test_rare_classes_left_out_classes_and_supervision_are_named_for_their_rows(make):
    cells = {
        "Male": {"value": 0.7, "rare": ("PMI",), "supervision": "unseen"},
        "Female": {"value": 0.6, "left_out": ("SEHYP",), "supervision": "label-supervised"},
    }
    text = card_of(make.study(scores(make, "subgroup", cells)))
    assert "| Male | 0.700† |" in text and "under 20 positives (Male): PMI" in text
    assert "| Female | 0.600‡ |" in text and "negatives (Female): SEHYP" in text
    assert "Supervision: unseen (Male); label-supervised (Female)." in text


def test_a_pruned_trial_never_ranks_above_a_finished_one(make):
    study = make.search()
    text = card_of(study)
    statuses = [line.split(" | ")[1] for line in section(text, "Search").splitlines() if line.startswith("| ")][2:]
    assert statuses[:4] == ["**winner**", "finished", "finished", "pruned"]
    assert f"Trial {study.search.winner} won" in text and "train.learning_rate 80%, input.kind 20%" in text


@pytest.mark.parametrize(
    ("licence", "hub"), [("MIT", "mit"), ("CC BY-NC 4.0", "cc-by-nc-4.0"), ("Ward 7 only", "other")]
)
def test_a_licence_gets_the_identifier_that_the_hub_knows(make, licence, hub):
    text = card_of(make.study(), Card(licence=licence))
    assert ModelCard(text).data.license == hub and f"**Licence**: {licence}" in text


def test_a_gain_is_worded_by_its_interval_and_its_corrected_p_value():
    found = {"Sure": (10.0, 0.01), "Likely": (10.0, 0.16), "Blind": (-3.0, 1.0)}
    about = {"column": "All", "metric": "accuracy", "value": 18.7, "high": 26.0, "sides": ("Real ECG", "Zeros")}
    cells = tuple(Cell(row=row, low=low, p=p, **about) for row, (low, p) in found.items())
    table = Table(
        key="k", title="T", role="gain", rows=tuple(found), columns=("All",), metrics=("accuracy",), cells=cells
    )
    sure, likely, blind = table_findings(table)
    assert "” uses the ECG" in sure and "short of significance" in likely and "no gain" in blind


def test_a_summary_of_differences_in_several_metrics_names_the_metric_and_the_sides(make):
    def fill(row, column, metric):
        return {"value": -0.025, "p": 0.001 if (row, metric) == ("Macro", "ece") else 0.5, "sides": ("A", "B")}

    table = make.table("paired", "difference", ["Macro", "MI"], ["A - B"], ("auroc", "ece"), fill)
    assert "Macro / A - B, ECE (\N{MINUS SIGN}0.025)" in section(card_of(make.study(table)), "Summary")
