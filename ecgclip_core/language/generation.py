"""Greedy answers to many questions at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ecgclip_core.language.answerer import ROW_TOKENS, Answerer, Asked
from ecgclip_core.language.packing import Tree, trees

QUESTIONS_PER_PASS = 64


def merge_adapters(model: Answerer) -> Answerer:
    """Folds LoRA into the weights, which makes answering faster and further training impossible."""
    from peft.tuners.lora import LoraLayer

    for name, module in list(model.lm.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            model.lm.set_submodule(name, module.get_base_layer())
    return model.eval()


def _in_one_row(model: Answerer, tree: Tree, stored: Tensor | None) -> list[list[int]]:
    """Shared prefixes are computed and cached once. Each step appends a token for every answer that has not ended."""
    from transformers import DynamicCache

    cache, ends = DynamicCache(), [path[-1] for path in tree.paths]
    tokens = model.logits(tree, stored, ends, cache).argmax(-1)
    visible = torch.from_numpy(tree.visible[ends]).to(tokens.device)
    live, positions = torch.arange(len(ends), device=tokens.device), tokens.new_tensor(list(map(len, tree.paths)))
    answers: list[list[int]] = [[] for _ in ends]
    for step in range(model.spec.model.longest_answer):
        goes_on = tokens != model.end
        live, tokens, visible = live[goes_on], tokens[goes_on], visible[goes_on]
        for at, token in zip(live.tolist(), tokens.tolist(), strict=True):
            answers[at].append(token)
        if not len(live) or step + 1 == model.spec.model.longest_answer:
            break
        visible = torch.cat([visible, torch.eye(len(live), dtype=torch.bool, device=live.device)], 1)
        layout = {"attention_mask": model.mask(visible), "position_ids": positions[live][None] + step}
        tokens = model.lm(input_ids=tokens[None], **layout, cache=cache, use_cache=True).logits[0].argmax(-1)
    return answers


def in_padded_rows(model: Answerer, prompts: Sequence[Sequence[Hashable]], stored: Tensor | None) -> list[list[int]]:
    """With transformers' own `generate`, which every architecture has."""
    from transformers import GenerationConfig

    rows = [model.embedded(prompt, stored) for prompt in prompts]
    mask = pad_sequence([row.new_ones(len(row), dtype=torch.long) for row in rows], True, padding_side="left")
    settings = GenerationConfig(
        max_new_tokens=model.spec.model.longest_answer,
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        eos_token_id=model.end,
        pad_token_id=model.end,
    )
    embeddings = pad_sequence(rows, True, padding_side="left")
    found = model.lm.generate(inputs_embeds=embeddings, attention_mask=mask, generation_config=settings).tolist()
    return [row[: [*row, model.end].index(model.end)] for row in found]


@torch.no_grad()
def answers_of(
    model: Answerer,
    asked: Sequence[Asked],
    stored: Tensor | None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[str]:
    """A question that is asked twice about the same ECG is answered once."""
    model.eval()
    distinct = sorted(set(asked))
    prompts, found = list(map(model.prompt, distinct)), list[list[int]]()
    for tree in trees(prompts, ROW_TOKENS, QUESTIONS_PER_PASS):
        own = prompts[len(found) : len(found) + len(tree.paths)]
        found += _in_one_row(model, tree, stored) if model.shares_rows else in_padded_rows(model, own, stored)
        progress(len(found) / len(distinct))
    texts = (model.tokenizer.decode(tokens, skip_special_tokens=True).strip() for tokens in found)
    known = dict(zip(distinct, texts, strict=True))
    return [known[one] for one in asked]
