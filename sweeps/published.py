"""What Fidan, Kulali and Laitinen (2026, doi:10.57967/hf/9559) report. Their values are shown for comparison only."""

from __future__ import annotations

METRICS = ("auroc", "auprc", "f1")
# (table, row) -> the spectrogram's values, the scalogram's
ROWS = {
    ("zero-shot", "Superclass"): ((0.526, 0.285, 0.384), (0.590, 0.321, 0.421)),
    ("zero-shot", "Subclass"): ((0.611, 0.119, 0.151), (0.689, 0.124, 0.159)),
    ("linear-probe", "Superclass"): ((0.774, 0.538, 0.541), (0.775, 0.531, 0.536)),
    ("linear-probe", "Subclass"): ((0.739, 0.192, 0.212), (0.749, 0.198, 0.228)),
    ("per-class", "NORM"): ((0.627,), (0.447,)),
    ("per-class", "MI"): ((0.487,), (0.613,)),
    ("per-class", "STTC"): ((0.572,), (0.705,)),
    ("per-class", "CD"): ((0.441,), (0.555,)),
    ("per-class", "HYP"): ((0.504,), (0.627,)),
    ("ablations", "Main"): ((0.526,), (0.590,)),
    ("ablations", "500 Hz input"): ((0.516,), (0.581,)),
    ("ablations", "ViT-B/16"): ((0.498,), (0.563,)),
}
# As the models gave them, without calibration.
ECES = {
    "Superclass": (0.324, 0.247),
    "Subclass": (0.390, 0.332),
    "Superclass, linear probe": (0.150, 0.157),
    "Subclass, linear probe": (0.061, 0.058),
}
COLUMNS = ("Spectrogram", "Scalogram")
ECG_CLIP = {
    (table, row, column, metric): value
    for (table, row), columns in ROWS.items()
    for column, values in zip(COLUMNS, columns, strict=True)
    for metric, value in zip(METRICS, values, strict=False)
}
ECG_CLIP |= {
    ("calibration", row, column, "ece_uncalibrated"): value
    for row, values in ECES.items()
    for column, value in zip(COLUMNS, values, strict=True)
}
ECG_CLIP["difference", "Superclass", "Scalogram - Spectrogram", "auroc"] = 0.063
ECG_CLIP["difference", "Subclass", "Scalogram - Spectrogram", "auroc"] = 0.078
