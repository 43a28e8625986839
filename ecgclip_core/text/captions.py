"""The text that each training ECG is paired with."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt

from ecgclip_core.model.supervision import ON_REPORTS, Supervision
from ecgclip_core.settings import Component
from ecgclip_core.text.findings import STANDARD_FINDINGS
from ecgclip_core.text.glossary import ABBREVIATIONS
from ecgclip_core.text.normalising import normalised

if TYPE_CHECKING:
    from polars import DataFrame

TERM_SEPARATOR = "\n"  # a matching loss takes each line of a caption as a text of its own
LONGEST_TERM = 5  # words
SMALL_WORDS = frozenset({
    "a", "an", "and", "are", "at", "be", "but", "by", "due", "for", "in", "is", "may", "of", "or", "the", "there",
    "these", "this", "to", "with",
})  # fmt: skip


class Captions(Component):
    """Each record's report, in lower case. No label is read."""

    expand_abbreviations: bool = True
    glossary: dict[str, str] = {}  # the user's own abbreviations, beside or instead of the built-in ones
    normalise: bool = False  # into short English clauses, without boilerplate
    terms: NonNegativeInt = 0  # if set, a caption is the standard findings and the so many commonest phrases in it

    def sources(self, records: DataFrame) -> list[str]:
        """What each record's caption is made from. Only this enters a model's id, so it is all that training can see."""
        return records["report"].to_list()

    def supervision(self) -> Supervision:
        return ON_REPORTS

    def __call__(self, reports: Sequence[str]) -> list[str]:
        glossary = ABBREVIATIONS | {short.lower(): long.lower() for short, long in self.glossary.items()}
        longest_first = sorted(glossary, key=len, reverse=True)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")

        @cache
        def caption(report: str) -> str:
            text = " ".join(report.lower().split())
            text = pattern.sub(lambda found: glossary[found[0]], text) if self.expand_abbreviations else text
            return normalised(text) if self.normalise else text

        return list(map(caption, reports))

    def texts(self, train: Sequence[str], validation: Sequence[str]) -> tuple[list[str], list[str]]:
        """What the two splits are trained and validated with. Terms are chosen from the training split alone."""
        splits = self(train), self(validation)
        if not self.terms:
            return splits
        phrases = {caption: _phrases(caption) for caption in {*splits[0], *splits[1]}}
        counts = Counter(phrase for caption in splits[0] for phrase in phrases[caption])
        commonest = sorted(counts, key=lambda phrase: (-counts[phrase], phrase))[: self.terms]
        common = {phrase for phrase in (*commonest, *STANDARD_FINDINGS) if counts[phrase] >= 5}
        first, second = (
            [TERM_SEPARATOR.join(sorted(phrases[caption] & common)) for caption in split] for split in splits
        )
        return first, second

    def describe(self) -> str:
        form = (
            "in normalised English"
            if self.normalise
            else f"abbreviations {'expanded' if self.expand_abbreviations else 'as written'}"
        )
        return (
            f"each record's report, {form}"
            + f", as its standard findings and its share of the {self.terms:,} commonest terms" * bool(self.terms)
        )


def _phrases(caption: str) -> set[str]:
    """Runs of words within a clause that neither start nor end on a small word."""
    found = set()
    for clause in re.split(r"[.;]", caption):
        words = re.findall(r"[^\W_]+(?:-[^\W_]+)*", clause)
        for start, end in combinations(range(len(words) + 1), 2):
            if end - start <= LONGEST_TERM and not {words[start], words[end - 1]} & SMALL_WORDS:
                found.add(" ".join(words[start:end]))
    return found
