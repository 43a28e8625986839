"""Ray Tune's side of a search: Optuna proposes, and ASHA prunes.

A Tune trial holds no resources. The driver's scheduler trains its model as it does any other, so trials share stored
inputs and cannot deadlock, and the trial only passes each epoch's score on to Tune.
"""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from orchestrator.cluster.trials import Event, Interval
from orchestrator.engine.folder import Folder

# At module level because Tune pickles its callbacks, and a queue cannot be pickled.
events: queue.SimpleQueue[Event] = queue.SimpleQueue()


class _Relay(tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        events.put(Event(trial.trial_id, point=dict(trial.config)))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        events.put(Event(trial.trial_id, epochs=trial.last_result.get("epoch", 0)))

    on_trial_error = on_trial_complete


def _pass_scores_on(point: dict[str, float], board: Folder) -> None:
    reported = 0
    while True:
        notice = board.read_json(tune.get_context().get_trial_id()) or {"scores": [], "state": "running"}
        for score in notice["scores"][reported:]:
            reported += 1
            tune.report({"epoch": reported, "score": score})
        if notice["state"] == "failed":
            raise RuntimeError("The trial's training failed.")
        if notice["state"] != "running":
            return
        time.sleep(0.2)


def _domain(kind: int | Interval) -> Any:
    if isinstance(kind, int):
        return tune.choice(list(range(kind)))
    if kind.whole:
        return (tune.lograndint if kind.log else tune.randint)(kind.low, kind.high + 1)
    return (tune.loguniform if kind.log else tune.uniform)(kind.low, kind.high)


class Tuning:
    """`known` points are tried first, which is how a resumed search regains Optuna's and ASHA's state."""

    def __init__(
        self,
        space: Mapping[str, int | Interval],
        known: Sequence[dict[str, float]],
        board: Folder,
        *,
        trials: int,
        at_once: int,
        grace_epochs: int,
        reduction: int,
        seed: int,
    ) -> None:
        self.error: Exception | None = None
        tuner = tune.Tuner(
            tune.with_resources(lambda point: _pass_scores_on(point, board), {"cpu": 0, "memory": 1e6}),
            param_space={name: _domain(kind) for name, kind in space.items()},
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                num_samples=trials,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                search_alg=OptunaSearch(points_to_evaluate=list(known), seed=seed + len(known)),
                scheduler=ASHAScheduler(
                    time_attr="epoch", max_t=100_000, grace_period=grace_epochs, reduction_factor=reduction
                ),
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=board.path(),
                storage_filesystem=board.filesystem,
                verbose=0,
                callbacks=[_Relay()],
            ),
        )
        self.thread = threading.Thread(target=self._fit, args=(tuner,), daemon=True)
        self.thread.start()

    def news(self) -> tuple[list[Event], bool]:
        """What has happened since the last call, and whether that is all."""
        ended = not self.thread.is_alive()
        found = [events.get() for _ in range(events.qsize())]
        if self.error:
            raise self.error
        return found, ended

    def _fit(self, tuner: Any) -> None:
        try:
            tuner.fit()
        except Exception as error:
            self.error = error
