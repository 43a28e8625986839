"""A search: its winner, its trials, and which settings mattered."""

from __future__ import annotations

import math
from collections import Counter

from orchestrator.records import SearchRecord, StudyRecord, Trial
from reports.blocks import Entry, TextTable
from reports.selection import searched_settings
from reports.wording import SYNTHETIC, counted, listed, number, setting_text


def score_of(trial: Trial) -> float | None:
    return trial.score if trial.score is not None and math.isfinite(trial.score) else None


def search_findings(search: SearchRecord) -> list[str]:
    if not search.trials:
        return ["No trial has started."]
    statuses = Counter(trial.status for trial in search.trials)
    found = [f"{counted(len(search.trials), 'trial')}: {listed(f'{n:,} {status}' for status, n in statuses.items())}."]
    winner = next((trial for trial in search.trials if trial.number == search.winner), None)
    if winner is None or (score := score_of(winner)) is None:
        return [*found, "There is no winner yet."]
    settings = listed((f"{name} = {setting_text(value)}" for name, value in winner.settings.items()), None)
    found += [
        f"Trial {winner.number} won, with {search.objective} {number(score)}: {settings}.",
        "That score is the best of many, so it is optimistic and no test result.",
    ]
    if not search.importance:
        return [*found, "There are too few trials to say which settings mattered."]
    shares = sorted(search.importance.items(), key=lambda item: -item[1])
    return [*found, f"Which settings mattered: {listed(f'{name} {share:.0%}' for name, share in shares)}."]


def trials_table(study: StudyRecord, search: SearchRecord) -> TextTable:
    """Finished trials first: a pruned trial's score is from fewer epochs, and does not rank with theirs."""
    names = searched_settings(search)

    def rank(trial: Trial) -> tuple[bool, bool, float]:
        score = score_of(trial)
        return trial.number != search.winner, trial.status != "finished", math.inf if score is None else -score

    def line(trial: Trial) -> tuple[Entry, ...]:
        won, score, runs = trial.number == search.winner, score_of(trial), (trial.run,) if trial.run else ()
        return (
            Entry(str(trial.number), "label", strong=won),
            Entry("winner" if won else trial.status, strong=won),
            Entry(str(trial.epochs), "number"),
            Entry("no score", "absent", runs=runs) if score is None else Entry(number(score), "value", "", won, runs),
            *(Entry(setting_text(trial.settings[name]) if name in trial.settings else "") for name in names),
        )

    note = (
        f"The score is {search.objective} at a trial's best epoch; higher is better. "
        "A pruned trial was stopped early and is not a finished model."
    )
    return TextTable(
        headers=(
            Entry("Trial", "label"),
            Entry("Status"),
            Entry("Epochs", "number"),
            Entry("Score", "value"),
            *map(Entry, names),
        ),
        rows=tuple(map(line, sorted(search.trials, key=rank))),
        title="Trials",
        key="search-trials",
        notes=(SYNTHETIC, note) if study.synthetic else (note,),
    )
