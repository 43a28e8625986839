"""Diagnostic questions that are generated from a cohort's labels, and balanced so that no answer can be guessed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from ecgclip_core.errors import InputError
from ecgclip_core.language.questions import LoadedQuestions, Question, QuestionSet, Surroundings, tracings_of
from ecgclip_core.text.prompts import CLASS_NAMES

if TYPE_CHECKING:
    from polars import DataFrame

Pools = dict[tuple[str, ...], np.ndarray]  # each answer to a question -> the rows of the records that have it
QUERY = "Which diagnostic classes does this ECG show?"
MOST_QUERY_ANSWERS = 8


class StatementQuestions(QuestionSet):
    name: str = "statements"
    task: str = "superclass"
    verify: NonNegativeFloat = Field(default=0.6, le=1)  # the share of each type of question
    choose: NonNegativeFloat = Field(default=0.25, le=1)
    query: NonNegativeFloat = Field(default=0.15, le=1)
    least_records: PositiveInt = 20  # an answer with fewer training records is not asked about
    give_away: bool = False  # each question states its answer: a task on which no gain may be found

    def title(self) -> str:
        return "questions generated from statements" + ", with the answer given away" * self.give_away

    def _pools(self, records: DataFrame, classes: tuple[str, ...]) -> Iterator[tuple[str, str, Pools]]:
        from ecgclip_core.data.cohort import label_matrix

        labels = label_matrix(records, self.task, classes)
        names = [CLASS_NAMES.get(self.task, {}).get(name, name) for name in classes]
        for name, has in zip(names, labels.T, strict=True):
            yield (
                "verify",
                f"Does this ECG show {name}?",
                {("yes",): np.flatnonzero(has), ("no",): np.flatnonzero(~has)},
            )
        for pair in permutations(range(len(names)), 2):
            pools: Pools = {(names[a],): np.flatnonzero(labels[:, a] & ~labels[:, b]) for a, b in (pair, pair[::-1])}
            yield "choose", f"Does this ECG show {names[pair[0]]} or {names[pair[1]]}?", pools
        patterns, which = np.unique(labels, axis=0, return_inverse=True)
        answers = [tuple(name for name, has in zip(names, pattern, strict=True) if has) for pattern in patterns]
        yield "query", QUERY, {answer: np.flatnonzero(which == at) for at, answer in enumerate(answers) if answer}

    def read(self, around: Surroundings) -> LoadedQuestions:
        cohort = around.cohort
        if not (classes := cohort.tasks.get(self.task)):
            raise InputError(f'{cohort.title} has no {self.task} labels to make the questions of "{self.name}" from.')
        shares = {"verify": self.verify, "choose": self.choose, "query": self.query}
        asked = {}  # question -> its answers, chosen on the training split
        for kind, text, pools in self._pools(cohort.split("train").filter("scored"), classes):
            common = [
                answer
                for answer in sorted(pools, key=lambda a: -len(pools[a]))
                if len(pools[answer]) >= self.least_records
            ]
            if shares[kind] and len(common) > 1:
                asked[text] = common[:MOST_QUERY_ANSWERS]

        loaded = LoadedQuestions(ecgs=tracings_of(cohort), sampled=True)
        for number, (split, size) in enumerate(around.sizes.items()):
            records, random = cohort.split(split).filter("scored"), np.random.default_rng([number, 1])
            found = [
                (
                    kind,
                    text,
                    {answer: random.permutation(pools[answer]) for answer in asked[text] if len(pools.get(answer, ()))},
                )
                for kind, text, pools in self._pools(records, classes)
                if text in asked
            ]
            # Rounds of one record for each answer, so that a question is balanced wherever the list is cut.
            for kind in (kind for kind, share in shares.items() if share):
                own = [(text, pools) for of, text, pools in found if of == kind and len(pools) > 1]
                rounds = [
                    (turn, random.random(), text, pools)
                    for text, pools in own
                    for turn in range(min(map(len, pools.values())))
                ]
                room, ids = (
                    np.inf if size is None else size * shares[kind] / sum(shares.values()),
                    records["record"].to_list(),
                )
                for turn, _, text, pools in sorted(rounds, key=lambda one: one[:2]):
                    if (room := room - len(pools)) < 0:
                        break
                    for answers, rows in pools.items():
                        worded = f"{text} The answer is {', '.join(answers)}." if self.give_away else text
                        key = f"{kind}-{list(asked).index(text)}-{ids[rows[turn]]}"
                        loaded.questions.append(Question(key, split, (ids[rows[turn]],), worded, answers, kind, worded))
        loaded.notes.append(
            f"The questions are generated from the {self.task} labels of {cohort.title}, within its splits, and each "
            "has its answers equally often. They are not ECG-QA."
        )
        return loaded
