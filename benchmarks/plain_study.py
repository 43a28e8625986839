"""A study as a competent user would script it: for each model, PyWavelets, a TorchTrainer fed by Ray Data, scikit-learn."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import usual
from ecgclip_core.data.cohort import SUPERCLASSES, label_matrix
from ecgclip_core.recipe import Recipe


def montages(files: list[str], kind: str = "scalogram") -> np.ndarray:
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        return np.stack(pool.map(partial(usual.from_file, kind=kind), files, chunksize=16))


def _model(recipe: Recipe) -> Any:
    """The same architecture as ecgclip's, so that only what surrounds it differs."""
    import torch

    from ecgclip_core.model.clip import Clip
    from ecgclip_core.model.text_tower import new_text_tower
    from ecgclip_core.training.contrastive import BatchLoss

    torch.manual_seed(recipe.train.seed)
    text = new_text_tower(recipe.text)
    clip = Clip(recipe.spec(), text.width, pretrained=False)
    clip.text_tower = text
    return BatchLoss(clip, recipe.loss)


def _loop(config: dict[str, Any]) -> None:
    import ray.train.torch
    import torch

    from ecgclip_core.training.loop import learning_rate

    recipe = config["recipe"]
    train, plain = recipe.train, _model(recipe)
    model = ray.train.torch.prepare_model(plain)
    optimizer = torch.optim.AdamW(model.parameters(), train.learning_rate, weight_decay=train.weight_decay)
    steps, step = train.epochs * (len(config["captions"]) // train.batch_size), 0
    for _ in range(train.epochs):
        shard = ray.train.get_dataset_shard("train")
        for batch in shard.iter_batches(
            batch_size=train.batch_size // train.workers, drop_last=True, local_shuffle_buffer_size=512
        ):
            optimizer.param_groups[0]["lr"] = learning_rate(train, step, steps)
            optimizer.zero_grad()
            captions: list[Any] = [None] * train.workers
            torch.distributed.all_gather_object(captions, batch["caption"].tolist())
            model((torch.tensor(batch["tiles"]), [text for own in captions for text in own])).backward()
            optimizer.step()
            step += 1
    with tempfile.TemporaryDirectory() as folder:
        torch.save(plain.state_dict(), f"{folder}/model.pt")
        leads = ray.train.get_context().get_world_rank() == 0
        ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if leads else None)


def trained(recipe: Recipe, tiles: np.ndarray, captions: list[str], folder: Path) -> Any:
    import ray.data
    import torch
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    # Materialised, because Ray Data cannot run while training holds every CPU.
    dataset = ray.data.from_items(
        [{"tiles": tile, "caption": caption} for tile, caption in zip(tiles, captions, strict=True)]
    )
    result = TorchTrainer(
        _loop,
        train_loop_config={"recipe": recipe, "captions": captions},
        scaling_config=ScalingConfig(num_workers=recipe.train.workers),
        datasets={"train": dataset.materialize()},
        run_config=RunConfig(storage_path=tempfile.mkdtemp(dir=folder)),
    ).fit()
    model = _model(recipe)
    model.load_state_dict(torch.load(f"{result.checkpoint.path}/model.pt"))
    return model.clip


def auroc(recipe: Recipe, records: pl.DataFrame, folder: Path) -> float:
    """One cell: the macro AUROC, and the 2,000 resamples for its interval."""
    from sklearn.metrics import roc_auc_score

    from benchmarks.resampling import looped_aurocs
    from ecgclip_core.model.clip import window_embeddings
    from ecgclip_core.model.zero_shot import prompt_bank

    tiles = montages(records["file"].to_list(), type(recipe.input).__name__.lower())
    train, test = ((records["split"] == split).to_numpy() for split in ("train", "test"))
    clip = trained(recipe, tiles[train], recipe.captions(records.filter(train)["report"].to_list()), folder)
    scores = prompt_bank(clip, recipe.prompts.of("superclass", SUPERCLASSES)).scores(
        window_embeddings(clip, [tiles[test]])
    )
    labels = label_matrix(records.filter(test), "superclass", SUPERCLASSES)
    looped_aurocs([scores], labels, records.filter(test)["patient"].to_numpy(), 2000)
    return float(roc_auc_score(labels, scores))
