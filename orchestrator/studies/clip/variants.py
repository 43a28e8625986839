"""A study's rows and columns as models, each under every seed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ecgclip_core.errors import InputError
from ecgclip_core.model.brought import prompts_of
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import key_of_settings
from orchestrator.experiment.context import Changes, Context

Start = Literal["trained", "weights", "scores", "untrained", "always yes", "age and sex"]


@dataclass(frozen=True)
class Weights:
    """A model that the user already has, from `ecgclip export`."""

    file: str | Path


@dataclass(frozen=True)
class Scores:
    """Another model's scores: a table with a `record` column and one column for each class."""

    file: str | Path
    supervision: str = "as supplied"


@dataclass(frozen=True, eq=False)
class Variant:
    """Something that scores records: one seed of a recipe, a user's file, or a baseline."""

    name: str
    origin: Start
    recipe: Recipe  # for a file or a baseline, it gives the cohort and the prompts
    file: Path | None = None
    column: str = ""
    main: bool = False
    title: str = ""  # its name without the seed
    supervision: str = ""  # of a file of scores


Seeds = Sequence[Variant]  # of one model
Layer = Changes | Weights | Scores


def applies_to_weights(changes: Changes) -> bool:
    return all(path.partition(".")[0] == "prompts" for path in changes)


class Variants:
    def __init__(self, context: Context, base: Recipe) -> None:
        self.context, self._declared, self.base = context, base, context.changed(base)
        self._known: dict[Hashable, Seeds] = {}
        self._names: set[str] = set()

    def of(self, name: str, column: str, *layers: Layer, table: str = "", main: bool = False) -> Seeds:
        """The first layer is the column's. Those after a file may change its prompts."""
        given = next((layer for layer in reversed(layers) if isinstance(layer, Weights | Scores)), None)
        changes = [
            layer for layer in layers[layers.index(given) if given else 0 :] if not isinstance(layer, Weights | Scores)
        ]
        file, base = Path(given.file).expanduser().resolve() if given else None, self._declared
        if file and not file.is_file():
            raise InputError(f'{file}, which "{name}" names, does not exist.')
        if file and isinstance(given, Weights):
            base = base.changed({"prompts": prompts_of(file) or base.prompts})
        try:
            recipe = self.context.changed(base, *([{}] if given else []), *changes)
        except InputError as error:
            raise InputError(f'In "{name}": {error}') from None
        if recipe.train.init_from and recipe.loss.temperature != base.loss.temperature:
            raise InputError(
                f'"{name}" starts from the temperature of its weights, so loss.temperature would do nothing.'
            )
        key = given, key_of_settings(recipe)
        if main or key not in self._known:
            name = f"{table}: {name}" if name in self._names else name
            self._names.add(name)
            first = Variant(name, "trained", recipe, file, column, main, name, getattr(given, "supervision", ""))
            self._known[key] = (
                [replace(first, origin="weights" if isinstance(given, Weights) else "scores")]
                if given
                else [
                    replace(first, name=label, recipe=recipe.changed({"train.seed": seed}), main=main and not at)
                    for at, (seed, label) in enumerate(self.context.seeds(name, recipe.train.seed).items())
                ]
            )
        return self._known[key]

    def before_training(self, model: Variant) -> Variant:
        """A main model's ECG tower as its training begins."""
        recipe = model.recipe
        is_random = recipe.encoder.starts_untrained() and not recipe.train.init_from
        name = f"Untrained {model.column} tower, probe" if is_random else f"{model.column} tower before training, probe"
        return Variant(name, "untrained", recipe, recipe.train.init_from, model.column)
