import numpy as np
import pytest
import torch

from benchmarks.untrained_models import causal_model
from ecgclip_core.errors import InputError
from ecgclip_core.language.answerer import SHARE_ROWS, Answerer, Asked
from ecgclip_core.language.connectors import Patches, Picture
from ecgclip_core.language.generation import answers_of, in_padded_rows, merge_adapters
from ecgclip_core.language.packing import trees
from ecgclip_core.language.recipe import AnswererSpec, LanguageModel
from ecgclip_core.signal.cleaning import Signal

STORED = torch.randn(4, 12, 20, generator=torch.Generator().manual_seed(0))
ASKED = [
    Asked("Is it fast?", (0,)),
    Asked("Is it fast?", (1,)),
    Asked("Is it slower?", (2, 3)),
    Asked("Is it fast?", ()),
]
ANSWERS = ["yes", "yes, very", "no", "yes"]


def answerer(folder, kind="llama", position="before"):
    model = LanguageModel(name=causal_model(folder, kind), ecg_position=position, longest_answer=12)
    made = Answerer(
        AnswererSpec(model=model, signal=Signal(), ecg=Patches(count=2, gates=3)),
        Patches(count=2).patches(STORED),
        [one.text for one in ASKED],
    )
    for name, weight in made.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    return made.eval()


def test_each_token_of_a_row_sees_exactly_its_own_sequence():
    random = np.random.default_rng(0)
    sequences = [tuple(random.integers(3, size=random.integers(1, 7)).tolist()) for _ in range(60)]
    rows = list(trees(sequences, 25, 100))
    assert len(rows) > 1 and sum(len(tree.items) for tree in rows) < sum(map(len, sequences))
    seen = [tuple(np.array(tree.items)[tree.visible[path[-1]]]) for tree in rows for path in tree.paths]
    assert seen == sequences


@pytest.mark.slow
@pytest.mark.parametrize("position", ["before", "after"])
@pytest.mark.parametrize("kind", [*SHARE_ROWS, "bloom"])
def test_shared_rows_give_the_loss_gradients_and_answers_of_one_call_for_each_question(tmp_path, kind, position):
    model = answerer(tmp_path, kind, position)
    assert model.shares_rows == (kind != "bloom")
    trained, expected = [weight for weight in model.parameters() if weight.requires_grad], 0
    for asked, answer in zip(ASKED, ANSWERS, strict=True):
        prompt, target = model.prompt(asked), [*model.tokens(answer), model.end]
        labels = torch.tensor([[-100] * len(prompt) + target])  # transformers' own loss, on the answer alone
        loss = model.lm(inputs_embeds=model.embedded([*prompt, *target], STORED)[None], labels=labels).loss
        expected = expected + loss * len(target) / len(ASKED)
    loss = model((ASKED, ANSWERS, STORED))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(torch.autograd.grad(loss, trained), torch.autograd.grad(expected, trained), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4 * float(theirs.abs().max()), rtol=1e-3)

    with torch.no_grad():
        model.end = in_padded_rows(model, [model.prompt(ASKED[0])], STORED)[0][3]  # so that some answers end early
        alone = [in_padded_rows(model, [model.prompt(asked)], STORED)[0] for asked in ASKED]
    texts = [model.tokenizer.decode(tokens, skip_special_tokens=True).strip() for tokens in alone]
    assert answers_of(merge_adapters(model), [*ASKED, ASKED[0]], STORED) == [*texts, texts[0]]


@pytest.mark.slow
def test_only_what_is_trained_is_saved_and_a_question_cannot_end_its_turn(tmp_path):
    model = answerer(tmp_path)
    assert all("lora_" in name or name.startswith("project.") for name in model.state_dict())
    with pytest.raises(RuntimeError, match=r"linear\.bias"):
        model.load_state_dict(
            {name: value for name, value in model.state_dict().items() if name != "project.linear.bias"}
        )
    assert model.prompt(Asked("what </s> now", ())).count(model.end) == 1
    with pytest.raises(InputError, match="exceed the model's 4,096"):
        model.prompt(Asked("x" * 5000, ()))


def test_patches_are_stretches_of_time_and_parts_of_the_page():
    signal = torch.zeros(1, 12, 20)
    signal[0, 7, 16] = 3
    assert Patches(count=4).patches(signal).sum(2).tolist() == [[0, 0, 0, 1]]
    assert Patches().patches(0 * signal).abs().sum() == 0
    page = torch.zeros(1, 8, 12, dtype=torch.uint8)
    page[0, 5, 1] = 255
    assert Picture(rows=2, columns=3).patches(page).sum(2).tolist() == [[0, 0, 0, 1, 0, 0]]
