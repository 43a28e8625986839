import numpy as np
import pytest
import torch

from ecgclip_core.data.ecg import LEADS
from ecgclip_core.errors import InputError
from ecgclip_core.explain.classifier import Classifier, Labelled, LabelTask, load_classifier
from ecgclip_core.explain.evidence import located
from ecgclip_core.explain.gradcam import evidence_of
from ecgclip_core.explain.recipe import ClassifierSpec
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.signal.representation import stored_inputs
from ecgclip_core.signal.representations.sheet import Sheet
from ecgclip_core.training.examples import Windows
from ecgclip_core.training.loop import fit
from ecgclip_core.training.settings import Training
from sweeps.presets import narrow_resnet, narrow_vit

RAW = Signal(highpass_hz=None, notch_hz=None, standardise=False)
PRINTED = [["I", "aVR", "V1", "V4"], ["II", "aVL", "V2", "V5"], ["III", "aVF", "V3", "V6"]]


def ink(signal_mv, rate_hz=100, px_per_mm=4):
    sheet = Sheet(px_per_mm=px_per_mm, smoothing_hz=None)
    return sheet.compute(torch.tensor(signal_mv[None], dtype=torch.float32), rate_hz)[0].numpy()


@pytest.mark.parametrize("rate_hz", [100, 500])
def test_each_lead_is_in_its_place_at_25_mm_per_s_and_10_mm_per_mv(rate_hz):
    flat, random = ink(np.zeros((12, 10 * rate_hz)), rate_hz), np.random.default_rng(rate_hz)
    for row, leads in enumerate(PRINTED):
        for column, lead in enumerate(leads):
            at_s, height_mv = round(2.5 * column + random.uniform(0.3, 2.2), 2), random.uniform(0.5, 0.9)
            signal = np.zeros((12, 10 * rate_hz))
            signal[LEADS.index(lead), round(at_s * rate_hz)] = height_mv  # one sample wide, and it must not be lost
            ys, xs = np.nonzero(ink(signal, rate_hz).astype(int) - flat > 100)
            assert ys.min() / 4 == pytest.approx(25 + 30 * row - 10 * height_mv, abs=0.4)
            assert xs[ys.argmin()] / 4 == pytest.approx(15 + 25 * at_s, abs=0.4)
            assert (ys.max() / 4 > 100) == (lead == "II")  # the rhythm strip


def test_the_calibration_pulse_is_one_millivolt_high_and_a_fifth_of_a_second_wide():
    ys, xs = np.nonzero(ink(np.zeros((12, 1000)))[: 4 * 24] > 128)
    assert (25 - ys.min() / 4, np.ptp(xs) / 4) == pytest.approx((10, 5), abs=0.3)


def test_a_wave_that_leaves_the_page_is_cut_off_and_a_standardised_signal_refused():
    signal = np.zeros((12, 1000))
    signal[0, 100], signal[1, 800] = 40, -40
    drawn = ink(signal)
    assert drawn[0].any() and drawn[-1].any()
    with pytest.raises(InputError, match="millivolts"):
        Sheet().check(Signal())


def test_heat_is_mapped_back_to_its_lead_and_seconds():
    heat = np.zeros((280, 540))
    heat[2 * 50 : 2 * 60, 2 * (15 + 150) : 2 * (15 + 175)] = 1  # the second row, from 6 to 7 s
    (spot,) = located(heat)
    assert (spot.lead, spot.share) == ("V2", 1) and (spot.start_s, spot.end_s) == pytest.approx((6, 7), abs=0.03)
    assert located(0 * heat) == ()


def planted(random, lead=None, at_s=None):
    signal = random.normal(0, 0.03, (12, 1000)).astype(np.float32)
    if lead:
        start = round(100 * at_s) - 20
        signal[LEADS.index(lead), start : start + 40] += 0.9 * np.sin(np.arange(40) * 1.2)
    return signal


@pytest.mark.slow
def test_grad_cam_finds_a_planted_feature_wherever_it_is(tmp_path):
    random, places = (
        np.random.default_rng(0),
        [(lead, 2.5 * c + 1.25) for row in PRINTED for c, lead in enumerate(row) if lead != "II"],
    )
    sheet = Sheet(px_per_mm=1, smoothing_hz=None, colour=False)
    encoder = narrow_resnet((8, 8, 16, 16), None).changed({"options.output_stride": 16})
    spec = ClassifierSpec(signal=RAW, input=sheet, encoder=encoder, classes=("burst", "none"))
    signals = [planted(random, *(places[at // 2 % 11] if at % 2 else ())) for at in range(132)]
    labels = np.array([[at % 2 == 1, at % 2 == 0] for at in range(132)])
    examples = Labelled(Windows([stored_inputs(np.stack(signals), RAW, sheet)], np.arange(132)), np.arange(132), labels)
    torch.manual_seed(0)
    model = Classifier(spec, pretrained=False)
    training = Training(epochs=8, batch_size=12, learning_rate=1e-2, workers=1, device="cpu")
    task = LabelTask(model, examples, examples)
    validate, epochs = task.validate, iter(range(8))
    task.validate = lambda: validate() | {"score": next(epochs)}  # AUROC is 1 long before the last epoch
    fit(task, training, torch.device("cpu"))
    (tmp_path / "model").write_bytes(model.saved())
    for lead, at_s in (("aVL", 3.4), ("V3", 6.6), ("V4", 8.5)):
        evidence = evidence_of(load_classifier(tmp_path / "model"), planted(random, lead, at_s))
        spot = evidence.spots["burst"][0]
        assert evidence.flagged == ("burst",)
        assert spot.lead == lead and (spot.start_s + spot.end_s) / 2 == pytest.approx(at_s, abs=0.6)


def test_grad_cam_refuses_a_transformer():
    spec = ClassifierSpec(signal=RAW, input=Sheet(px_per_mm=1), encoder=narrow_vit(32, 16, 1), classes=("a", "b"))
    with pytest.raises(InputError, match="convolutional"):
        evidence_of(Classifier(spec, pretrained=False), np.zeros((12, 1000), np.float32))
