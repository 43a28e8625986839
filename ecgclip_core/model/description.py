"""An ECG-CLIP model and its training, in words."""

from __future__ import annotations

from ecgclip_core.model.lineage import Lineage
from ecgclip_core.model.spec import ModelSpec
from ecgclip_core.recipe import Recipe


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
    if recipe:
        start = "its parent's" if lineage.parent else f"{recipe.loss.temperature:g}"
        found["Captions"] = recipe.captions.describe()
        found["Loss"] = f"{recipe.loss.describe()}, learnable temperature from {start}"
    return found
