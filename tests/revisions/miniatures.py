"""Seeded studies that run every step and component at a small size. `python -m tests.revisions.miniatures OUT.json`"""

import hashlib
import json
import multiprocessing
import os
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors.torch import load

from benchmarks import untrained_models
from ecgclip_core.data.synthetic import generate
from ecgclip_core.settings import Settings
from orchestrator.cluster.remote import JobMessage, attempt
from orchestrator.engine.shipment import packed
from orchestrator.engine.step import Step
from orchestrator.experiment.cohorts import records_of
from orchestrator.steps.inputs import ShardsStep, stored_windows
from sweeps.api import (
    Chapman,
    Endpoint,
    LabelCaptions,
    LanguageStudy,
    LocalModel,
    Metric,
    Patches,
    Picture,
    ResNet1d,
    Scalogram,
    Scores,
    Spectrogram,
    StatementQuestions,
    Study,
    Text,
    Tower,
    Waveform,
    Weights,
)
from sweeps.explain import explain
from sweeps.language import language
from sweeps.presets import DEMO
from tests import format_1
from tests.chat_server import chat_server
from tests.studies import QUICK, InProcess, plan_of, run

ENDPOINT = "http://127.0.0.1:9/v1"  # its address is in the id, so the local server is reached as a proxy
BASE = QUICK.changed({"train.epochs": 2, "train.batch_size": 32})
WAVEFORM = {"input": Waveform(), "encoder": ResNet1d(widths=(8, 16), blocks=1, stem_stride=4)}


class Brier(Metric):
    name: str = "brier"

    def score(self, probabilities, labels, threshold, weights):
        return np.average((probabilities - labels) ** 2, weights=weights)


def clip_study(folder, bert):
    weights = format_1.unpacked(folder / "format-1") / "export/main.safetensors"
    study = Study("clip", base=BASE)
    study.models({"Main": {}, "Given": Weights(weights), "Scores": Scores(folder / "scores.csv")})
    frozen = {"text": Text(name=bert, frozen=True, pooling="mean"), "loss": "Sigmoid", "prompts.relative": False}
    rows = {
        "Spectrogram, ViT": {"input": Spectrogram(), "encoder": DEMO.vit, "loss": "MultiPositive"},
        "Signed": {"input": Scalogram(signed=True, leads_as_channels=True, keep_amplitude=True)},
        "Signed spectrogram": {"input": Spectrogram(signed=True), "signal.standardise": False, "encoder.rgb": False},
        "Terms": WAVEFORM | frozen | {"captions.terms": 8, "captions.normalise": True, "train.keep": "best_auroc"},
        "Labels": WAVEFORM | {"captions": LabelCaptions(), "loss": "Sigmoid", "crop_s": 2.5},
        "BERT": WAVEFORM | {"text": Text(name=bert), "train.accumulate": 2, "train.clip_norm": 1, "train.max_steps": 4},
        "Two workers": WAVEFORM | {"train.workers": 2},
        "Fine-tuned": dict(BASE.starting_from(weights)),
    }
    study.grid("Grid", rows=rows, columns={"Main": {}})
    study.subgroups("Sex", rows={"Male": {"sex": "male"}})
    study.external(Chapman())
    study.metrics(Brier())
    return study


def language_study(folder, causal):
    sizes = {"questions": {"train": 48, "validation": 16, "test": 16}, "train.workers": 1, "train.epochs": 1}
    base = language(DEMO).base.changed(sizes | {"tower": BASE})
    models = {
        "Patches": {"ecg": Patches(count=2)},
        "Picture": {"ecg": Picture(px_per_mm=1, rows=2, columns=1), "model.ecg_position": "before"},
        "Tower": {"ecg": Tower(gates=2), "model.name": causal},
    }
    study = LanguageStudy("language", base, models)
    study.compare(StatementQuestions())
    return study


def explain_study(folder, writer, judge, translator):
    study = explain(DEMO)
    (folder / "guide.txt").write_text("Tall R waves in V5 mean hypertrophy.")
    small = {"train.workers": 1, "train.epochs": 1, "ecgs": 4, "writing.overlays": 1, "writing.max_tokens": 8}
    roles = {"writer": writer, "judge": judge, "translator": translator, "references": [folder / "guide.txt"]}
    study.base, study.backbones = study.base.changed(small | roles), {}
    return study


def studies(folder, data):
    words = " ".join(pl.read_csv(data / "ptb-xl/ptbxl_database.csv")["report"]).lower().split()
    bert = untrained_models.bert(folder / "bert", sorted(set(words)), **untrained_models.SMALL)
    causal, multimodal = (
        untrained_models.causal_model(folder / "llama"),
        untrained_models.multimodal_model(folder / "vlm"),
    )
    records = records_of(plan_of(Study("one", BASE), folder / "store", data).cohorts.usable()[0], "test")["record"]
    scores = np.random.default_rng(0).integers(0, 100, (5, len(records)))
    pl.DataFrame({"record": records} | dict(zip(("NORM", "MI", "STTC", "CD", "HYP"), scores, strict=True))).write_csv(
        folder / "scores.csv"
    )
    yield clip_study(folder, bert), {}

    asking = language_study(folder, causal)
    yield asking, {}
    (questions,) = plan_of(asking, folder / "store", data).experiment.card.sheets.values()
    pl.DataFrame({"id": questions["id"], "answer": "yes"}).write_csv(folder / "answers.csv")
    yield asking, {"scores": (("Yes", folder / "answers.csv"),)}

    yield explain_study(folder, "StandIn", "StandIn", Endpoint(url=ENDPOINT, model="echo")), {}
    yield explain_study(folder, LocalModel(name=multimodal), "StandIn", LocalModel(name=causal)), {}


def _in_a_group(message, rank, rendezvous):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    return attempt(message, "cpu")


class WithGroups(InProcess):
    """One step at a time, since they share this process's random state. Two workers are two processes."""

    lock = threading.Lock()

    def execute(self, job):
        with self.lock, tempfile.TemporaryDirectory() as folder:
            if job.step.needs().workers == 1:
                return super().execute(job)
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                message = packed(JobMessage(job), job.shipment)
                return pool.starmap(_in_a_group, [(message, rank, f"{folder}/file") for rank in range(2)])[0]


def classes_in(value):
    values = value.arguments() if isinstance(value, Step) else dict(value) if isinstance(value, Settings) else None
    if values is None:
        return set()
    return {base.__name__ for base in type(value).__mro__}.union(*map(classes_in, values.values()))


def _digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def outputs_of(node):
    if isinstance(node.step, ShardsStep):
        windows = stored_windows(node.result)
        return {"windows": _digest(windows.take(np.arange(len(windows))).tobytes() + windows.owners.tobytes())}
    facts = node.result.facts
    history = [{key: value for key, value in one.items() if "seconds" not in key} for one in facts.get("history", ())]
    found = {"history": _digest(json.dumps([history, facts.get("macro")], sort_keys=True).encode())}
    for name in node.result.manifest["files"]:
        content = node.result.files.read(name)
        if not name.endswith(".safetensors"):
            found[name] = _digest(content)
            continue
        for key, tensor in load(content).items():
            if key not in ("text_architecture", "tower"):  # these hold settings
                found[key] = _digest(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return found


def main(out):
    torch.set_num_threads(1)
    found = {}
    with tempfile.TemporaryDirectory() as scratch, chat_server() as server:
        os.environ.update(http_proxy=server.url.removesuffix("/v1"), no_proxy="")
        folder = Path(scratch)
        generate(folder / "data", records=160, external_records=30)
        for study, options in studies(folder, folder / "data"):
            for node in run(
                study, folder / "store", folder / "data", cluster=WithGroups(2), resamples=20, **options
            ).plan.nodes.values():
                assert node.state in ("cached", "done"), f"{node.name} is {node.state}: {node.cause}"
                found[node.shape] = {"id": node.id, "name": node.name, "outputs": outputs_of(node)}
                found[node.shape]["classes"] = sorted(classes_in(node.step))
    Path(out).write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
