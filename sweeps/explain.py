"""A classifier of ECG sheets, Grad-CAM, and reports by a multimodal model with and without a guide, judged blindly.

python sweeps/explain.py
python sweeps/explain.py --data DIR --preset cpu
python sweeps/explain.py --data DIR --set 'writer={kind: Endpoint, url: https://HOST/v1, model: NAME}' --dry-run
"""

from typing import Any

from sweeps.api import ExplainRecipe, ExplainStudy, Preset, StandIn, Text, TimmImage, main
from sweeps.presets import narrow_resnet, narrow_vit

SMALL: dict[str, Any] = {
    "input.colour": False,
    "train.device": "cpu",
    "train.learning_rate": 5e-3,
    "train.weight_decay": 0.05,
}
NARROW = narrow_resnet((16, 32, 64, 96), None).changed(
    {"fold_px": 2, "options.stem_type": "deep", "options.output_stride": 16}
)
CHANGES: dict[str, dict[str, Any]] = {
    "paper": {},
    "cpu": SMALL
    | {"input.px_per_mm": 1.5, "encoder": NARROW, "train.epochs": 5, "train.batch_size": 32, "train.workers": 1}
    | {"ecgs": 48, "writing.overlays": 1, "writing.max_tokens": 400, "writer.processor": {"do_image_splitting": False}}
    | {"writer.longest_text": 120, "writer.longest_list": 2},
    "demo": SMALL
    | {"input.px_per_mm": 1, "encoder": NARROW, "train.epochs": 6, "train.batch_size": 24}
    | {"subset": 180, "ecgs": 24, "bertscore.text": Text(name=None), "bertscore.layer": 1}
    | dict.fromkeys(("writer", "judge", "condenser", "translator"), StandIn()),
}
BACKBONES: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "ResNet-50": {},
        "ResNet-18": {"encoder.name": "resnet18.a1_in1k"},
        "ViT-B/16": {
            "encoder": TimmImage(name="vit_base_patch16_224.augreg2_in21k_ft_in1k"),
            "train.learning_rate": 1e-4,
        },
    },
    "cpu": {"ResNet, narrow": {}, "ViT, narrow": {"encoder": narrow_vit(160, 64, 3), "train.learning_rate": 1e-3}},
    "demo": {"ResNet, narrow": {}, "ViT, tiny": {"encoder": narrow_vit(64, 32, 1)}},
}


def explain(preset: Preset) -> ExplainStudy:
    base = ExplainRecipe(cohort=preset.recipe.cohort).changed(CHANGES[preset.name])
    return ExplainStudy("explain", base, BACKBONES[preset.name])


if __name__ == "__main__":
    main(explain)
