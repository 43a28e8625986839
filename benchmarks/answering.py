"""Answering questions, beside one `generate` call for each."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.data import signals_mv, training_records
from benchmarks.timing import Timing, compared, timed
from ecgclip_core.language.answerer import Answerer, Asked
from ecgclip_core.language.connectors import Patches
from ecgclip_core.language.generation import answers_of, in_padded_rows, merge_adapters
from ecgclip_core.language.recipe import AnswererSpec, LanguageModel
from ecgclip_core.signal.cleaning import Signal
from ecgclip_core.text.prompts import CLASS_NAMES

QUESTIONS = 64


@torch.no_grad()
def _one_by_one(model: Answerer, asked: list[Asked], stored: torch.Tensor) -> list[str]:
    answers = (in_padded_rows(model, [model.prompt(one)], stored)[0] for one in asked)
    return [model.tokenizer.decode(tokens, skip_special_tokens=True).strip() for tokens in answers]


def generate(data: Path) -> Iterator[Timing]:
    """SmolLM2-135M-Instruct in fp32, with the ECG before the question as published. Both sides have LoRA merged."""
    stored = torch.tensor(signals_mv(training_records(data, QUESTIONS)))
    names = list(CLASS_NAMES["subclass"].values())
    asked = [Asked(f"Does this ECG show {names[row % len(names)]}?", (row,)) for row in range(QUESTIONS)]
    torch.manual_seed(0)
    spec = AnswererSpec(model=LanguageModel(longest_answer=12).pinned(), signal=Signal(), ecg=Patches())
    model = merge_adapters(Answerer(spec, Patches().patches(stored)))
    _one_by_one(model, asked[:1], stored)
    ours, baseline = (timed(partial(answer, model, asked, stored)) for answer in (answers_of, _one_by_one))
    different = sum(first != second for first, second in zip(ours.value, baseline.value, strict=True))
    yield compared(
        "generate", ours, baseline, error=different, allowed=0, note=f"{QUESTIONS} questions, 12 tokens each"
    )
