"""What Fidan, Kulali and Laitinen (2026, doi:10.57967/hf/9559) state. Their values are shown for comparison only."""

from __future__ import annotations

from ecgclip_core.recipe import Recipe
from orchestrator.study.declaration import Reference

STATED = (
    "cohort", "signal.rate_hz", "signal.window_s", "signal.highpass_hz", "signal.notch_hz", "signal.standardise",
    "input.kind", "input.wavelet", "input.scales", "encoder.kind", "encoder.pretrained", "encoder.size_px", "encoder.rgb",
    "text.name", "text.frozen", "embedding_size", "captions.expand_abbreviations", "loss.kind", "loss.temperature",
    "train.epochs", "train.batch_size", "train.learning_rate", "train.weight_decay", "train.warmup", "train.seed",
    "train.workers", "train.device",
)  # fmt: skip
METRICS = ("auroc", "auprc", "f1", "ece")
# (table, row) -> the spectrogram's values, the scalogram's
ROWS = {
    ("zero-shot", "Superclass"): ((0.526, 0.285, 0.384, 0.324), (0.590, 0.321, 0.421, 0.247)),
    ("zero-shot", "Subclass"): ((0.611, 0.119, 0.151, 0.390), (0.689, 0.124, 0.159, 0.332)),
    ("linear-probe", "Superclass"): ((0.774, 0.538, 0.541, 0.150), (0.775, 0.531, 0.536, 0.157)),
    ("linear-probe", "Subclass"): ((0.739, 0.192, 0.212, 0.061), (0.749, 0.198, 0.228, 0.058)),
    ("per-class", "NORM"): ((0.627,), (0.447,)),
    ("per-class", "MI"): ((0.487,), (0.613,)),
    ("per-class", "STTC"): ((0.572,), (0.705,)),
    ("per-class", "CD"): ((0.441,), (0.555,)),
    ("per-class", "HYP"): ((0.504,), (0.627,)),
    ("ablations", "Main"): ((0.526,), (0.590,)),
    ("ablations", "500 Hz input"): ((0.516,), (0.581,)),
    **{("ablations", vit): ((0.498,), (0.563,)) for vit in ("ViT-B/16", "ViT, narrow", "ViT, tiny")},
}
ECG_CLIP = Reference(
    Recipe(),
    STATED,
    {
        (table, row, column, metric): value
        for (table, row), columns in ROWS.items()
        for column, values in zip(("Spectrogram", "Scalogram"), columns, strict=True)
        for metric, value in zip(METRICS, values, strict=False)
    }
    | {
        ("difference", "Superclass", "Scalogram - Spectrogram", "auroc"): 0.063,
        ("difference", "Subclass", "Scalogram - Spectrogram", "auroc"): 0.078,
    },
)
