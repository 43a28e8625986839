import json
import shutil

import pytest
from huggingface_hub import constants

from benchmarks.untrained_models import SMALL, bert
from ecgclip_core.errors import InputError
from ecgclip_core.model.hub import HubModel
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower

NAMED = Text(name="lab/bert", revision="a" * 40)


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    return bert(HubModel(NAMED.name, NAMED.revision).place(), ["sinus", "rhythm"], **SMALL)


def test_a_whole_model_loads_from_the_cache_and_tells_words_apart(cached):
    assert new_text_tower(NAMED).tokens(["sinus rhythm"]) == [[0, 6, 7, 2]]


@pytest.mark.parametrize("by_name", [True, False])
def test_weights_without_a_tokenizer_are_refused(cached, by_name):
    for file in cached.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="lacks the tokenizer's vocabulary"):
        new_text_tower(NAMED if by_name else Text(name=cached))


def test_a_tokenizer_without_the_options_that_the_hub_lists_is_refused(cached):
    listing = cached.parents[1] / "trees" / f"{cached.name}.json"
    listing.parent.mkdir()
    listing.write_text(json.dumps({"files": {"tokenizer_config.json": {}}}))
    (cached / "tokenizer_config.json").unlink()
    with pytest.raises(InputError, match=r"lacks tokenizer_config\.json"):
        NAMED.folder()


def test_weights_in_parts_count_only_if_every_part_is_there(cached):
    parts = {"first": "model-1.safetensors", "second": "model-2.safetensors"}
    (cached / "model.safetensors.index.json").write_text(json.dumps({"weight_map": parts}))
    (cached / "model.safetensors").rename(cached / parts["first"])
    with pytest.raises(InputError, match="lacks the weights"):
        NAMED.folder()
    shutil.copy(cached / parts["first"], cached / parts["second"])
    assert NAMED.folder() == cached
