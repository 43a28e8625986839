"""The table of metrics. A user's own is a subclass of `Metric`, which needs no entry here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgclip_core.settings import Component

if TYPE_CHECKING:
    import numpy as np


class Metric(Component):
    name: str = Field(pattern=r"^[A-Za-z][\w-]*$")  # in cells.csv and in MLflow
    title: str = ""
    digits: int = Field(default=3, ge=0, le=9)
    top: float | None = None  # where its values run from 0 to this, intervals keep within them

    def score(self, probabilities: np.ndarray, labels: np.ndarray, threshold: float, weights: np.ndarray) -> float:
        """Of one class. The arrays have a value for each record, and the class has positives and negatives."""
        raise NotImplementedError(
            f"{type(self).__name__} must define score(probabilities, labels, threshold, weights)."
        )

    def scores(
        self, probabilities: np.ndarray, labels: np.ndarray, threshold: float, weights: np.ndarray
    ) -> np.ndarray:
        """[resamples] for weights [records, resamples]. Defining this in place of `score` can be much faster."""
        import numpy as np

        return np.array([self.score(probabilities, labels, threshold, column) for column in weights.T], float)


_SHARES = {"auroc": "AUROC", "auprc": "AUPRC", "f1": "F1", "ece": "ECE", "ece_uncalibrated": "Uncalibrated ECE"}
_SHARES |= {"precision": "Precision", "recall": "Recall"}
_PERCENT = {"accuracy": "Accuracy", "any_order": "Order-free accuracy", "bleu4": "BLEU-4", "percent": "%"}
_OPEN = {"bertscore_p": "BERTScore P", "bertscore_r": "BERTScore R", "bertscore_f1": "BERTScore F1"}
_OPEN |= {"seconds": "Time", "device_hours": "Device-hours"}
METRICS = {
    name: Metric(name=name, title=title, digits=digits, top=top)
    for titles, digits, top in ((_SHARES, 3, 1), (_PERCENT, 1, 100), (_OPEN, 3, None))
    for name, title in titles.items()
}


def metric_named(metric: str | Metric) -> Metric:
    return metric if isinstance(metric, Metric) else METRICS.get(metric) or Metric(name=metric)
