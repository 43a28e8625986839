"""What a model's run holds beside numbers. Nothing here lets a private cohort's ids or tracings out."""

from __future__ import annotations

import base64
import hashlib
import hmac
import io

import polars as pl

from ecgclip_core.signal.paper import png
from ecgclip_core.signal.representation import montage
from orchestrator.engine.store import Result
from orchestrator.steps.score import SCORES
from orchestrator.study.cohorts import records_of
from orchestrator.study.given_scores import score_column
from orchestrator.study.wiring import Scoring


def scores_parquet(scoring: Scoring, result: Result, key: bytes) -> bytes:
    """In the layout that `Scores` reads. A private cohort's ids become keyed hashes, and its order is not kept."""
    ids, arrays = records_of(scoring.cohort, scoring.split)["record"].to_list(), result.arrays(SCORES)
    if scoring.cohort.private:
        ids = [hmac.new(key, record.encode(), hashlib.sha256).hexdigest()[:20] for record in ids]
    columns = {
        score_column(task, name): arrays[f"{task}/probabilities"][:, index]
        for task, classes in scoring.classes.items()
        for index, name in enumerate(classes)
    }
    table = pl.DataFrame({"cohort": scoring.cohort.name, "record": ids, **columns})
    buffer = io.BytesIO()
    (table.sort("record") if scoring.cohort.private else table).write_parquet(buffer)
    return buffer.getvalue()


def sample_images(inputs: Result, count: int = 2) -> tuple[str, ...]:
    """The first stored montages, as base64 PNG."""
    from PIL import Image

    pictures = montage(inputs.arrays(min(inputs.manifest["files"]))["inputs"][:count])[:, 0]
    resized = (Image.fromarray(picture).resize((224, 224), Image.Resampling.BILINEAR) for picture in pictures)
    return tuple(base64.b64encode(png(picture)).decode() for picture in resized)
