import json
import shutil
from collections import Counter, defaultdict

import polars as pl
import pytest
from PIL import Image

from ecgclip_core.data.opening import open_cohort
from ecgclip_core.data.sources.ptb_xl import PtbXl
from ecgclip_core.errors import DataAbsentError, InputError
from ecgclip_core.language.predictions import answers_to, read_predictions
from ecgclip_core.language.questions import Surroundings, tracings_of
from ecgclip_core.language.sampling import refuse_problems, samples
from ecgclip_core.language.sets.conversations import EcgChat, Pulse
from ecgclip_core.language.sets.ecg_qa import EcgQa
from ecgclip_core.language.sets.statements import StatementQuestions

ALL = dict.fromkeys(("train", "validation", "test"))


@pytest.fixture(scope="module")
def cohort(generated):
    return open_cohort(PtbXl(), generated, rate_hz=100)


def around(cohort, data=None, sizes=ALL, needs_signals=True):
    return Surroundings(
        data, cohort, tracings_of(cohort), sizes, lambda source: open_cohort(source, None, rate_hz=100), needs_signals
    )


def write(path, rows, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(json.dumps(rows, indent=1).replace("\n", "\r\n").encode(encoding))


def qa(number, *records, **more):
    about = {"sample_id": number, "question_id": 1, "question_type": "single-verify", "attribute_type": "noise"}
    return about | {"question": "Is there noise?", "answer": ["no"], "ecg_id": list(map(int, records))} | more


def talk(*texts, speakers=("human", "gpt")):
    return [{"from": speakers[at % 2], "value": text} for at, text in enumerate(texts)]


@pytest.mark.parametrize("size", [None, 41, 150])
def test_generated_questions_are_true_balanced_and_stay_in_their_fold(cohort, size):
    loaded = StatementQuestions(least_records=5).read(around(cohort, sizes=dict.fromkeys(ALL, size)))
    records, tallies = cohort.records.rows_by_key("record", named=True, unique=True), defaultdict(Counter)
    for question in loaded.questions:
        record = records[question.ecgs[0]]
        tallies[question.split, question.text][question.answer] += 1
        assert record["split"] == question.split
        says = "hypertrophy" in question.answers or (question.answer == "yes" and "hypertrophy" in question.text)
        if question.type == "query" or "hypertrophy" in question.text:
            assert says == ("HYP" in record["labels:superclass"])
    assert all(len(tally) > 1 and len(set(tally.values())) == 1 for tally in tallies.values())
    assert {question.type for question in loaded.questions} == {"verify", "choose", "query"}
    assert size is None or max(Counter(question.split for question in loaded.questions).values()) <= size


def test_ecg_qa_keeps_patients_apart_and_drops_what_a_tower_saw(cohort, tmp_path):
    train, test = (
        cohort.split(split).unique("patient", maintain_order=True)["record"].to_list() for split in ("train", "test")
    )
    folder = tmp_path / "ecg-qa/ptbxl/paraphrased"
    write(
        folder / "train/0.json",
        [qa(at, one, answer=["yes" if at < 6 else "no"]) for at, one in enumerate(train[:10])],
        "utf-8-sig",
    )
    write(folder / "valid/0.json", [qa(at, one) for at, one in enumerate(test[:5])], "utf-16")
    pairs = [qa(at, *test[5 + 2 * at : 7 + 2 * at], answer=["a", "b"], question="Reworded?") for at in range(4)]
    write(folder / "test/0.json", [*pairs, qa(4, train[0]), qa(5, train[20])])

    def sampled(seen):
        loaded = EcgQa(wording="paraphrased").read(around(cohort, tmp_path))
        return samples("qa", loaded, ALL, seen)["test"], loaded

    found, loaded = sampled(lambda tracing, split: False)
    assert [one.id for one in found.questions] == ["test-0", "test-1", "test-2", "test-3", "test-5"]
    assert found.questions[0].answer == "a, b" and set(found.commonest) == {"yes"}
    assert loaded.left_out == {"a test question's patient is in an earlier split": 1}
    for own, others in zip(found.own, found.others, strict=True):
        assert len(own) == len(others) and not {found.tracings[a].patient for a in own} & {
            found.tracings[a].patient for a in others
        }
    assert len(sampled(lambda tracing, split: split == "test" and tracing.split == "train")[0].questions) == 4

    by_fold = EcgQa(wording="paraphrased", split="folds").read(around(cohort, tmp_path))
    assert all(one.split == by_fold.ecgs[one.ecgs[0]].split for one in by_fold.questions) and "anew" in by_fold.notes[0]
    with pytest.raises(DataAbsentError, match="template/train"):
        EcgQa().read(around(cohort, tmp_path))


def test_malformed_rows_and_unknown_ids_are_named_by_file_and_row(cohort, tmp_path):
    rows = [qa(0, 1), qa(1, 99999), qa(2, 1, answer="no"), "text", qa(4, 1, question=" "), qa(5, 1, 2, 3)]
    write(tmp_path / "template/train/7.json", rows)
    loaded = EcgQa(path=tmp_path, parts=("train",)).read(around(cohort))
    with pytest.raises(
        InputError, match=r"5 of the rows(.|\n)*7\.json, row 2: Synthetic PTB-XL has no record 99999"
    ) as error:
        refuse_problems("qa", loaded)
    assert all(f"row {number}:" in str(error.value) for number in range(2, 7)) and len(loaded.questions) == 1
    (tmp_path / "template/train/7.json").write_text('[{"question": ')
    with pytest.raises(InputError, match=r"7\.json cannot be read.*line 1"):
        EcgQa(path=tmp_path, parts=("train",)).read(around(cohort))


def test_pulse_uses_an_image_that_is_there_and_otherwise_the_record(cohort, tmp_path):
    first, second = (f"{int(record):05}_hr-0.png" for record in cohort.split("test")["record"][:2])
    trained = f"{int(cohort.split('train')['record'][0]):05}_hr-1.png"
    rows = [
        {"id": "a", "image": f"t/{first}", "conversation": talk("Report?", "Normal.", speakers=("user", "assistant"))},
        {"id": "b", "image": f"t/{second}", "conversations": talk("<image>\nRate?", "60", "Axis?", "Left")},
        {"id": "c", "image": "t/code15-1.png", "conversations": talk("Rate?", "70")},
        {"id": "d", "image": f"../{first}", "conversations": talk("Rate?", "70")},
    ]
    write(tmp_path / "pulse/a_test.json", rows)
    (tmp_path / "pulse/t").mkdir()
    for name in (second, "code15-1.png"):
        Image.new("RGB", (9, 9)).save(tmp_path / "pulse/t" / name)
    loaded = Pulse().read(around(cohort, tmp_path))
    tested = [
        (one.id, one.text, bool(loaded.ecgs[one.ecgs[0]].image)) for one in loaded.questions if one.split == "test"
    ]
    assert tested == [("a", "Report?", False), ("b", "Rate?", True), ("b#2", "Axis?", True)]
    assert len(loaded.problems) == 2 and "ECG-Instruct is absent" in loaded.notes[0]
    assert len(Pulse().read(around(cohort, tmp_path, needs_signals=False)).problems) == 1

    write(
        tmp_path / "pulse/ECGInstruct.json", [{"id": 1, "image": f"ptb-xl/{trained}", "conversations": talk("Q", "A")}]
    )
    hub = {"id": ["p"], "image_path": [f"t/{first}"], "image": [{"bytes": b"png"}], "conversations": [talk("Q", "A")]}
    pl.DataFrame(hub).write_parquet(tmp_path / "test-0.parquet")
    loaded = Pulse(test=tmp_path / "test-0.parquet").read(around(cohort, tmp_path))
    assert [(one.id, one.split) for one in loaded.questions] == [("1", "train"), ("p", "test")]


def test_ecg_chat_is_split_by_patient_and_private(cohort, tmp_path):
    rows = []
    for at, header in enumerate(cohort.records["file"][:60]):
        name = f"files/p1000/p{10_000_000 + at // 2}/s{40_000_000 + at}/{40_000_000 + at}"
        target = tmp_path / "mimic-iv-ecg-1.0" / name
        target.parent.mkdir(parents=True)
        shutil.copy(header, target.with_suffix(".hea"))
        shutil.copy(header.replace(".hea", ".dat"), target.parent)
        rows.append({"id": at, "ecg": name, "conversations": talk("What is it?\n<ecg>", "Fine.")})
    write(
        tmp_path / "ecg-chat/ecg_instruct_45k.json",
        [*rows, rows[0] | {"ecg": "files/p1000/p19999999/s49999999/49999999"}],
    )
    loaded = EcgChat().read(around(cohort, tmp_path))
    assert len(loaded.questions) == 60 and {one.text for one in loaded.questions} == {"What is it?"}
    assert all(a.split == b.split for a, b in zip(loaded.questions[::2], loaded.questions[1::2], strict=True))
    assert len({one.split for one in loaded.questions}) > 1 and all(one.cohort.private for one in loaded.ecgs.values())
    assert "row 61: MIMIC-IV-ECG has no record" in loaded.problems[0]


def test_predictions_read_alike_from_csv_and_json_lines_and_must_be_complete(tmp_path):
    (tmp_path / "a.csv").write_bytes(
        'ID;Prediction;Condition\r\nq1;"a, b";\r\nq2;;real\r\nq1;no;Zeros\r\n'.encode("utf-8-sig")
    )
    lines = [
        {"question_id": "q1", "text": ["a", "b"]},
        {"id": "q2", "answer": None},
        {"id": "q1", "answer": "no", "condition": "zeros"},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = read_predictions(tmp_path / "a.csv")
    assert found == read_predictions(tmp_path / "a.jsonl")
    assert answers_to(["q1"], "set", found, tmp_path) == {"real": ["a, b"], "zeros": ["no"]}
    assert answers_to(["other"], "set", found, tmp_path) == {}
    with pytest.raises(InputError, match=r"lacks 1 of the 2 questions.*zeros.*q2"):
        answers_to(["q1", "q2"], "set", found, tmp_path)


def test_the_real_shards_read_without_a_problem(real_ecgs, tmp_path):
    listed = PtbXl().listing(real_ecgs, 100).completed()
    cohort = type("Listed", (), {"records": listed, "title": "PTB-XL"})
    for wording in ("template", "paraphrased"):
        loaded = EcgQa(wording=wording, parts=("train", "test")).read(around(cohort, real_ecgs))
        assert not loaded.problems and Counter(len(one.ecgs) for one in loaded.questions) == {1: 10_000, 2: 2146}
    assert sum(one.split == "test" for one in Pulse().read(around(cohort, real_ecgs)).questions) == 500
