from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import COMMON, Model, coverage, draw_cohort, one_seed, rare_class, run_seed, several_seeds
from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.bootstrap import measure
from ecgclip_core.evaluation.estimates import difference, estimate, holm, usable_classes
from ecgclip_core.evaluation.intervals import Variance, bounded_interval, half_width, p_value
from ecgclip_core.evaluation.metrics import TALLIED


def measured(labels, shift=1.0, include=None, seed=0, resamples=200):
    probabilities = 1 / (1 + np.exp(-shift * labels - np.random.default_rng(seed).normal(size=labels.shape)))
    classes = tuple("abcd"[: labels.shape[1]])
    arguments = probabilities, labels, [0.6] * len(classes), range(len(labels)), include
    return measure(*arguments, classes=classes, resamples=resamples)


def first_positive(*counts, records=400):
    return np.arange(records)[:, None] < counts


@pytest.mark.parametrize("degrees", [1, 2, 5, 30, 300])
def test_one_source_gives_students_interval_and_p(degrees):
    sources = [Variance(4.0, degrees)]
    assert half_width(sources) == pytest.approx(2 * stats.t.ppf(0.975, degrees), rel=1e-4)
    for t in 0.3, 2, 3.5:
        assert p_value(2 * t, sources) == pytest.approx(2 * stats.t.sf(t, degrees), rel=5e-3)


def test_a_proportion_gets_wilsons_interval():
    half = stats.norm.ppf(0.975) * np.sqrt(0.9 * 0.1 / 30)
    expected = stats.binomtest(27, 30).proportion_ci(method="wilson")
    assert bounded_interval(0.9, half, 0.9 * 0.1) == pytest.approx(tuple(expected))


def test_a_common_class_gets_delongs_interval():
    labels = first_positive(300, records=1000)
    scores = labels[:, 0] + np.random.default_rng(0).normal(size=1000)
    wins = scores[:300, None] > scores[300:]
    standard_error = np.sqrt(wins.mean(axis=1).var(ddof=1) / 300 + wins.mean(axis=0).var(ddof=1) / 700)
    found = estimate([measured(labels, resamples=4000)], "auroc")
    assert found.value == pytest.approx(wins.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * standard_error, rel=0.04)


def test_unusable_and_rare_classes_are_named():
    labels = first_positive(200, 20, 19, 0)
    whole, later = measured(labels), measured(labels, include=np.arange(400) >= 19)
    found = estimate([whole], "auroc")
    assert (found.left_out, found.rare, found.p, found.spread) == (("d",), ("c",), None, None)
    assert found.value == pytest.approx(whole.point[0, :3].mean())
    assert usable_classes([whole], 20) == usable_classes([whole, later]) == ("a", "b")
    gap = difference([whole], [later], "f1")
    assert (gap.left_out, gap.rare) == (("c", "d"), ("b",))
    assert gap.value == pytest.approx((whole.point - later.point)[2, :2].mean())
    assert estimate([whole], "auroc", ["d", "unknown"]) is None and difference([whole], [], "auroc") is None


def test_classes_are_matched_by_name():
    one = measured(first_positive(200, 50))
    arrays = {name: np.flip(getattr(one, name), 1) for name in ("point", "excess", "draws")}
    other = replace(one, classes=("b", "a"), positives=one.positives[::-1], cases=one.cases[::-1], **arrays)
    for metric in TALLIED:
        found = difference([one], [other], metric)
        assert (found.value, found.low, found.high, found.p) == (0, 0, 0, 1)


@pytest.mark.parametrize("metric", ["auroc", "auprc", "f1"])
@pytest.mark.parametrize("shift", [-20, 20])
def test_an_extreme_score_on_two_positives_is_not_certain(metric, shift):
    found = estimate([measured(first_positive(2), shift)], metric)
    assert found.high - found.low > 0.3


def test_seeds_give_mean_and_spread_and_widen_the_interval():
    seeds = [measured(first_positive(200), shift) for shift in (0.5, 1.0, 1.5)]
    values = [one.point[0, 0] for one in seeds]
    found, steady = estimate(seeds, "auroc"), estimate([seeds[1]] * 3, "auroc")
    assert (found.value, found.spread, found.seeds) == pytest.approx((np.mean(values), np.std(values, ddof=1), 3))
    assert found.high - found.low > 3 * (steady.high - steady.low)


@pytest.mark.parametrize("seed", range(25))
def test_intervals_hold_the_value_and_agree_with_p(seed):
    rng = np.random.default_rng(seed)
    cohort = draw_cohort(rng, [0.4, rng.choice([0.01, 0.2])], 200, most_records=2)
    first, second = (
        [run_seed(rng, model, cohort)[0] for _ in range(rng.integers(1, 4))]
        for model in (Model(rng.uniform(0.55, 0.99)), Model(0.7, bias=rng.uniform(0, 2)))
    )
    for metric in TALLIED:
        one, ahead, behind = (
            estimate(first, metric),
            *(difference(*s, metric) for s in [(first, second), (second, first)]),
        )
        assert 0 <= one.low <= one.value <= one.high <= 1
        assert ahead.low <= ahead.value <= ahead.high and 0 < ahead.p <= 1
        assert (ahead.p < 0.05) == (ahead.low > 0 or ahead.high < 0)
        assert (behind.low, behind.high, behind.p) == pytest.approx((-ahead.high, -ahead.low, ahead.p))


def test_pairing_finds_a_difference_that_separate_intervals_hide():
    better, worse = (measured(first_positive(200), shift) for shift in (1.1, 1.0))
    assert estimate([better], "auroc").low < estimate([worse], "auroc").value
    assert 0 < difference([better], [worse], "auroc").p < 0.001


def test_mismatched_requests_are_refused():
    one, other = (measured(first_positive(200), resamples=resamples) for resamples in (10, 20))
    with pytest.raises(InputError, match="numbers of resamples"):
        difference([one], [other], "auroc")
    with pytest.raises(InputError, match="no metric 'accuracy'"):
        estimate([one], "accuracy")


def test_holm_matches_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6, 0.7]) == pytest.approx([0.05, 0.12, 0.12, 0.03, 1, 1])
    assert holm([]) == []


def test_intervals_cover_the_truth_for_clustered_patients():
    for shares in coverage(one_seed("clustered", 150, COMMON[:2], 250, most_records=5, gaps=True)).values():
        assert min(shares.values()) >= 0.9 and shares["auroc"] <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("positives", [None, 2, 10])
def test_intervals_cover_the_truth_for_few_seeds_or_few_positives(positives):
    trials = rare_class(400, positives) if positives else several_seeds(150, seed_deviation=0.15)
    for shares in coverage(trials).values():
        assert min(shares.values()) >= 0.89
