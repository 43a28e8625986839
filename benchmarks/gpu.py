"""Everything that runs on CUDA, with no Ray, data or download. A part that fails does not stop the others.

With the device "cpu" it runs the same code at a small size, which tests the case itself.
"""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as distributed
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import untrained_models
from benchmarks.checkpointing import checkpoint_costs, published_size
from benchmarks.miniatures import NARROW, PHRASES, Miniature, contrastive, miniatures, signals_mv
from benchmarks.timing import Timing, timed
from ecgclip_core.errors import InputError, PausedError
from ecgclip_core.explain.bertscore import bert_scores
from ecgclip_core.explain.chat import Request
from ecgclip_core.explain.chats.local_model import LocalModel
from ecgclip_core.explain.classifier import LabelTask
from ecgclip_core.explain.gradcam import heat_maps
from ecgclip_core.explain.recipe import BertScore
from ecgclip_core.language.generation import answers_of, merge_adapters
from ecgclip_core.language.task import AnswerTask
from ecgclip_core.model.clip import window_embeddings
from ecgclip_core.model.spec import Text
from ecgclip_core.model.zero_shot import prompt_bank
from ecgclip_core.recipe import Recipe
from ecgclip_core.signal.representations.scalogram import Scalogram
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from ecgclip_core.training import feeding
from ecgclip_core.training.checkpoints import Checkpoints
from ecgclip_core.training.contrastive import ContrastiveTask
from ecgclip_core.training.loop import Task, fit, train_step
from ecgclip_core.training.rehearsal import rehearse
from ecgclip_core.training.settings import Training
from ecgclip_core.training.state import new_state
from orchestrator.cluster.node_checks import try_devices
from orchestrator.engine.folder import Folder

PAIRS_IN_THE_STUDY = 10 * 50 * 17_418  # models x epochs x training records
RESUMED_LOSS_ERROR = 0.01  # a GPU does not add in a fixed order
DEVICE_ERROR = 0.02  # of outputs on a GPU, against the CPU's. Recent cards convolve in TF32


def _training(miniature: Miniature, device: torch.device, workers: int = 1) -> Training:
    kind = "cpu" if device.type == "cpu" else "gpu"
    common = {"device": kind, "workers": workers, "epochs": 3, "batch_size": 8, "learning_rate": 1e-3}
    return Training.model_validate(common | miniature.training)


def _seeded(miniature: Miniature) -> Task:
    torch.manual_seed(0)
    return miniature.task()


def _outputs(task: Task) -> np.ndarray:
    """What is done with a trained model, on the device that it is on."""
    if isinstance(task, ContrastiveTask):
        prompts = {"one": [[task.train.captions[0]]], "other": [[task.train.captions[1]]]}
        embeddings = window_embeddings(task.clip, task.validation.windows.batches())
        return np.append(embeddings, prompt_bank(task.clip, prompts).directions / task.clip.scale().item())
    if isinstance(task, LabelTask):
        sheets = task.validation.windows
        assert heat_maps(task.classifier, sheets.take(np.arange(1))[0], [0, 1]).shape[0] == 2
        return task.classifier.logits(sheets.batches())
    assert isinstance(task, AnswerTask)
    asked, _, stored = task.validation.batch(range(4))
    assert len(answers_of(merge_adapters(task.answerer), asked, stored)) == 4
    return np.array(task.validate()["validation_loss"])


def _waits_in_a_step(miniature: Miniature, device: torch.device) -> int:
    task, training = _seeded(miniature), _training(miniature, device)
    state = new_state(task.model.train(), training, device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for mode in ("default", "default", "warn"):  # the first steps upload the inputs and make the moments
                if device.type == "cuda":
                    torch.cuda.set_sync_debug_mode(mode)
                train_step(task.model, task.batch(np.arange(8), device), state, training)
        finally:
            if device.type == "cuda":
                torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def _resumed(miniature: Miniature, device: torch.device, folder: Path, workers: int = 1) -> tuple[Task, float]:
    """Paused within the second epoch. Returns how far its last loss is from an undisturbed run's."""
    training, shares = _training(miniature, device, workers), [0.0]
    whole = fit(_seeded(miniature), training, device).history
    with contextlib.suppress(PausedError):
        checkpoints, watch = Checkpoints(Folder.at(folder), 0), lambda progress: shares.append(progress.share)
        fit(_seeded(miniature), training, device, checkpoints, watch, lambda: len(shares) > 3)
    assert max(shares) < 0.5, "it was not paused"
    if workers > 1:
        distributed.barrier()
    task = _seeded(miniature)
    resumed = fit(task, training, device, Checkpoints(Folder.at(folder))).history
    error = abs(resumed[-1]["train_loss"] / whole[-1]["train_loss"] - 1)
    assert error <= RESUMED_LOSS_ERROR, f"the resumed loss is off by {error:.1%}"
    return task, error


def _model(miniature: Miniature, device: torch.device, folder: Path) -> str:
    task, error = _resumed(miniature, device, Path(tempfile.mkdtemp(dir=folder)))
    here = _outputs(task)
    task.model.cpu()
    difference = float(np.abs(here - _outputs(task)).max() / np.abs(here).max())
    assert difference <= DEVICE_ERROR, f"its outputs differ from the CPU's by {difference:.1%}"
    waits = _waits_in_a_step(miniature, device)
    return f"a resumed loss differs by {error:.1e}, outputs from the CPU's by {difference:.1e}; {waits} waits in a step"


def _streamed(miniature: Miniature, device: torch.device, folder: Path) -> str:
    with mock.patch.object(feeding, "SHARE_OF_GPU", 0):
        return _model(miniature, device, folder)


def _one_of_two(rank: int, kind: str, backend: str, folder: Path) -> None:
    device = torch.device(kind, rank % torch.cuda.device_count()) if kind == "cuda" else torch.device(kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    found = miniatures(folder / f"models-{rank}")
    distributed.init_process_group(backend, f"file://{folder}/rendezvous", rank=rank, world_size=2)
    for number, name in enumerate(("ResNet and BERT, accumulated and clipped", "Llama, patches")):
        _resumed(found[name], device, folder / f"checkpoints-{number}", workers=2)
    distributed.destroy_process_group()


def _two_workers(device: torch.device, folder: Path) -> str:
    backend = "nccl" if device.type == "cuda" and torch.cuda.device_count() > 1 else "gloo"
    torch.multiprocessing.spawn(_one_of_two, (device.type, backend, folder), 2)
    return f"trained and resumed over {backend}"


def _devices(device: torch.device) -> str:
    results = try_devices(device.type, torch.cuda.device_count() if device.type == "cuda" else 1)
    assert all(verdict == "ok" for _, verdict, _ in results), results
    return " ".join(detail for *_, detail in results)


def _montages(device: torch.device) -> str:
    leads, inputs = torch.from_numpy(signals_mv()), (Scalogram(), Scalogram(signed=True), Spectrogram())
    error = max(
        (one.compute(leads.to(device), 100).cpu().int() - one.compute(leads, 100)).abs().max() for one in inputs
    )
    assert error <= 2, f"tiles differ from the CPU's by {error} of 255"
    return f"tiles differ from the CPU's by at most {error} of 255"


def _writing(device: torch.device, folder: Path) -> str:
    picture = io.BytesIO()
    Image.new("RGB", (32, 32), "red").save(picture, "PNG")
    request = partial(Request, purpose="report", sections={"": PHRASES[0]}, temperature=0.2, top_k=3, max_tokens=8)
    for make, images in (
        (untrained_models.multimodal_model, [picture.getvalue()]),
        (untrained_models.causal_model, []),
    ):
        chat = LocalModel(name=make(folder / make.__name__))
        assert len(list(chat.replies([request(images=images)] * 2, device.type))) == 2
    settings = BertScore(text=Text(name=untrained_models.text_encoder(folder / "scorer")), layer=2)
    scores = [bert_scores([(PHRASES[0], PHRASES[1])], settings, kind) for kind in (device.type, "cpu")]
    assert np.allclose(scores[0], scores[1], atol=DEVICE_ERROR)
    return "a multimodal and a causal model replied, and BERTScore is the CPU's"


def _pace(recipe: Recipe, device: torch.device) -> str:
    """As `ecgclip doctor` measures it, and beside a large matrix product, which stands for the card's peak."""
    size, on_gpu = recipe.train.batch_size, device.type == "cuda"
    task = contrastive(recipe, 4 * size)
    step_s = rehearse(task, recipe.train, device)["step_seconds"]
    memory = f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB; " if on_gpu else ""
    with FlopCounterMode(display=False) as counter:
        task.model(task.batch(np.arange(8), device)).backward()
    side = 8192 if on_gpu else 256
    matrix = torch.randn(side, side, device=device, dtype=torch.float16 if on_gpu else torch.float32)
    peak = 2 * side**3 / timed(lambda: (matrix @ matrix)[0, 0].item(), 10).seconds
    reached, hours = counter.get_total_flops() * size / 8 / step_s, PAIRS_IN_THE_STUDY / size * step_s / 3600
    return (
        f"{size / step_s:.0f} pairs/s at batch {size}; {memory}{reached / 1e12:.1f} of {peak / 1e12:.1f} TFLOP/s; "
        f"the study's ten models would take {hours:.1f} device-hours"
    )


def _parts(device: torch.device, folder: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "Devices", partial(_devices, device)
    yield "Montages", partial(_montages, device)
    found = miniatures(folder)
    yield from ((name, partial(_model, miniature, device, folder)) for name, miniature in found.items())
    yield "Inputs that do not fit on the device", partial(_streamed, found["ResNet and BERT"], device, folder)
    yield "Local language models", partial(_writing, device, folder)
    yield "Two workers", partial(_two_workers, device, folder)
    if device.type == "cuda":
        recipe, every_s = published_size(folder, "cuda", 128), 10
    else:
        small = {"text.name": None, "train.device": "cpu", "train.workers": 1, "train.batch_size": 8}
        recipe, every_s = Recipe(encoder=NARROW).changed(small), 0
    whole = recipe.changed({"train.batch_size": 2 * recipe.train.batch_size, "train.accumulate": 2})
    yield "Published model, one worker's share", partial(_pace, recipe, device)
    yield "Published model, the whole batch in two parts", partial(_pace, whole, device)
    examples = 16 * recipe.train.batch_size
    yield "Checkpoints", lambda: checkpoint_costs(recipe, str(device), examples, 3, every_s)["note"]


def gpu(device: str = "cuda") -> Iterator[Timing]:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch sees no CUDA device, so the gpu case cannot run.")
    with tempfile.TemporaryDirectory() as folder:
        for name, part in _parts(torch.device("cuda:0" if device == "cuda" else device), Path(folder)):
            started, row = time.perf_counter(), dict[str, Any](case="gpu")
            try:
                row["note"] = f"{name}: {part()}"
            except Exception as error:
                traceback.print_exc(file=sys.stderr)
                row |= {"note": f"{name} FAILED: {type(error).__name__}: {error}", "failed": True}
            yield row | {"seconds": time.perf_counter() - started}
