import subprocess
import sys

import polars as pl
import pytest

from ecgclip_core.data.slices import Between, in_slice
from ecgclip_core.errors import InputError
from ecgclip_core.recipe import Recipe
from ecgclip_core.settings import plain
from ecgclip_core.signal.representations.spectrogram import Spectrogram
from sweeps.presets import PRESETS


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.epoch": 3}, 'Did you mean "epochs"'),
        ({"train.epochs": 0}, "greater than 0"),
        ({"train.epochs.more": 1}, "no setting"),
        ({"train.learning_rate": float("nan")}, "finite"),
        ({"train.batch_size": 7}, "multiple of train.workers"),
        ({"input": "Scalagram"}, 'Did you mean "Scalogram"'),
        ({"input": "InfoNce"}, "Representation"),
        ({"input": {"kind": "Spectrogram", "window": 1}}, "window is not a setting"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        Recipe().changed(changes)


def test_a_component_can_be_chosen_and_changed_at_once():
    assert Recipe().changed({"input": "Spectrogram", "input.window_s": 1.28}).input == Spectrogram(window_s=1.28)


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_a_saved_recipe_comes_back_the_same(preset, tmp_path):
    recipe = preset.recipe.changed({"input": Spectrogram(hop_s=0.1), "train.on": {"age": Between(low=50)}})
    (tmp_path / "recipe.json").write_text(recipe.saved())
    assert plain(Recipe().with_saved(tmp_path / "recipe.json")) == plain(recipe)


def test_slices_meet_every_condition_and_leave_out_the_unknown():
    records = pl.DataFrame(
        {"age": [50.9, 51, None, 300], "sex": ["male", "female", "male", None], "ward_no": ["1", "2,0", "", "2"]}
    )
    assert in_slice(records, {"age": Between(high=50)}).tolist() == [True, False, False, False]
    assert in_slice(records, {"age": Between(low=51), "sex": "Female"}).tolist() == [False, True, False, False]
    assert in_slice(records, {"Ward no": 2}).tolist() == [False, True, False, True]
    with pytest.raises(InputError, match='Did you mean "sex"'):
        in_slice(records, {"sexx": "male"})


def test_planning_imports_no_heavy_library():
    code = "import sys, sweeps.api; print(*{'torch', 'ray', 'mlflow', 'transformers', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
