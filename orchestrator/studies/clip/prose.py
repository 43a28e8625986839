"""What the card says of ECG-CLIP models."""

from __future__ import annotations

import json

from orchestrator.records import CardText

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
    "The validation split's labels set each class's calibration and threshold, so F1, ECE and any other metric of "
    "probabilities or decisions rest on labels even for a zero-shot model. AUROC, AUPRC and the uncalibrated ECE do not."
)
CHOSEN_BY_LABELS = "The validation split's labels also chose the epoch of"


def usage(file: str, representation: str) -> str:
    return (
        "from modeling_ecgclip import from_pretrained, zero_shot\n"
        f"model = from_pretrained({json.dumps(file, ensure_ascii=False)}, representation={json.dumps(representation)})\n"
        "# signal [T, 12] -> {class: probability}. Classes are not exclusive, so these need not sum to one.\n"
        "probs = zero_shot(model, signal, fs=100)"
    )
