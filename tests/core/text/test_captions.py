import pytest
from pydantic import ValidationError

from ecgclip_core.text.captions import Captions
from ecgclip_core.text.prompts import Prompts, prompt_texts


def test_abbreviations_are_expanded_only_as_whole_words():
    assert Captions()(["Suggesting  LVH.", "in aVL and lvhx, Alter unbest. mÖgl."]) == [
        "suggesting left ventricular hypertrophy.",
        "in avl and lvhx, alter unbestimmt möglich",
    ]


def test_expansion_can_be_turned_off_or_extended():
    assert Captions(expand_abbreviations=False)(["LVH"]) == ["lvh"]
    assert Captions(glossary={"Q+": r"a \1 wave"})(["q+ lvh"]) == [r"a \1 wave left ventricular hypertrophy"]


def test_a_class_is_prompted_by_its_name_or_by_the_users_phrases():
    prompts = Prompts(templates=("ECG: {}",), phrases={"superclass": {"MI": ("old {infarct}", "new infarct")}})
    assert prompt_texts(prompts.of("superclass", ["HYP", "MI", "Brugada"])) == [
        "ecg: hypertrophy", "ecg: old {infarct}", "ecg: new infarct", "ecg: brugada",
    ]  # fmt: skip


def test_a_template_without_a_slot_is_refused():
    with pytest.raises(ValidationError, match="needs"):
        Prompts(templates=("an ecg",))


def test_reports_in_three_languages_are_normalised_alike():
    reports = [
        "sinusrhythmus unvollstÄndiger rechtsschenkelblock 4.46     unbestÄtigter bericht",
        "sinusrytm inkomplett hÖgersidigt skÄnkelblock",
        "sinus rhythm. IRBBB.",
    ]
    assert set(Captions(normalise=True)(reports)) == {"sinus rhythm. incomplete right bundle branch block."}


def test_terms_come_from_the_training_split_alone_and_stay_within_a_clause():
    train, validation = Captions(terms=100).texts(["Infarct in the septum. Flat T"] * 5, ["flat t. pacemaker"] * 9)
    assert train[0].split("\n") == ["flat", "flat t", "infarct", "infarct in the septum", "septum", "t"]
    assert validation[0].split("\n") == ["flat", "flat t", "t"]


def test_a_standard_finding_is_a_term_even_if_it_is_not_among_the_commonest():
    reports = ["sinusrhythmus"] * 20 + ["vorhofsüberlastung rechts. qrs eigenartig"] * 5
    train, _ = Captions(normalise=True, terms=1).texts(reports, [])
    assert train[-1] == "right atrial enlargement" and "sinus rhythm" in train[0].split("\n")
