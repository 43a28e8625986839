"""Exact match, order-free match and corpus BLEU-4, as counts that can be summed over questions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

ORDERS = 4
EPSILON = 0.1  # NLTK's smoothing method 1 puts it in place of a count of zero


def _items(answer: str) -> list[str]:
    return sorted(item.strip() for item in answer.split(","))


@lru_cache(65_536)
def _counts(answer: str, truth: str) -> tuple[int, ...]:
    said, true = answer.split(), truth.split()
    matched, offered = [], []
    for order in range(1, ORDERS + 1):
        ours, theirs = (Counter(zip(*(words[at:] for at in range(order)), strict=False)) for words in (said, true))
        matched.append((ours & theirs).total())
        offered.append(max(ours.total(), 1))
    return 1, said == true, _items(" ".join(said)) == _items(" ".join(true)), len(said), len(true), *matched, *offered


def graded(answers: Sequence[str], truths: Sequence[str]) -> np.ndarray:
    """[questions, K], for the statistics below. Only white space is ignored. An empty answer is a wrong one."""
    return np.array([_counts(*pair) for pair in zip(answers, truths, strict=True)], float)


def accuracy(sums: np.ndarray) -> np.ndarray:
    return 100 * sums[1] / sums[0]


def any_order(sums: np.ndarray) -> np.ndarray:
    return 100 * sums[2] / sums[0]


def bleu4(sums: np.ndarray) -> np.ndarray:
    said, true, matched, offered = sums[3], sums[4], sums[5 : 5 + ORDERS], sums[5 + ORDERS :]
    precision = np.log(np.where(matched > 0, matched, EPSILON) / offered).mean(0)
    brevity = np.minimum(1 - true / np.maximum(said, 1e-12), 0)
    return np.where(matched[0] > 0, 100 * np.exp(precision + brevity), 0)
