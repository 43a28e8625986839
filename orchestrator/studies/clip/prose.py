"""What the card says of ECG-CLIP models."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from orchestrator.records import CardText

if TYPE_CHECKING:
    from ecgclip_core.model.lineage import Lineage
    from ecgclip_core.model.spec import ModelSpec
    from ecgclip_core.recipe import Recipe

CARD = CardText(
    title="ECG-language models",
    method=(
        "An ECG encoder and a text encoder are trained to agree on pairs of ECG and caption. An ECG is then classified by "
        "its similarity to text prompts. These are not the weights, code or results of the authors of ECG-CLIP."
    ),
    use=(
        "Research on ECG representations: classification of resting 12-lead ECGs by prompts and by linear probes, and "
        "comparison of inputs, encoders and training recipes."
    ),
    reference="Fidan, Kulali and Laitinen (2026). ECG-CLIP. doi:10.57967/hf/9559",
    published_note=(
        "Published values are the ECG-CLIP authors', for their models on PTB-XL's test fold, and no result of ours."
    ),
    tags=("clip", "contrastive-learning"),
)
ON_REPORTS = (
    "“Zero-shot, trained on reports” means that training read no label. The classes do occur in the reports, so they "
    "are not unseen."
)
VALIDATION_LABELS = (
    "The validation split's labels set each class's calibration and threshold, so F1 and ECE rest on labels even for a "
    "zero-shot model. AUROC, AUPRC and the uncalibrated ECE do not."
)
CHOSEN_BY_LABELS = "The validation split's labels also chose the epoch of"


def usage(file: str, representation: str) -> str:
    return (
        "from modeling_ecgclip import from_pretrained, zero_shot\n"
        f"model = from_pretrained({json.dumps(file, ensure_ascii=False)}, representation={json.dumps(representation)})\n"
        "# signal [T, 12] -> {class: probability}. Classes are not exclusive, so these need not sum to one.\n"
        "probs = zero_shot(model, signal, fs=100)"
    )


def described_training(recipe: Recipe) -> str:
    kept = {"lowest_loss": "lowest validation loss", "best_auroc": "best validation AUROC"}[recipe.train.keep]
    return f"{recipe.train.describe()}; the epoch with the {kept} is kept"


def described_model(spec: ModelSpec, lineage: Lineage, recipe: Recipe | None) -> dict[str, str]:
    """`recipe` is None for weights that were brought."""
    is_new, crops = recipe and not lineage.parent, f", in crops of {spec.crop_s:g} s" if spec.crop_s else ""
    found = {
        "Signal": spec.signal.describe() + crops,
        "Input": spec.input.describe(),
        "ECG encoder": spec.encoder.describe() if is_new else spec.encoder.describe_architecture(),
        "Text encoder": spec.text.describe() if is_new else spec.text.describe_architecture(),
        "Embedding": f"{spec.embedding_size} dimensions",
        "Supervision": lineage.supervision.words,
        "Trained on": lineage.trained_on.title if lineage.trained_on else "not recorded in the file",
        "Training": lineage.training,
    }
    if lineage.parent:
        parents = (
            f"{one.trained_on.title if one.trained_on else 'data that its file does not name'} ({one.supervision.words})"
            for one in lineage.parent.generations()
        )
        found["Fine-tuned from"] = f"a model trained on {', and before that on '.join(parents)}"
    return found | ({"Captions": recipe.captions.describe(), "Loss": recipe.loss.describe()} if recipe else {})
