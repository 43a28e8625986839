"""A search without Ray: fixed points take the place of Tune's proposals."""

import json

from orchestrator.cluster.trials import Event
from sweeps.api import Range, Recipe, ResNet1d, Search, Waveform
from tests.studies import QUICK, InProcess, card_of, pending, plan_of, run

BASE = QUICK.changed({"input": Waveform(), "encoder": ResNet1d(widths=(8, 16), blocks=1, stem_stride=4)})
RATES = {"a": 1e-5, "b": 3e-3, "pruned": 1e-3}


class WithTuner(InProcess):
    def start_tuning(self, options):
        self.board, self.open = options["board"], set(RATES)
        self.news = [Event(name, {"train.learning_rate": rate}) for name, rate in RATES.items()]

    def tuning_news(self):
        for name in sorted(self.open):
            if (notice := self.board.read_json(name)) and notice["state"] == "finished":
                self.news.append(Event(name, epochs=1 if name == "pruned" else len(notice["scores"])))
                self.open.remove(name)
        news, self.news = self.news, []
        return news, not self.open


def test_the_winner_is_the_best_finished_trial_and_the_card_reads_no_test_record(generated, tmp_path):
    search = Search("rates", BASE, {"train.learning_rate": Range(1e-5, 1e-2, log=True)}, trials=3)
    runner = run(search, tmp_path, generated, cluster=WithTuner())
    record, card = runner.snapshot().study, card_of(runner)
    trials = record.search.trials
    assert [(trial.status, trial.epochs) for trial in trials] == [("finished", 2), ("finished", 2), ("pruned", 1)]
    best = max(trials[:2], key=lambda trial: trial.score)
    stored = runner.plan.store.result(record.models[best.number - 1].result).facts["history"]
    assert record.search.winner == best.number and best.score == max(epoch["score"] for epoch in stored)
    saved = Recipe(**json.loads((tmp_path / "recipes/rates-demo.json").read_text()))
    assert saved.train.learning_rate == best.settings["train.learning_rate"]

    assert list(record.cohorts[0].kept) == ["train", "validation"] and record.complete
    assert f"Trial {best.number} won, with zero-shot macro AUROC on the validation split {best.score:.3f}" in card
    assert "| train.epochs | 2 | changed from the published 50 |" in card and "not the published recipe" in card
    again = plan_of(search, tmp_path, generated)
    assert not pending(again) and not again.upcoming()
