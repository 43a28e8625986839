"""A causal language model with LoRA that is given an ECG as tokens."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ecgclip_core.errors import InputError
from ecgclip_core.language.packing import Tree, trees
from ecgclip_core.language.projection import Projection
from ecgclip_core.language.recipe import AnswererSpec, LanguageModel
from ecgclip_core.model.hub import loaded_transformer
from ecgclip_core.model.transfer import sent
from ecgclip_core.training.accumulation import in_parts

# These take positions and a mask as they are given. Any other architecture gets a row for each sequence.
SHARE_ROWS = ("llama", "qwen2", "qwen3", "gpt2")
ROW_TOKENS = 640
TINY_LLAMA = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
_MARK = "\0question\0"


class Asked(NamedTuple):
    text: str
    ecgs: tuple[int, ...]  # rows of the stored batch. None of them: only text


def _base(settings: LanguageModel) -> tuple[Any, Any]:
    import transformers

    if (folder := settings.folder()) is None:
        tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
        return transformers.LlamaForCausalLM(
            transformers.LlamaConfig(vocab_size=len(tokenizer), **TINY_LLAMA)
        ), tokenizer
    model = loaded_transformer("AutoModelForCausalLM", folder, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


class Answerer(nn.Module):
    """Its state holds only what is trained: the pretrained weights are named by the spec."""

    def __init__(self, spec: AnswererSpec, patches: Tensor | None, questions: Sequence[str] = ()) -> None:
        """`patches` [N, tokens, values] and `questions` are some from training, to standardise the inputs by."""
        from peft import LoraConfig, inject_adapter_in_model

        super().__init__()
        self.spec, settings = spec, spec.model
        base, self.tokenizer = _base(settings)
        self._known_tokens: dict[str, list[int]] = {}
        lora = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear")
        self.lm = inject_adapter_in_model(lora, base)
        if settings.name is None:
            self.lm.requires_grad_()
        self.shares_rows = base.config.model_type in SHARE_ROWS and not getattr(base.config, "sliding_window", None)
        self.end: int = self.tokenizer.eos_token_id
        self.head, self.tail = self._template()
        self.ecg_tokens = 0 if patches is None else patches.shape[1]
        if spec.ecg and patches is not None:
            words = self.lm.get_input_embeddings().weight.detach()
            # An ECG's token starts as the template's last, whose place it may take: the prompt still calls for an answer.
            start, spread = words[self.tail[-1]], 0.1 * float(words[:4096].std())
            self.project = Projection(patches, self._mean_embeddings(questions or [" "]), spec.ecg.gates, start, spread)

        frozen = {name for name, weight in self.named_parameters(remove_duplicate=False) if not weight.requires_grad}

        def leave_out(module: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
            for name in frozen:
                del state[prefix + name]

        def excuse(module: nn.Module, keys: Any) -> None:
            keys.missing_keys[:] = set(keys.missing_keys) - frozen

        self.register_state_dict_post_hook(leave_out)
        self.register_load_state_dict_post_hook(excuse)

    def _template(self) -> tuple[list[int], list[int]]:
        """The tokens before and after a question."""
        if self.tokenizer.chat_template:
            system = self.spec.model.system
            messages = [{"role": "system", "content": system}] * (system is not None) + [
                {"role": "user", "content": _MARK}
            ]
            # Some templates print today's date, which would change the prompt from one day to the next.
            text = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False, date_string="1 Jan 2026"
            )
        else:
            text = f"{self.tokenizer.bos_token or ''}Q: {_MARK}\nA:"
        head, tail = (self.tokenizer.encode(part, add_special_tokens=False) for part in text.split(_MARK))
        return head, tail

    def tokens(self, text: str) -> list[int]:
        """Text that spells a special token stays text."""
        if text not in self._known_tokens:
            self._known_tokens[text] = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return self._known_tokens[text]

    @torch.no_grad()
    def _mean_embeddings(self, questions: Sequence[str]) -> Tensor:
        """[questions, width]: the mean embedding of each one's tokens."""
        words = self.lm.get_input_embeddings().weight
        known = {text: words[sent(self.tokens(text), words.device).long()].mean(0) for text in set(questions)}
        return torch.stack([known[text] for text in questions])

    def prompt(self, asked: Asked) -> tuple[Hashable, ...]:
        """Token ids, and (row, patch, question) for each token of an ECG."""
        ecg = [(row, patch, asked.text) for row in asked.ecgs for patch in range(self.ecg_tokens)]
        words = (*self.head, *self.tokens(asked.text), *self.tail)
        if self.spec.model.ecg_position == "after" and ecg:
            prompt = (*words[:-1], *ecg)
        else:
            prompt = (*words[: len(self.head)], *ecg, *words[len(self.head) :])
        room = getattr(self.lm.config, "max_position_embeddings", None) or math.inf
        if len(prompt) + self.spec.model.longest_answer > room:
            raise InputError(
                f"A question of {len(prompt):,} tokens and an answer of {self.spec.model.longest_answer:,} exceed the "
                f"model's {room:,}. Shorten it, or lower model.longest_answer."
            )
        return prompt

    def embedded(self, items: Sequence[Hashable], stored: Tensor | None) -> Tensor:
        """[items, width]."""
        words = self.lm.get_input_embeddings()
        ids = sent([item if isinstance(item, int) else self.end for item in items], words.weight.device)
        slots = {at: item for at, item in enumerate(items) if isinstance(item, tuple)}
        if not slots:
            return words(ids)
        assert self.spec.ecg is not None and stored is not None
        rows, patches, questions = zip(*slots.values(), strict=True)
        used, rows_used = np.unique(rows, return_inverse=True)
        values = self.spec.ecg.patches(sent(stored[sent(used, stored.device)], ids.device))
        chosen = sent(rows_used, ids.device), sent(patches, ids.device)
        tokens = self.project(values, chosen, self._mean_embeddings(questions)).to(words.weight.dtype)
        return words(ids).index_put((sent(list(slots), ids.device),), tokens)

    def mask(self, visible: Tensor) -> Tensor:
        return torch.zeros(visible.shape, device=visible.device).masked_fill_(~visible, -torch.inf)[None, None]

    def logits(self, tree: Tree, stored: Tensor | None, places: Sequence[int], cache: Any = None) -> Tensor:
        """[places, vocabulary]: what follows those items of the row."""
        embeddings = self.embedded(tree.items, stored)[None]
        device = embeddings.device
        if not self.shares_rows:
            return self.lm(inputs_embeds=embeddings, use_cache=False).logits[0, sent(places, device)]
        wanted, back = (sent(indices, device) for indices in np.unique(places, return_inverse=True))
        return self.lm(
            inputs_embeds=embeddings,
            attention_mask=self.mask(sent(tree.visible, device)),
            position_ids=sent([tree.depths], device),
            logits_to_keep=wanted,
            cache=cache,
            use_cache=cache is not None,
        ).logits[0, back]

    def forward(self, batch: tuple[Sequence[Asked], Sequence[str], Tensor | None], parts: int = 1) -> Tensor:
        """The loss on the answers' tokens alone, each question counting equally."""
        asked, answers, stored = batch
        losses = in_parts(self, lambda part: self._losses(asked[part], answers[part], stored), len(asked), parts)
        return losses.sum() / len(asked)

    def _losses(self, asked: Sequence[Asked], answers: Sequence[str], stored: Tensor | None) -> Tensor:
        """[rows]: the sum over each one's answers."""
        targets = [[*self.tokens(answer), self.end][: self.spec.model.longest_answer] for answer in answers]
        sequences = [(*self.prompt(one), *target[:-1]) for one, target in zip(asked, targets, strict=True)]
        losses, remaining = [], iter(targets)
        for tree in trees(sequences, ROW_TOKENS, len(sequences) if self.shares_rows else 1):
            own = [next(remaining) for _ in tree.paths]
            places = [place for path, target in zip(tree.paths, own, strict=True) for place in path[-len(target) :]]
            logits = self.logits(tree, stored, places).float()
            wanted = sent([token for target in own for token in target], logits.device)
            losses.append(nn.functional.cross_entropy(logits, wanted, reduction="sum"))
        return torch.stack(losses)

    def set_grad_checkpointing(self) -> None:
        self.lm.activation_checkpointing_enable({"use_reentrant": False})
