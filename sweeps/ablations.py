"""Fills the ECG-CLIP model card: ten models for each seed, and every table.

python sweeps/ablations.py                          generated ECGs, minutes on a laptop
python sweeps/ablations.py --data DIR --preset cpu  PTB-XL, small towers, about an hour on 2 cores
ray job submit -- python sweeps/ablations.py --data DIR    the published recipe, 2 GPUs for each model
"""

from sweeps.api import Between, Chapman, Only, Preset, Scalogram, Spectrogram, Study, Waveform, main
from sweeps.published import ECG_CLIP


def ablations(preset: Preset) -> Study:
    study = Study("ablations", base=preset.recipe, reference=ECG_CLIP)
    study.models(
        {"Spectrogram": {"input": preset.input(Spectrogram)}, "Scalogram": {"input": preset.input(Scalogram)}},
        release={"Spectrogram": "main_spec", "Scalogram": "main_scal"},
    )
    study.grid(
        "Ablations",
        rows={
            "Main": {},
            "No abbreviation expansion": {"captions.expand_abbreviations": False},
            "500 Hz input": {"signal.rate_hz": 500},
            preset.vit_title: {"encoder": preset.vit},
            "STFT window 1.28 s": Only("Spectrogram", {"input.window_s": 1.28}),
            "Raw waveform, 1D ResNet": Only("Waveform", {"input": Waveform(), "encoder": preset.resnet1d}),
        },
    )
    study.subgroups(
        "Subgroups",
        rows={
            "Male": {"sex": "male"},
            "Female": {"sex": "female"},
            "Age to 50": {"age": Between(high=50)},
            "Age 51-65": {"age": Between(low=51, high=65)},
            "Age 66 and over": {"age": Between(low=66)},
        },
        gaps=[("Female", "Male"), ("Age 51-65", "Age to 50"), ("Age 66 and over", "Age to 50")],
    )
    study.external(Chapman())
    return study


if __name__ == "__main__":
    main(ablations)
