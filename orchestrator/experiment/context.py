"""What a study is given to build its experiment: the options, the cohorts, and the one rule for --set and --seeds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import publishable
from ecgclip_core.settings import Settings, UnknownSettingError, flat
from orchestrator.engine.digests import digest
from orchestrator.engine.identity import canonical
from orchestrator.engine.plan import Plan
from orchestrator.engine.step import Step
from orchestrator.engine.store import Result
from orchestrator.experiment.cohorts import Cohorts
from orchestrator.experiment.options import Options

Changes = Mapping[str, Any]  # dotted setting -> value
Chosen = TypeVar("Chosen", bound=Settings)
# A study that does not ask for one of these refuses it.
_FLAGS = {name: f"--{name}" for name in ("seeds", "trials", "weights", "scores", "base")}
_FLAGS |= {"externals": "--external", "init_from": "--init-from"}


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name):
        raise InputError(f'This name becomes that of a file: use letters, digits, "-" and "_", not "{name}".')
    return name


def file_stems(names: Iterable[str], joiner: str = "-") -> dict[str, str]:
    """For each name, a stem that no other has. It keeps letters of any script."""
    words = {name: re.sub(r"[\W_]+", joiner, name.lower()).strip(joiner)[:60] for name in names}
    taken = Counter(words.values())
    return {
        name: stem if stem and taken[stem] == 1 else joiner.join(filter(None, (stem, digest(name)[:6])))
        for name, stem in words.items()
    }


class Context:
    def __init__(self, plan: Plan, options: Options, say: Callable[[str], None]) -> None:
        self.plan, self.options, self.say = plan, options, say
        self.cohorts = Cohorts(options, plan.store.local / "cache", say)
        self.disclosures: list[str] = []
        self._unused = dict.fromkeys(options.overrides, "The study has no settings.")
        self._untaken = {name for name in _FLAGS if getattr(options, name) != getattr(Options(preset=""), name)}

    def take(self, option: str) -> Any:
        """The value of an option that not every study has a use for."""
        self._untaken.discard(option)
        return getattr(self.options, option)

    def leave_test_unread(self) -> None:
        self.options = self.cohorts.options = replace(self.options, validation_only=True)

    def changed(
        self, base: Chosen, column: Changes | None = None, *rows: Changes, fixed: Collection[str] = ()
    ) -> Chosen:
        """The base under a column's changes, then --set, then the rows'. A --set applies to those that have the setting."""
        overrides = dict(self.options.overrides)
        if clash := overrides.keys() & {*(column or ()), *fixed}:
            raise InputError(f"--set {min(clash)} would undo what the study varies. Change it in the study instead.")
        settings = base.changed(column) if column else base
        while True:
            try:
                settings = settings.changed(overrides)
                break
            except UnknownSettingError as error:
                del overrides[error.path]
                if error.path in self._unused:
                    self._unused[error.path] = str(error)
        for path in overrides:
            self._unused.pop(path, None)
        for changes in rows:
            settings = settings.changed(changes)
        return settings

    def seeds(self, name: str, first: int = 0) -> dict[int, str]:
        """Each seed that a model is trained with, and its name there."""
        seeds = range(first, first + self.take("seeds"))
        return {seed: f"{name}, seed {seed}" if len(seeds) > 1 else name for seed in seeds}

    def refuse_unused_settings(self) -> None:
        if self._unused:
            raise InputError(f"--set: {next(iter(self._unused.values()))}")

    def refuse_unused(self, study: str) -> None:
        self.refuse_unused_settings()
        if self._untaken:
            raise InputError(
                f"The study {study} takes no {' or '.join(_FLAGS[name] for name in sorted(self._untaken))}."
            )

    def shown(self, settings: Settings | Mapping[str, Any], without: Collection[str] = ()) -> dict[str, Any]:
        """Flat, for MLflow and the card. Paths are checksums, and secrets are hidden."""
        values = {name: value for name, value in dict(settings).items() if name not in without}
        found = flat(publishable(canonical(values, self.plan.checksums)))
        return {name: value for name, value in found.items() if value != {}}

    def disclose(self, sentence: str) -> None:
        """Says it now, and at the top of the card."""
        self.say(sentence)
        self.disclosures.append(sentence)

    def done(self, *steps: Step) -> bool:
        return all(self.plan.node(step).result for step in steps)

    def result(self, step: Step) -> Result:
        result = self.plan.node(step).result
        assert result is not None, f"{step.label} is not among the cell's steps"
        return result
