"""Real transformers models and tokenizers with random weights, made without a download. The tests use them too."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}</s>\n"
    "{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def byte_tokenizer(markers: bool = False) -> Any:
    vocabulary = ["<s>", "<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    if markers:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    special = {"bos_token": "<s>", "cls_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "pad_token": "<pad>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=512, **special)


def saved(folder: Path, auto: Any, kind: str, tokenizer: Any, **options: Any) -> Path:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    auto.from_config(transformers.AutoConfig.for_model(kind, **ids | options)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def causal_model(folder: Path, kind: str = "llama") -> Path:
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE if kind != "gpt2" else None
    own = {"gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2}, "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2}}
    options = own.get(kind, SMALL | {"num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 4096})
    return saved(folder, transformers.AutoModelForCausalLM, kind, tokenizer, initializer_range=0.3, **options)


def bert(folder: Path, words: Iterable[str], **options: Any) -> Path:
    """Of base size, unless the options say otherwise."""
    vocabulary = dict.fromkeys(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", ",", *words])
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(vocabulary)})
    return saved(folder, transformers.AutoModel, "bert", tokenizer, **options)


def text_encoder(folder: Path) -> Path:
    options = SMALL | {"num_hidden_layers": 3, "max_position_embeddings": 514}
    return saved(folder, transformers.AutoModel, "xlm-roberta", byte_tokenizer(markers=True), **options)


def multimodal_model(folder: Path) -> Path:
    tokenizer = byte_tokenizer()
    images = transformers.Idefics3ImageProcessor(
        do_image_splitting=False, max_image_size={"longest_edge": 32}, size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=1, chat_template=TEMPLATE)
    text = SMALL | {
        "model_type": "llama",
        "vocab_size": len(tokenizer),
        "max_position_embeddings": 8192,
        "pad_token_id": 1,
    }
    config = transformers.Idefics3Config(
        text_config=text,
        vision_config=SMALL | {"image_size": 32, "patch_size": 16},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=1,
    )
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
