import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score
from sklearn.preprocessing import StandardScaler

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.calibration import calibrated, fit_calibration
from ecgclip_core.evaluation.probe import PENALTIES, age_and_sex_features, labelled_subset, linear_probe


def fitted(scores, labels):
    fit = fit_calibration(scores, labels)
    return fit, calibrated(scores, fit.slope, fit.intercept)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_calibration_recovers_planted_probabilities_at_any_scale(unit):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20000, 2))
    truth = expit(scores * [2, 0.5] + [-1, -3])
    _, probabilities = fitted((scores + 50) * unit, rng.random(truth.shape) < truth)
    assert np.abs(probabilities - truth).mean() < 0.005


def test_calibration_keeps_every_ranking():
    rng = np.random.default_rng(1)
    scores = rng.standard_t(2, size=(500, 1)).repeat(6, axis=1)
    column = scores[:, 0]
    below_chance = column + rng.normal(size=500) < 0
    labels = np.column_stack([below_chance, column > 0, column == column.max(), column > 1e9, column < 1e9, column < 0])
    fit, _ = fitted(scores, labels)
    assert (fit.slope > 0).all() and np.isfinite([fit.slope, fit.intercept, fit.threshold]).all()
    for unseen in scores, 10 * scores:
        probabilities = calibrated(unseen, fit.slope, fit.intercept)
        np.testing.assert_array_equal(rankdata(probabilities, axis=0), rankdata(scores, axis=0))


def test_constant_scores_give_the_prevalence_and_no_positives_give_no_alarms():
    labels = np.arange(1000)[:, None] < [300, 0]
    fit, probabilities = fitted(np.full(labels.shape, 0.1), labels)
    np.testing.assert_allclose(probabilities[0], [0.3, 0], atol=0.002)
    assert (probabilities[0] >= fit.threshold).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(6))
def test_the_threshold_gives_the_best_f1(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random((300, 1)) < 0.2
    fit, probabilities = fitted(np.round((seed - 1) * labels / 2 + rng.normal(size=labels.shape), seed % 3), labels)
    precision, recall, _ = precision_recall_curve(labels, probabilities)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    assert f1_score(labels, probabilities >= fit.threshold) == pytest.approx(best)


def features(records=900, width=30):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(records, width))
    labels = latent[:, :3] + rng.logistic(size=(records, 3)) > [0, 2, 4]
    x = latent @ rng.normal(size=(width, width)) * rng.uniform(0.01, 100, width) + 500
    return np.column_stack([x, np.full(records, 0.1)]), labels


def test_the_probe_agrees_with_scikit_learn_and_picks_its_best_penalty():
    x, y = features()
    probe = linear_probe(x[:600], y[:600], x[600:], y[600:])
    standard = StandardScaler().fit(x[:600]).transform(x)

    def reference(penalty):
        model = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
        return np.column_stack([model.fit(standard[:600], c).decision_function(standard[600:]) for c in y[:600].T])

    logits = {penalty: reference(penalty) for penalty in PENALTIES}
    np.testing.assert_allclose(probe.scores(x[600:]), logits[probe.penalty], atol=0.03)
    assert probe.penalty == max(PENALTIES, key=lambda penalty: roc_auc_score(y[600:], logits[penalty]))


def test_the_probe_reads_only_its_share_of_the_labels():
    x, y = features()
    chosen = labelled_subset(900, 0.1, None, seed=3)
    first, second = (linear_probe(x, labels, x, y, share=0.1, seed=3) for labels in (y, y ^ ~chosen[:, None]))
    assert chosen.sum() == 90
    np.testing.assert_array_equal(first.scores(x), second.scores(x))


def test_a_share_takes_whole_patients_and_lies_within_a_larger_one():
    patients = np.random.default_rng(0).integers(0, 3000, 5000)
    small, large = (labelled_subset(5000, share, patients, seed=0) for share in (0.01, 0.1))
    assert 50 <= small.sum() < 58 and 500 <= large.sum() < 508 and large[small].all()
    assert not set(patients[large]) & set(patients[~large])
    assert (labelled_subset(5000, 0.1, patients, seed=1) != large).any()


@pytest.mark.parametrize("share", [1, 1e-6])
def test_a_class_without_positives_gets_a_constant_score(share):
    x, y = features()
    y[:, 2] = False
    scores = linear_probe(x, y, x, y, share=share).scores(x)
    assert np.isfinite(scores).all() and np.ptp(scores[:, 2]) == 0


def test_equal_records_get_equal_scores():
    x, y = features()
    assert not np.ptp(linear_probe(x, y, x, y).scores(x[[0] * 101]), axis=0).any()


def test_bad_probe_input_is_refused():
    x, y = features()
    with pytest.raises(InputError, match="share of 10"):
        linear_probe(x, y, x, y, share=10)
    with pytest.raises(InputError, match="validation features hold NaN"):
        linear_probe(x, y, x * np.nan, y)


def test_age_and_sex_features_depend_on_each_record_alone():
    age, sex = np.array([40, np.nan, 300]), ["male", None, "female"]
    expected = [[-20, 0, 1, 0], [0, 1, 0, 0], [30, 0, 0, 1]]
    assert age_and_sex_features(age, sex).tolist() == expected
    assert age_and_sex_features(age[1:2], sex[1:2]).tolist() == expected[1:2]
