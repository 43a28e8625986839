"""How often do 95% intervals cover a known truth? `python -m benchmarks.coverage` prints the table of the docs.

Scores are normal with unit variance, shifted for positives, so each metric's population value is an integral.
It takes under three minutes on one core.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from ecgclip_core.evaluation.bootstrap import Measured, measure
from ecgclip_core.evaluation.estimates import Estimate, difference, estimate
from ecgclip_core.evaluation.metrics import TALLIED, ece_bin

RESAMPLES = 256  # intervals use the resamples' variance, not their tails, so few are enough here
COMMON = (0.45, 0.25, 0.24, 0.23, 0.12)
LONG_TAIL = tuple(
    count / 2158
    for count in (960, 330, 260, 220, 210, 180, 130, 110, 90, 80, 80, 65, 55, 55, 50, 40, 12, 12, 10, 8, 4, 2, 2)
)

Trial = tuple[str, str, Estimate | None, float]  # row, metric, what was reported, the truth


@dataclass(frozen=True)
class Model:
    auroc: float  # of every class, for a typical seed
    seed_deviation: float = 0.0  # of the positives' shift
    bias: float = 0.0  # in logits; without it a typical seed is calibrated

    @property
    def shift(self) -> float:
        return float(np.sqrt(2) * ndtri(self.auroc))

    @property
    def cut(self) -> float:
        """The score at which half of the positives are found."""
        return self.shift

    def probability(self, score: np.ndarray | float, prevalence: np.ndarray | float) -> np.ndarray:
        return expit(self.shift * score - self.shift**2 / 2 + logit(prevalence) + self.bias)


@dataclass(frozen=True)
class Cohort:
    prevalence: np.ndarray  # [C]
    patient: np.ndarray  # [N]
    labels: np.ndarray  # [N, C], the same for all of a patient's records
    noise: np.ndarray  # [N, C]: the part of a score that belongs to the patient, whichever the model


@cache
def population_metrics(model: Model, prevalence: float) -> np.ndarray:
    """[metrics] on infinitely many patients, averaged over infinitely many seeds."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    edges = np.linspace(-8, 11, 19001)
    score = (edges[1:] + edges[:-1]) / 2
    probability = model.probability(score, prevalence)
    by_seed = []
    for shift in model.shift + model.seed_deviation * nodes:
        positive, negative = prevalence * np.diff(ndtr(edges - shift)), (1 - prevalence) * np.diff(ndtr(edges))
        hits, false_alarms = prevalence * ndtr(shift - score), (1 - prevalence) * ndtr(-score)
        auprc = positive @ (hits / (hits + false_alarms)) / prevalence
        found = prevalence * ndtr(shift - model.cut)
        f1 = 2 * found / (prevalence + found + (1 - prevalence) * ndtr(-model.cut))
        ece = np.abs(np.bincount(ece_bin(probability), positive - probability * (positive + negative))).sum()
        by_seed.append([ndtr(shift / np.sqrt(2)), auprc, f1, ece])
    return weights @ np.array(by_seed) / weights.sum()


def draw_cohort(rng: np.random.Generator, prevalence: Iterable[float], patients: int, most_records: int = 1) -> Cohort:
    shares = np.array(prevalence)
    patient = np.repeat(np.arange(patients), rng.integers(1, most_records + 1, patients))
    shape = patients, len(shares)
    return Cohort(shares, patient, (rng.random(shape) < shares)[patient], rng.normal(size=shape)[patient])


def run_seed(rng: np.random.Generator, model: Model, cohort: Cohort, *slices: np.ndarray | None) -> list[Measured]:
    """One seed's measurement on each slice. Any two runs share 70% of their scores' variance."""
    shift = model.shift + model.seed_deviation * rng.normal()
    scores = shift * cohort.labels + np.sqrt(0.7) * cohort.noise + np.sqrt(0.3) * rng.normal(size=cohort.labels.shape)
    probabilities, thresholds = (model.probability(score, cohort.prevalence) for score in (scores, model.cut))
    classes, seed = tuple(map(str, range(scores.shape[1]))), int(abs(cohort.noise[0, 0]) * 1e9)
    arguments = probabilities, cohort.labels, thresholds, cohort.patient
    return [measure(*arguments, mask, classes=classes, resamples=RESAMPLES, seed=seed) for mask in slices or [None]]


def judged(
    row: str, cohort: Cohort, *sides: tuple[Model, list[Measured]], classes: list[str] | None = None
) -> Iterator[Trial]:
    """Every metric's estimate for one side, or difference for two, beside the truth for the classes that it used."""
    runs = [seeds for _, seeds in sides]
    for m, metric in enumerate(TALLIED):
        found = estimate(runs[0], metric, classes) if len(runs) == 1 else difference(runs[0], runs[1], metric, classes)
        if found:
            used = [cohort.prevalence[int(c)] for c in classes or runs[0][0].classes if c not in found.left_out]
            truths = [np.mean([population_metrics(model, share)[m] for share in used]) for model, _ in sides]
            yield row, metric, found, truths[0] - sum(truths[1:])


def one_seed(
    name: str, trials: int, prevalence: tuple[float, ...], patients: int, most_records: int = 1, gaps: bool = False
) -> Iterator[Trial]:
    rng = np.random.default_rng(11)
    better, worse = Model(0.85), Model(0.8, bias=0.5)
    for _ in range(trials):
        cohort = draw_cohort(rng, prevalence, patients, most_records)
        # Split by record, as age bands are: some patients fall on both sides.
        third = rng.random(len(cohort.patient)) < 1 / 3
        whole, *parts = run_seed(rng, better, cohort, None, *([third, ~third] if gaps else []))
        first, second = (better, [whole]), (worse, run_seed(rng, worse, cohort))
        yield from judged(f"{name}: macro", cohort, first)
        yield from judged(f"{name}: difference of models", cohort, first, second)
        if gaps:
            yield from judged(f"{name}: macro on a third", cohort, (better, parts[:1]))
            yield from judged(f"{name}: gap between slices", cohort, (better, parts[:1]), (better, parts[1:]))


def several_seeds(trials: int, seed_deviation: float) -> Iterator[Trial]:
    rng = np.random.default_rng(12)
    models = Model(0.85, seed_deviation), Model(0.8, seed_deviation, bias=0.5)
    for _ in range(trials):
        cohort = draw_cohort(rng, COMMON[::4], 1000)
        first, second = ([run_seed(rng, model, cohort)[0] for _ in range(3)] for model in models)
        for a, b in (2, 2), (3, 3):
            yield from judged(f"{a} seeds: macro", cohort, (models[0], first[:a]))
            yield from judged(f"{a} seeds: difference", cohort, (models[0], first[:a]), (models[1], second[:b]))
        yield from judged("3 seeds against 2: difference", cohort, (models[0], first), (models[1], second[:2]))


def rare_class(trials: int, positives: int, patients: int = 2000) -> Iterator[Trial]:
    """One class with exactly so many positives, at true AUROCs from 0.6 to 0.95 in equal shares."""
    rng = np.random.default_rng(100 + positives)
    per_cohort, row = 25, f"{positives} positive{'s' * (positives > 1)}"
    for auroc in np.resize([0.6, 0.75, 0.85, 0.95], trials // per_cohort):
        better, worse = Model(auroc), Model(auroc - 0.05, bias=0.5)
        cohort = draw_cohort(rng, [positives / patients] * per_cohort, patients)
        cohort = replace(cohort, labels=rng.random(cohort.labels.shape).argsort(axis=0) < positives)
        first, second = ((model, run_seed(rng, model, cohort)) for model in (better, worse))
        for name in map(str, range(per_cohort)):
            yield from judged(f"{row}: value", cohort, first, classes=[name])
            yield from judged(f"{row}: difference", cohort, first, second, classes=[name])


def coverage(trials: Iterable[Trial]) -> dict[str, dict[str, float]]:
    """By row and metric, the share of intervals that hold the truth."""
    covered: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for row, metric, found, truth in trials:
        covered[row][metric].append(found is not None and found.low <= truth <= found.high)
    return {row: {metric: float(np.mean(hits)) for metric, hits in cells.items()} for row, cells in covered.items()}


def main() -> None:
    print("| Case | Trials | AUROC | AUPRC | F1 | ECE |\n|---|--:|--:|--:|--:|--:|")
    cases = [
        (600, one_seed("5 classes", 600, COMMON, 1000)),
        (400, one_seed("5 classes, 1-5 records a patient", 400, COMMON, 400, most_records=5, gaps=True)),
        (250, one_seed("23 classes", 250, LONG_TAIL, 2158, gaps=True)),
        (400, several_seeds(400, seed_deviation=0.15)),
        *((1000, rare_class(1000, positives)) for positives in (1, 2, 5, 10, 20)),
    ]
    for count, trials in cases:
        for row, shares in coverage(trials).items():
            print(f"| {row} | {count:,} |", *(f"{100 * shares[metric]:.1f} |" for metric in TALLIED), flush=True)


if __name__ == "__main__":
    main()
