import json

import numpy as np
import pytest

from benchmarks.untrained_models import text_encoder
from ecgclip_core.errors import InputError
from ecgclip_core.explain.bertscore import bert_scores
from ecgclip_core.explain.evidence import Evidence, Spot, leads_in
from ecgclip_core.explain.guide import LONGEST_GUIDE, condensed, pieces, read_text
from ecgclip_core.explain.judging import hidden_order
from ecgclip_core.explain.mentions import asserted_classes
from ecgclip_core.explain.recipe import BertScore
from ecgclip_core.explain.report import UNDECIDED, parsed_report, worded_facts
from ecgclip_core.model.spec import Text
from tests.chat_server import REPORT


def test_a_reply_that_misses_the_schema_or_has_no_impression_is_discarded():
    assert parsed_report(json.dumps(REPORT)).impression == "Normal ECG."
    assert parsed_report(f"```json\n{json.dumps(REPORT)}\n```") == parsed_report(json.dumps(REPORT))
    bad = [
        REPORT | {"impression": " . "},
        REPORT | {"confidence": "sure"},
        REPORT | {"findings": "one"},
        {"impression": "x"},
    ]
    assert [parsed_report(reply) for reply in (*map(json.dumps, bad), "", json.dumps(REPORT)[:-9])] == [None] * 6


@pytest.mark.parametrize(
    ("impression", "classes"),
    [
        ("Normal ECG.", {"NORM"}),
        ("Abnormal ECG with normal sinus rhythm.", set()),
        ("Old inferior infarct; left bundle branch block.", {"MI", "CD"}),
        ("No evidence of infarction or ischaemia, but LVH is present.", {"HYP"}),
        ("Ischemia cannot be ruled out.", {"STTC"}),
        ("Cannot rule out anterior MI", {"MI"}),
        ("Hypertrophy is unlikely. T wave inversion in V5.", {"STTC"}),
        ("Normal electrocardiogram. St/t change. Conduction disturbance.", {"NORM", "STTC", "CD"}),
    ],
)
def test_the_classes_that_an_impression_asserts(impression, classes):
    assert asserted_classes(impression) == classes


def test_cited_leads_are_read_from_lists_and_ranges():
    assert leads_in(["Lead II, AVF", "V2-V4", "v5,6"]) == ["II", "aVF", "V2", "V3", "V4", "V5", "V6"]
    assert leads_in(["V1, V3", "in all leads"]) == ["V1", "V3"]


def test_each_round_shows_the_guided_report_first_for_a_new_half():
    order = hidden_order(40, 5, seed=1)
    assert order.sum(0).tolist() == [20] * 5 and len({tuple(turn) for turn in order.T}) == 5


def test_long_references_are_condensed_within_the_counted_calls():
    texts, calls = ["A criterion of some length. " * 2000, "Another one."], []

    def wordy(requests):
        calls.extend(requests)
        return ["word " * 2000 for _ in requests]

    assert len(condensed(texts, wordy)) <= LONGEST_GUIDE
    assert len(pieces(texts)) < len(calls) <= 2 * len(pieces(texts)) - 1
    assert "Another one." in "".join(request.text() for request in calls)


def test_a_guide_as_windows_saves_it_is_read_and_a_pdf_is_refused(tmp_path):
    (tmp_path / "guide.txt").write_bytes("ST ≥ 0.1 mV\r\nQ waves\r\n".encode("utf-8-sig"))
    assert read_text(tmp_path / "guide.txt") == "ST ≥ 0.1 mV\nQ waves"
    for content in (b"%PDF-1.7 ...", "ST".encode("utf-16"), b""):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match="UTF-8"):
            read_text(tmp_path / "bad")


@pytest.mark.slow
@pytest.mark.parametrize("layer", [2, 3])
def test_bertscore_equals_the_bert_score_package(tmp_path, layer):
    import bert_score

    folder, random = text_encoder(tmp_path / "encoder"), np.random.default_rng(layer)
    words = ["sinus", "rhythm", "linkstyp", "normal", "ekg", "förmaksflimmer", "infarct."]
    pairs = [tuple(" ".join(random.choice(words, random.integers(1, 9))) for _ in range(2)) for _ in range(20)]
    expected = bert_score.score(
        *map(list, zip(*pairs, strict=True)), model_type=str(folder), num_layers=layer, nthreads=0
    )
    ours = bert_scores([*pairs, ("", "ekg")], BertScore(text=Text(name=folder, max_tokens=512), layer=layer))
    assert ours[:-1] == pytest.approx(np.column_stack(expected), abs=1e-4)
    assert ours[-1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("top", ["MI", "NORM"])
def test_no_class_at_its_threshold_gives_no_diagnosis(top):
    spots = {top: (Spot(lead="V2", share=0.5, start_s=1, end_s=2),)}
    unsure = Evidence(probabilities={top: 0.2}, flagged=(), spots=spots, sheet=b"", overlays={})
    assert (worded_facts(unsure).impression, worded_facts(unsure).confidence) == (UNDECIDED, "low")
    assert worded_facts(unsure.model_copy(update={"flagged": (top,)})).impression != UNDECIDED
