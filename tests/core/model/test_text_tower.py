import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import HASHED_WORDS, TINY_BERT, TextTower, rebuilt_text_tower

WORDS = ["normal", "old inferior infarct", "left bundle branch block", "flat t waves", ""]


@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_a_batch_gives_what_transformers_gives_for_each_text_alone(architecture, pooling):
    text, random = Text(name=None, pooling=pooling, max_tokens=16), np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, random.integers(1, 9))) for _ in range(40)]
    transformer = AutoModel.from_config(
        AutoConfig.for_model(architecture, vocab_size=HASHED_WORDS, pad_token_id=0, **TINY_BERT)
    )
    tower = TextTower(transformer, None, text).eval()
    alone = [transformer(torch.tensor(tower.tokens([one]))).last_hidden_state[0] for one in texts]
    assert max(map(len, alone)) == 16
    expected = torch.stack([states[0] if pooling == "cls" else states.mean(0) for states in alone])
    torch.testing.assert_close(tower(texts), expected)

    again = rebuilt_text_tower(tower.architecture(), text).eval()
    again.load_state_dict(tower.state_dict())
    torch.testing.assert_close(again(texts), expected)
