import numpy as np
import pytest
from safetensors.numpy import load, save
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score, roc_curve

from ecgclip_core.errors import InputError
from ecgclip_core.evaluation.bootstrap import Measured, measure
from ecgclip_core.evaluation.curves import class_curves
from ecgclip_core.evaluation.metrics import macro_auroc, tally, weighted_metrics

CLASSES = ("a", "b", "c")


def sample(seed, records=200, steps=None):
    rng = np.random.default_rng(seed)
    labels = rng.random((records, 3)).argsort(axis=0) < [records // 2, records // 10, 1]
    probabilities = 1 / (1 + np.exp(1 - labels - 2 * rng.normal(size=labels.shape)))
    return (np.round(probabilities * steps) / steps if steps else probabilities), labels


def measured(probabilities, labels, patients=None, include=None, **options):
    patients = np.arange(len(labels)) // 2 if patients is None else patients
    return measure(probabilities, labels, [0.5] * 3, patients, include, classes=CLASSES, **{"resamples": 150} | options)


def reference(probabilities, labels):
    frequency, confidence = calibration_curve(labels, probabilities, n_bins=15)
    counts = np.bincount(np.digitize(probabilities, np.linspace(0, 1, 16)[1:-1], right=True))
    return [
        roc_auc_score(labels, probabilities),
        average_precision_score(labels, probabilities),
        f1_score(labels, probabilities >= 0.5),
        np.average(np.abs(frequency - confidence), weights=counts[counts > 0]),
    ]


@pytest.mark.parametrize("steps", [None, 1, 2, 30])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_equal_scikit_learn_with_ties_and_scores_on_edges(seed, steps):
    probabilities, labels = sample(seed, steps=steps)
    expected = np.array([reference(*column) for column in zip(probabilities.T, labels.T, strict=True)]).T
    np.testing.assert_allclose(measured(probabilities, labels).point, expected, rtol=0, atol=1e-9)
    assert macro_auroc(40 * probabilities - 9, labels) == pytest.approx(expected[0].mean(), abs=1e-9)


@pytest.mark.parametrize("steps", [None, 10])
def test_weighting_a_patient_equals_repeating_their_records(steps):
    probabilities, labels = (array[:, 1] for array in sample(4, steps=steps))
    patient = np.arange(200) // 3
    weights = np.random.default_rng(0).integers(1, 5, (67, 3))
    found = weighted_metrics(tally(probabilities, labels, 0.5, patient), weights.astype(float))
    expected = [reference(probabilities.repeat(w), labels.repeat(w)) for w in weights[patient].T]
    np.testing.assert_allclose(found.T, expected, rtol=0, atol=1e-9)


def test_a_class_with_one_label_is_left_out_and_one_with_one_positive_is_never_lost():
    probabilities, labels = sample(0)
    labels[:, 0], labels[:, 1] = True, False
    result = measured(probabilities, labels)
    assert np.isnan(result.point[:, :2]).all() and np.isfinite(result.draws[:, 2]).all()
    assert macro_auroc(probabilities, labels) == pytest.approx(roc_auc_score(labels[:, 2], probabilities[:, 2]))
    assert np.isnan(macro_auroc(probabilities[:, :2], labels[:, :2]))


def test_an_empty_slice_has_no_values():
    result = measured(*sample(0), include=np.zeros(200, bool))
    assert result.n == 0 and np.isnan(result.point).all()


def test_resamples_follow_patients_whatever_the_order_or_number_of_their_records():
    probabilities, labels = sample(1)
    patients = np.array([f"p{i}" for i in range(200)])
    shuffled = np.random.default_rng(0).permutation(600) % 200
    once = measured(probabilities, labels, patients)
    thrice = measured(probabilities[shuffled], labels[shuffled], patients[shuffled])
    np.testing.assert_allclose(thrice.draws, once.draws, atol=1e-5)
    np.testing.assert_array_equal(thrice.cases, once.cases)
    assert not np.allclose(measured(probabilities, labels, patients, seed=1).draws, once.draws)


def test_a_slice_keeps_the_whole_cohorts_resamples():
    probabilities, labels = sample(2)
    whole, most = measured(probabilities, labels), measured(probabilities, labels, include=np.arange(200) >= 10)
    assert np.corrcoef(whole.draws[0, 0], most.draws[0, 0])[0, 1] > 0.9
    assert most.point[0, 0] == pytest.approx(roc_auc_score(labels[10:, 0], probabilities[10:, 0]))


def test_a_measurement_survives_safetensors():
    before = measured(*sample(3))
    after = Measured.from_arrays(load(save(before.to_arrays())), CLASSES)
    np.testing.assert_equal(vars(after), vars(before))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": np.full((200, 3), np.nan)}, "NaN"),
        ({"probabilities": np.full((200, 3), 1.5)}, "outside 0 to 1"),
        ({"labels": np.full((200, 3), 2)}, "other than 0 and 1"),
        ({"labels": np.ones((200, 2), bool)}, "shape"),
        ({"patients": np.arange(5)}, "5 patient ids"),
        ({"include": np.arange(200)}, "one boolean per record"),
        ({"resamples": 1}, "resamples"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        measured(**dict(zip(("probabilities", "labels"), sample(0), strict=True)) | change)


@pytest.mark.parametrize("steps", [None, 10])
def test_curves_lie_on_scikit_learns(steps):
    probabilities, labels = (array[:, 0] for array in sample(5, records=3000, steps=steps))
    curves = class_curves(probabilities, labels)
    x, y = curves["false_positive_rate"], curves["true_positive_rate"]
    assert len(x) <= 100 and (x[0], y[0], x[-1], y[-1]) == (0, 0, 1, 1)
    assert set(zip(x, y, strict=True)) <= set(zip(*roc_curve(labels, probabilities)[:2], strict=True))
    assert np.trapezoid(y, x) == pytest.approx(roc_auc_score(labels, probabilities), abs=2e-3)
    expected = calibration_curve(labels, probabilities, n_bins=15)
    np.testing.assert_allclose([curves["frequency"], curves["confidence"]], expected)
    assert sum(curves["count"]) == 3000


def test_a_class_without_positives_has_no_roc_curve():
    curves = class_curves(np.array([0.1, 0.9]), np.zeros(2, bool))
    assert curves["true_positive_rate"] == [] and curves["frequency"] == [0, 0]
