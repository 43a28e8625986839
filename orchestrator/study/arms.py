"""A study's rows and columns as subjects, one for each seed."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from ecgclip_core.errors import InputError
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import UnknownSettingError, key_of_settings
from orchestrator.study.declaration import Changes, Scores, Study, Weights
from orchestrator.study.options import Options
from orchestrator.study.questions import Arm
from orchestrator.study.wiring import Origin, Subject


class Arms:
    def __init__(self, study: Study, options: Options) -> None:
        self.study, self.options = study, options
        self._of_recipe: dict[Hashable, Arm] = {}
        self._unused = dict.fromkeys(options.overrides, "")
        self.base = self._overridden(study.base)
        self.main = {
            column: self.arm(column, column, changes, main=True, release=study.releases.get(column, ""))
            for column, changes in study.main.items()
        }
        if self._unused:
            raise InputError(f"--set: {next(iter(self._unused.values()))}")

    def _overridden(self, recipe: Recipe) -> Recipe:
        """A setting that only some columns have, such as input.scales, applies to those."""
        overrides = dict(self.options.overrides)
        while True:
            try:
                changed = recipe.changed(overrides)
                break
            except UnknownSettingError as error:
                del overrides[error.path]
                if error.path in self._unused:
                    self._unused[error.path] = str(error)
        for path in overrides:
            self._unused.pop(path, None)
        return changed

    def arm(
        self, name: str, column: str, *layers: Changes | Weights | Scores, main: bool = False, release: str = ""
    ) -> Arm:
        """The base recipe under the column's changes, then `--set`, then the rows'. A file replaces it all."""
        recipe: Recipe = self.study.base
        for depth, layer in enumerate(layers):
            if isinstance(layer, Weights | Scores):
                file = Path(layer.file).expanduser().resolve()
                if not file.is_file():
                    raise InputError(f'{file}, which "{name}" names, does not exist.')
                origin: Origin = "weights" if isinstance(layer, Weights) else "scores"
                supervision = layer.supervision if isinstance(layer, Scores) else "zero-shot, weights as supplied"
                return [Subject(name, origin, self.base, file, column, main, supervision=supervision)]
            if depth == 0 and (clash := layer.keys() & self.options.overrides.keys()):
                raise InputError(
                    f'--set {min(clash)} would undo what makes the column "{column}". Change it in the study instead.'
                )
            try:
                recipe = self._overridden(recipe.changed(layer)) if depth == 0 else recipe.changed(layer)
            except InputError as error:
                raise InputError(f'In "{name}": {error}') from None
        key = key_of_settings(recipe)
        if main or key not in self._of_recipe:
            first = Subject(name, "trained", recipe, None, column, main, release, recipe.captions.supervision())
            self._of_recipe[key] = self._seeded(first)
        return self._of_recipe[key]

    def _seeded(self, first: Subject) -> Arm:
        if self.options.seeds == 1:
            return [first]
        seeds = range(first.recipe.train.seed, first.recipe.train.seed + self.options.seeds)
        return [
            replace(
                first,
                name=f"{first.name}, seed {seed}",
                recipe=first.recipe.changed({"train.seed": seed}),
                main=first.main and seed == seeds[0],
            )
            for seed in seeds
        ]

    def baselines(self) -> dict[str, Arm]:
        found: dict[str, Arm] = {
            "Always yes": [Subject("Always yes", "always yes", self.base, supervision="none")],
            "Age and sex": [Subject("Age and sex", "age and sex", self.base)],
        }
        for column, arm in self.main.items():
            if arm[0].origin == "trained":
                name = f"Untrained {column} tower, probe"
                found[name] = [Subject(name, "untrained", arm[0].recipe, column=column)]
        return found
