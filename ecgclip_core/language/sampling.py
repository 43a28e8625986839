"""From all of a set's questions to those that every model of a table is trained and tested on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ecgclip_core.errors import InputError
from ecgclip_core.language.questions import LoadedQuestions, Question, Tracing

if TYPE_CHECKING:
    from ecgclip_core.data.cohort import Split

SHOWN_PROBLEMS = 10


@dataclass(frozen=True, eq=False)
class Sample:
    """One split's questions."""

    questions: Sequence[Question]
    keys: Sequence[str]
    tracings: Sequence[Tracing]
    own: Sequence[tuple[int, ...]]  # each question's ECGs, as indices into `tracings`
    others: Sequence[tuple[int, ...]]  # as many ECGs of other patients
    commonest: Sequence[str]  # each question's commonest answer in the training split

    def patients(self) -> list[str]:
        return [self.tracings[ecgs[0]].patient for ecgs in self.own]


def refuse_problems(name: str, loaded: LoadedQuestions) -> None:
    if problems := loaded.problems:
        more = f"\n  and {len(problems) - SHOWN_PROBLEMS:,} more" * (len(problems) > SHOWN_PROBLEMS)
        raise InputError(
            f'{len(problems):,} of the rows of "{name}" cannot be used:\n  ' + "\n  ".join(problems[:SHOWN_PROBLEMS])
            + f"{more}\nCorrect them, or go on without them: --accept-partial {name}"
        )  # fmt: skip


def _commonest(train: Sequence[Question]) -> Callable[[Question], str]:
    """For a question that training lacks, the commonest answer to its type, or else of all."""
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def groups(question: Question) -> tuple[tuple[str, str], ...]:
        return ("meaning", question.meaning), ("type", question.type), ("all", "")

    for question in train:
        for group in groups(question):
            counts[group][question.answer] += 1
    best = {group: min(tally, key=lambda answer: (-tally[answer], answer)) for group, tally in counts.items()}
    return lambda question: next(best[group] for group in groups(question) if group in best)


def _sample(questions: Sequence[Question], loaded: LoadedQuestions, commonest: Callable[[Question], str]) -> Sample:
    keys = {key: at for at, key in enumerate(dict.fromkeys(key for question in questions for key in question.ecgs))}
    tracings, own = [loaded.ecgs[key] for key in keys], [tuple(keys[key] for key in one.ecgs) for one in questions]
    random = np.random.default_rng(0)

    def others(ecgs: tuple[int, ...]) -> tuple[int, ...]:
        patients, found = {tracings[at].patient for at in ecgs}, list[int]()
        while len(found) < len(ecgs):
            drawn = int(random.integers(len(tracings)))
            found += [drawn] * (tracings[drawn].patient not in patients)
        return tuple(found)

    return Sample(questions, list(keys), tracings, own, list(map(others, own)), list(map(commonest, questions)))


def samples(
    name: str,
    loaded: LoadedQuestions,
    sizes: Mapping[Split, int | None],
    seen_by_tower: Callable[[Tracing, Split], bool],
) -> dict[Split, Sample]:
    """No patient is on two sides. The draw does not depend on any model or seed."""
    if repeated := [key for key, count in Counter(one.id for one in loaded.questions).items() if count > 1]:
        raise InputError(f'The id {repeated[0]} occurs more than once in "{name}". Is one of its files there twice?')
    by_split = {split: [one for one in loaded.questions if one.split == split] for split in sizes}
    found: dict[Split, Sample] = {}
    earlier: set[str] = set()

    def patients(questions: Sequence[Question]) -> set[str]:
        return {loaded.ecgs[key].patient for question in questions for key in question.ecgs}

    commonest = _commonest(by_split["train"])
    for number, (split, questions) in enumerate(by_split.items()):
        new = [question for question in questions if not patients([question]) & earlier]
        kept = [one for one in new if not any(seen_by_tower(loaded.ecgs[key], split) for key in one.ecgs)]
        loaded.leave_out(f"a {split} question's patient is in an earlier split", len(questions) - len(new))
        loaded.leave_out(f"a {split} question's ECG was seen by the ECG-CLIP tower", len(new) - len(kept))
        earlier |= patients(questions)
        if not loaded.sampled:
            kept = [
                kept[at] for at in np.sort(np.random.default_rng([number, 2]).permutation(len(kept))[: sizes[split]])
            ]
        if len(patients(kept)) < 3:
            why = "".join(f" Left out: {count:,} because {reason}." for reason, count in loaded.left_out.items())
            raise InputError(f'"{name}" has {split} questions about fewer than three patients.{why}')
        found[split] = _sample(kept, loaded, commonest)
    return found
