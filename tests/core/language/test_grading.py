import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction, corpus_bleu

from ecgclip_core.evaluation.bootstrap import Resampler
from ecgclip_core.evaluation.estimates import contrast, over_best, pooled
from ecgclip_core.language.grading import accuracy, any_order, bleu4, graded


@pytest.mark.parametrize("seed", range(40))
def test_bleu_equals_nltks(seed):
    random = np.random.default_rng(seed)
    words, longest = list("abcdefgh")[: random.integers(2, 9)], random.integers(2, 12)
    answers, truths = (
        [" ".join(random.choice(words, random.integers(least, longest))) for _ in range(1 + seed % 9)]
        for least in (0, 1)
    )
    references, smoothing = [[truth.split()] for truth in truths], SmoothingFunction().method1
    expected = corpus_bleu(references, [answer.split() for answer in answers], smoothing_function=smoothing)
    assert bleu4(graded(answers, truths).sum(0)) == pytest.approx(100 * expected)


def test_an_empty_answer_stays_in_the_denominator_and_only_one_match_ignores_order():
    sums = graded([" yes\n", "", "b, a", "a, a, b", "Yes"], ["yes", "no", "a, b", "a, b", "yes"]).sum(0)
    assert (accuracy(sums), any_order(sums)) == (20, 40)


def test_intervals_of_rates_cover_the_truth_when_patients_have_several_questions():
    random, patients = np.random.default_rng(0), np.repeat(np.arange(60), 4).astype(str)
    resampler, covered = Resampler(patients, 300), []
    for _ in range(300):
        skill = np.repeat(random.beta(1.4, 0.6, 60), 4)  # its mean is 0.7
        first, second = (resampler.mean(random.random(240) < share * skill) for share in (1, 0.8))
        value, gap = pooled([first], 1), contrast([first], [second], 1)
        covered.append((value.low <= 0.7 <= value.high, gap.low <= 0.14 <= gap.high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)


def test_a_rate_is_only_as_certain_as_the_patients_in_its_denominator():
    resampler, claims = Resampler(list(map(str, range(48))), 200), np.arange(48) < 3
    assert pooled([resampler.ratio(claims, claims)], 1).low < 0.5  # three of three
    assert resampler.ratio(np.arange(48) < 1, np.arange(48) < 1) is None


def test_a_gain_must_hold_against_every_control():
    resampler, right = Resampler(list(map(str, range(100))), 500), np.arange(100) < 60
    close, noisy = np.arange(100) < 50, np.arange(100) >= 52  # the first is better, but the second less surely worse
    real, *controls = ([resampler.mean(100.0 * answers)] for answers in (right, close, noisy))
    found, best = over_best(real, controls, 100)
    assert (best, found.value) == (0, 10) and contrast(real, controls[0], 100).p < 0.05
    assert found.p > 0.05 and found.low < 0
