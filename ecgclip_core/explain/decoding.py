"""Batched decoding with a local model, each reply held to its JSON schema and drawn from its own seed."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ecgclip_core.errors import InputError
from ecgclip_core.explain.chat import Request
from ecgclip_core.model.hub import loaded_transformer

_COMPACT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _Chooser:
    """Picks one reply's tokens. What else is in the batch has no effect on its draws."""

    def __init__(self, request: Request, matcher: Any, end: int) -> None:
        self.request, self.matcher, self.end = request, matcher, end
        self.random, self.count = torch.Generator().manual_seed(int(request.digest()[:15], 16)), 0

    def __call__(self, scores: Tensor) -> int:
        self.count += 1
        if self.count > self.request.max_tokens or (self.matcher and self.matcher.is_stopped()):
            return self.end
        if self.matcher:
            allowed = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8)[: len(scores)]
            scores = scores.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)
        token = int(scores.argmax())
        if self.request.temperature:
            best = scores.topk(min(self.request.top_k or len(scores), len(scores)))
            drawn = torch.multinomial((best.values / self.request.temperature).softmax(0), 1, generator=self.random)
            token = int(best.indices[drawn])
        if self.matcher:
            self.matcher.consume_token(token)
        return token


class Decoder:
    def __init__(self, folder: str, device: str, options: dict[str, Any], tighten: Callable[[Any], Any]) -> None:
        import transformers

        config = transformers.AutoConfig.from_pretrained(folder)
        self.sees, self.options, self.tighten = hasattr(config, "vision_config"), options, tighten
        kind = "ImageTextToText" if self.sees else "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
        dtype = torch.float32 if device == "cpu" else "auto"
        self.model = loaded_transformer(f"AutoModelFor{kind}", folder, dtype=dtype).to(device)
        self.processor = (transformers.AutoProcessor if self.sees else transformers.AutoTokenizer).from_pretrained(
            folder
        )
        self.tokenizer = self.processor.tokenizer if self.sees else self.processor
        self.tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        ends = self.model.generation_config.eos_token_id
        self.ends = list(
            dict.fromkeys([self.tokenizer.eos_token_id, *np.ravel(ends if ends is not None else []).tolist()])
        )

    @cached_property
    def _vocabulary(self) -> Any:
        from llguidance.hf import from_tokenizer

        return from_tokenizer(self.tokenizer, self.model.get_output_embeddings().out_features, self.ends[0])

    def _matcher(self, schema: dict[str, Any]) -> Any:
        from llguidance import LLMatcher

        grammar = LLMatcher.grammar_from_json_schema(self.tighten(schema), _COMPACT)
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise InputError(f"The reply's schema cannot be enforced with this model: {matcher.get_error()}")
        return matcher

    def _prompt(self, request: Request) -> str:
        text = request.text()
        for token in self.tokenizer.added_tokens_decoder.values():  # a report or a guide must not end the turn
            text = text.replace(token.content, f"{token.content[0]} {token.content[1:]}") if token.special else text
        if not self.processor.chat_template:
            return text
        content = [*({"type": "image"} for _ in request.images), {"type": "text", "text": text}] if self.sees else text
        message = {"role": "user", "content": content}
        return self.processor.apply_chat_template([message], add_generation_prompt=True, tokenize=False)

    def _inputs(self, requests: Sequence[Request]) -> Any:
        texts = list(map(self._prompt, requests))
        options = {"padding": True, "return_tensors": "pt", "add_special_tokens": not self.processor.chat_template}
        if not any(request.images for request in requests):
            return self.tokenizer(texts, **options)
        images = [[Image.open(io.BytesIO(image)).convert("RGB") for image in request.images] for request in requests]
        return self.processor(text=texts, images=images, **options, **self.options)

    @torch.no_grad()
    def replies(self, requests: Sequence[Request]) -> list[str]:
        from transformers import GenerationConfig

        choosers = [_Chooser(one, self._matcher(one.schema) if one.schema else None, self.ends[0]) for one in requests]

        def choose(tokens: Tensor, scores: Tensor) -> Tensor:
            chosen = [chooser(row) for chooser, row in zip(choosers, scores.float().cpu(), strict=True)]
            return torch.full_like(scores, -torch.inf).scatter_(1, tokens.new_tensor(chosen)[:, None], 0)

        inputs = self._inputs(requests).to(self.model.device)
        length, most = inputs["input_ids"].shape[1], max(request.max_tokens for request in requests)
        room = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if room and length + most > room:
            raise InputError(
                f"A prompt of {length:,} tokens and a reply of {most:,} exceed the model's {room:,}. "
                "Shorten the guide, send fewer overlays or lower writing.max_tokens."
            )
        settings = GenerationConfig(
            max_new_tokens=most,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            eos_token_id=self.ends,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        tokens = self.model.generate(**inputs, generation_config=settings, logits_processor=[choose])
        new = tokens if self.model.config.is_encoder_decoder else tokens[:, length:]
        return [text.strip() for text in self.tokenizer.batch_decode(new, skip_special_tokens=True)]
